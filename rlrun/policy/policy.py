"""A policy: an algorithm's actor with its normalizer and spec, and the file that holds them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun import algos
from rlrun.compile.library import trace
from rlrun.config.configuration import to_config
from rlrun.config.fields import to_tree
from rlrun.config.schema import Config
from rlrun.core import storage, userfiles
from rlrun.core.errors import InputError
from rlrun.core.spec import MASK, PIXELS, Arrays, Spec
from rlrun.envs.environment import Row, read_mask
from rlrun.nets.features import Features
from rlrun.nets.noise import DrawnNoise, Noise, RehearsalNoise

# The settings that say how a policy plays. Where and how it was trained stay out of its file.
_KEPT = ("env", "env_args", "env_folder", "action_repeat", "max_episode_steps", "action_bounds")
_KEPT += ("reward_weights", "seed", "algo", "obs")  # type: ignore[assignment]


class PolicyNetwork(nn.Module):
    """Raw observations in, an algorithm's actions out."""

    def __init__(self, config: Config, spec: Spec, actor: nn.Module | None = None) -> None:
        super().__init__()
        self.spec, self.features = spec, Features(spec, config.obs)
        self.actor = (
            algos.build(config.algo, spec, config.seed).actor.eval() if actor is None else actor
        )
        self.carry_size: int = getattr(self.actor, "carry_size", 0)

    def forward(self, raw: dict[str, Tensor], noise: Noise | None, carry: Tensor) -> Any:
        return self.actor(self.features(raw), noise, carry)


class Player:
    """A network in several episodes at once, with what it remembers of each."""

    def __init__(self, network: PolicyNetwork, count: int) -> None:
        self._network, spec = network.requires_grad_(False), network.spec
        self.seen: Arrays = {
            name: np.zeros((count, depth, *spec.fields[name].shape), spec.fields[name].dtype)
            for name, depth in spec.depths.items()
        }
        self._stacks = [(name, stacks, stacks.shape[1] > 1) for name, stacks in self.seen.items()]
        self.carry = np.zeros((count, network.carry_size), "float32")
        self._inputs = [torch.from_numpy(array) for array in (*self.seen.values(), self.carry)]
        # As inputs, since a trace would take the weights for constants.
        self._inputs += [*network.parameters(), *network.buffers()]
        self._traced: dict[bool, tuple[Callable[..., Any], RehearsalNoise]] = {}

    def see(self, index: int, row: Row) -> None:
        """Take in an episode's next row. Its first row wipes what was remembered."""
        opens = row["t"] == 0
        for name, stacks, is_deep in self._stacks:
            if is_deep and not opens:
                stacks[index, :-1] = stacks[index, 1:]
                stacks[index, -1] = row[name]
            else:
                stacks[index] = row[name]
        if opens:
            self.carry[index] = 0

    def act(self, rng: np.random.Generator | None) -> np.ndarray:
        """An action for each episode: sampled with `rng`, or else the most likely one."""
        sampling = rng is not None
        if sampling not in self._traced:
            self._traced[sampling] = self._trace(sampling)
        function, rehearsal = self._traced[sampling]
        actions, carry = function(*self._inputs, *(rehearsal.draw(rng) if rng else ()))
        if self.carry.size:
            self.carry[:] = carry.numpy()
        return np.array(actions.numpy())

    def _trace(self, sampling: bool) -> tuple[Callable[..., Any], RehearsalNoise]:
        def act(noise: Noise, *inputs: Tensor) -> Any:
            raw = dict(zip(self.seen, inputs, strict=False))
            return self._network(raw, noise if sampling else None, inputs[len(raw)])

        count, rehearsal = len(self._inputs), RehearsalNoise()
        act(rehearsal, *self._inputs)
        example = self._inputs + rehearsal.draw(np.random.default_rng(0))
        return trace(
            lambda *inputs: act(DrawnNoise(inputs[count:]), *inputs[:count]), example
        ), rehearsal


class Policy:
    """A trained policy. Raw observations go in, and actions come out ready for `env.step`."""

    def __init__(self, config: Config, network: PolicyNetwork, step: int = 0) -> None:
        self.config, self.network, self.spec, self.step = config, network, network.spec, step
        self._player = Player(network, 1)
        self._rng = np.random.default_rng()
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Start an episode: forget the recurrent state, frame stack and previous actions."""
        self._t, self._action = 0, self.spec.action.blank
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(
        self, observation: Any, mask: Any = None, *, pixels: Any = None, sample: bool = False
    ) -> Any:
        """The action for one observation; the most likely one, unless asked to `sample`.

        `mask` is `info["action_mask"]`. `pixels` is the frame, if trained with obs.pixels=both.
        """
        row: Row = {"t": self._t, "action": self._action}
        takes_mask = bool(self.spec.of_kind("mask"))
        if mask is not None and not takes_mask:
            raise InputError("This policy was trained without an action mask.")
        try:
            beside = {MASK: read_mask(mask, self.spec) if takes_mask else None, PIXELS: pixels}
            for leaf in self.spec.leaves:
                if leaf.kind != "recorded":
                    row[leaf.name] = leaf.read(observation, beside)
                    if not np.isfinite(row[leaf.name]).all():
                        raise ValueError(f"{leaf.name} is not finite")
        except (KeyError, IndexError, TypeError, ValueError) as error:
            wanted = ", ".join(f"{leaf.name} {leaf.shape}" for leaf in self.spec.leaves)
            raise InputError(
                f"This policy takes {wanted}. The input does not fit: {error}."
            ) from None
        self._player.see(0, row)
        actions = self._player.act(self._rng if sample else None)
        self._t, self._action = self._t + 1, actions[0]
        return self.spec.action.decode(actions)[0]


def to_arrays(module: nn.Module) -> Arrays:
    return {name: tensor.numpy(force=True) for name, tensor in module.state_dict().items()}


def load_arrays(module: nn.Module, arrays: Arrays) -> None:
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    except RuntimeError as error:
        raise InputError(
            f"The saved weights do not fit the network as it now is. {error}"
        ) from None


def encode_policy(config: Config, spec: Spec, weights: Arrays, step: int) -> bytes:
    settings = {key: to_tree(getattr(config, key)) for key in _KEPT}
    settings["eval"] = {"max_steps": config.eval.max_steps}
    return storage.encode(
        "policy", weights, {"config": settings, "spec": to_tree(spec), "step": step}
    )


def decode_policy(content: bytes) -> Policy:
    return _policy(*storage.decode("policy", content, "The policy"))


def read_policy(path: Path) -> Policy:
    weights, header = storage.read(path, "policy")
    algo = header["config"]["algo"]
    userfiles.announce(algo["name"], algo["encoder"])
    return _policy(weights, header)


def _policy(weights: Arrays, header: storage.Header) -> Policy:
    config = to_config(header["config"])
    network = PolicyNetwork(config, Spec.from_tree(header["spec"]))
    load_arrays(network, weights)
    return Policy(config, network, header["step"])
