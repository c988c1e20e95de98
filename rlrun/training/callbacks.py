"""The user's callbacks, and what they see of a run."""

import copy
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import FrozenInstanceError
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rlrun.config.recipes import TARGET, arguments_of
from rlrun.config.schema import Config
from rlrun.core import storage, usercode
from rlrun.core.errors import InputError, suggest, summarize
from rlrun.core.trees import Tree
from rlrun.core.values import as_array, freeze
from rlrun.policy.network import PolicyNetwork, load_arrays
from rlrun.policy.policy import Policy
from rlrun.store.actor_state import Order
from rlrun.store.folder import BEST, POLICY, short_name
from rlrun.training.retuning import change_by_callback

if TYPE_CHECKING:
    from rlrun.training.loop import Loop


class Callback:
    """Override any of these. See docs/callbacks.md."""

    __slots__ = ("_built_with",)  # Not among `vars(self)`, which many a `state_dict` returns.
    _built_with: list[Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # So that a resume can tell when it is given an instance with other plain arguments.
        callback, given = super().__new__(cls), (*enumerate(args), *sorted(kwargs.items()))
        plain = [pair for pair in given if isinstance(pair[1], int | float | str)]
        object.__setattr__(callback, "_built_with", plain)
        return callback

    def on_episodes(self, run: "LiveRun", episodes: list[dict[str, float]]) -> None:
        """After each round, with the training episodes that ended in it. There may be none."""

    def on_evaluation(self, run: "LiveRun", results: dict[str, float]) -> None:
        """After each evaluation, which the run then waits for."""

    def on_metrics(self, run: "LiveRun", row: dict[str, float]) -> None:
        """Each row of metrics.jsonl. Rows depend on timing, so this is only for watching."""

    def on_end(self, run: "LiveRun") -> None:
        """Once, when the run has finished. Not when it is interrupted."""

    def state_dict(self) -> dict[str, Any]:
        """What a resume must give back to `load_state_dict`."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class LiveRun:
    """A run between two rounds."""

    def __init__(
        self, loop: "Loop", methods: dict[str, Any] | None, name: str, hook: str, seed: int
    ) -> None:
        self._loop, self._methods, self._hook, self._seed = loop, methods, hook, seed
        self._policy: Policy | None = None
        self._name = name

    @property
    def step(self) -> int:
        return self._loop.progress.step

    @property
    def config(self) -> Config:
        return self._loop.config_at(self.step)

    @config.setter
    def config(self, _: Config) -> None:
        raise FrozenInstanceError("cannot assign to run.config")

    @property
    def folder(self) -> Path:
        return self._loop.folder.location

    @property
    def policy(self) -> Policy:
        """A copy, as of this step."""
        if not self._policy or self._policy.step != self.step:
            load_arrays(
                network := PolicyNetwork(self.config, self._loop.task.spec), self._loop.weights
            )
            self._policy = Policy(self.config, network, self.step)
            self._policy.reset(self._seed)
        return self._policy

    def log(self, values: Mapping[str, Any]) -> None:
        """A row of the metrics, at this step."""
        row = {}
        for name, value in values.items():
            number = np.asarray(as_array(value))
            if number.size != 1 or number.dtype.kind not in "biuf":
                raise InputError(f"run.log takes numbers, and {name} is {value!r:.80}.")
            if not isinstance(name, str) or name in self._loop.stamp:
                raise InputError(f"run.log cannot take the name {name!r}. Choose another.")
            row[name] = number.item() + 0  # Which makes a number of a bool.
        self._loop.log(row)

    def save(self, name: str) -> Path:
        """Write the policy to NAME.safetensors in the run's folder."""
        loop, file = self._loop, f"{str(name).removesuffix('.safetensors')}.safetensors"
        if file in (POLICY, BEST, "latest.safetensors") or re.search(r"^\.|/", file):
            raise InputError(f"run.save cannot take the name {name!r}. Choose another, with no /.")
        storage.write_bytes(loop.folder.path / file, loop.encode_policy(loop.weights, self.step))
        return self.folder / file

    def stop(self) -> None:
        """Finish at this step, with the usual evaluation, checkpoint and GIF."""
        self._loop.progress.stopped = True

    def set(self, key: str, value: Any) -> None:
        """Change one of the algorithm's rates or coefficients, such as "algo.lr", from now on."""
        self._check_hook("run.set")
        change = change_by_callback(self._loop.state, self.config, key, as_array(value))
        if change["was"] != change["now"]:
            self._loop.state.changes.append(change | {"callback": self._name})

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        """Call a method of every training environment, or of a wrapper, before its next episode."""
        self._check_hook("call_envs")
        if self.config.offline:
            raise InputError("call_envs is for training environments, and an offline run has none.")
        # Checked now, since a checkpoint that held a wrong call would fail at every resume.
        if self._methods is not None and method not in self._methods:
            known = [name for name, signature in self._methods.items() if signature]
            raise InputError(f"The environment has no method {method}. {suggest(method, known)}")
        if self._methods and (signature := self._methods[method]):
            signature.bind(*args, **kwargs)
        round_ = self._loop.progress.round + self.config.actors.lag
        arguments = freeze((args, kwargs), f"The arguments of {method}")
        self._loop.state.hooks.orders.append(Order(round_, method, arguments))

    def _check_hook(self, method: str) -> None:
        if self._hook not in ("on_episodes", "on_evaluation"):
            raise InputError(f"{method} is for on_episodes and on_evaluation, not {self._hook}.")


def build_callbacks(config: Config) -> dict[str, Callback]:
    """Each under the name that its state has in checkpoints."""
    built, seen = {}, Counter[str]()
    for recipe in config.callbacks:
        found, arguments = usercode.load(name := recipe[TARGET]), arguments_of(recipe)
        try:
            is_built = isinstance(name, usercode.Instance) and not arguments
            callback = found if is_built else found(**copy.deepcopy(arguments))
        except Exception as error:
            raise InputError(f"Could not build the callback {name}. {summarize(error)}") from error
        _check(callback, short_name(name), config)
        seen[kind := type(callback).__name__] += 1
        built[kind if seen[kind] == 1 else f"{kind} {seen[kind]}"] = callback
    return built


def check_states_fit(callbacks: dict[str, Callback], states: Tree) -> None:
    """Those of one class are told apart only by their order."""
    for name in states.keys() - callbacks.keys():
        if (kind := name.partition(" ")[0]) in callbacks:
            raise InputError(
                f"This run has more callbacks of the class {kind}, and it is not clear whose "
                "state to keep. Keep them all, or drop them all."
            )


def overrides(callback: Callback, hook: str) -> bool:
    return getattr(getattr(callback, hook), "__func__", None) is not getattr(Callback, hook)


def _check(callback: Any, name: str, config: Config) -> None:
    """Against a hook that would silently never be called."""
    if not isinstance(callback, Callback):
        raise InputError(f"The callback {name} must derive from rlrun.Callback.")
    hooks = [each for each in vars(Callback) if each.startswith("on_")]
    for each in dir(type(callback)):
        is_hook = each.startswith("on_") or each in ("_on_step", "_on_rollout_end")
        if is_hook and each not in hooks and callable(getattr(type(callback), each)):
            raise InputError(
                f"{name}.{each} would never be called. The hooks are {', '.join(hooks)}."
            )
    if overrides(callback, "state_dict") != overrides(callback, "load_state_dict"):
        raise InputError(
            f"The callback {name} needs both state_dict and load_state_dict, or neither."
        )
    if overrides(callback, "on_evaluation") and not config.eval.enabled:
        raise InputError(f"{name}.on_evaluation would never be called, with eval.enabled=false.")
