"""A trained policy, and the file that holds it."""

from pathlib import Path
from typing import Any

import numpy as np

from rlrun import algos
from rlrun.config.fields import Role, select
from rlrun.config.schema import Config
from rlrun.core import storage, usercode
from rlrun.core.errors import InputError
from rlrun.core.process_state import torch_defaults
from rlrun.core.spec import MASK, PIXELS, Arrays, Spec
from rlrun.core.trees import Tree, merge, nest, to_tree
from rlrun.envs.batch import Rows
from rlrun.policy.network import PolicyNetwork, load_arrays
from rlrun.policy.player import Player

_ONLY = np.zeros(1, int)


class Policy:
    """A trained policy. Raw observations go in, and actions come out ready for `env.step`."""

    def __init__(self, config: Config, network: PolicyNetwork, step: int = 0) -> None:
        self.config, self.network, self.spec, self.step = config, network, network.spec, step
        self._player = Player(network, 1)
        self._leaves = [leaf for leaf in self.spec.leaves if leaf.kind != "recorded"]
        self._rng = np.random.default_rng()
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Start an episode: forget the recurrent state, frame stack and previous actions."""
        self._opens, self._action = True, self.spec.action.blank[None]
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(
        self, observation: Any, mask: Any = None, *, pixels: Any = None, sample: bool = False
    ) -> Any:
        """The action for one observation; the most likely one, unless asked to `sample`.

        `mask` is the action mask, unless the observation holds it.
        `pixels` is the frame, if trained with obs.pixels=both.
        """
        columns, spec = {"action": self._action}, self.spec
        if mask is not None and not spec.mask:
            raise InputError("This policy was trained without an action mask.")
        try:
            if mask is None and spec.mask and spec.mask.path:
                mask = spec.mask.find(observation)
            beside = {MASK: spec.mask and spec.action.read_mask(mask), PIXELS: pixels}
            for leaf in self._leaves:
                columns[leaf.name] = leaf.read(observation, beside)[None]
                if misfit := leaf.first_misfit(columns[leaf.name]):
                    raise ValueError(f"{leaf.name} is not finite" if leaf.is_float else misfit[1])
        except (KeyError, IndexError, TypeError, ValueError) as error:
            wanted = ", ".join(f"{leaf.name} {leaf.shape}" for leaf in self.spec.leaves)
            raise InputError(
                f"This policy takes {wanted}. The input does not fit: {error}."
            ) from None
        self._player.see(Rows(_ONLY, columns, self._opens, 0.0))
        self._opens, self._action = False, self._player.act(self._rng if sample else None)
        return spec.action.decode(self._action)[0]


def encode_policy(config: Config, spec: Spec, weights: Arrays, step: int) -> bytes:
    """Where and how it was trained stay out of its file."""
    header = {"config": nest(select(config, Role.PLAYING)), "spec": spec, "step": step}
    return storage.encode("policy", weights, to_tree(header))


@torch_defaults()
def read_policy(path: Path, code: Tree | None = None) -> Policy:
    """`code` has the objects that were given for its settings."""
    weights, header = storage.read(path, "policy")
    settings = merge(header["config"], code or {})
    usercode.announce(settings["algo"]["name"], settings["algo"]["encoder"])
    config = algos.to_config(settings)
    network = PolicyNetwork(config, Spec.from_tree(header["spec"]))
    load_arrays(network, weights)
    return Policy(config, network, header["step"])
