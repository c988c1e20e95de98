"""What a user's callback sees of a run, and what it may do to it."""

import re
from collections.abc import Mapping
from dataclasses import FrozenInstanceError
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.config.schema import Config
from rlrun.data.values import as_array, freeze
from rlrun.errors import InputError, suggest
from rlrun.formats import storage
from rlrun.policy.policy import Policy, StoredPolicy
from rlrun.run.metrics_log import MetricsLog
from rlrun.run.retuning import change_by_callback
from rlrun.run.state import RunState
from rlrun.store.actor_state import EnvCall
from rlrun.store.names import BEST, POLICY


class LiveRun:
    """A run between two rounds, as a callback sees it."""

    def __init__(
        self,
        state: RunState,
        log: MetricsLog,
        methods: dict[str, Any] | None,
        name: str,
        hook: str,
        seed: int,
    ) -> None:
        self._state, self._log, self._methods = state, log, methods
        self._name, self._hook, self._seed = name, hook, seed
        self._policies: dict[str | None, Policy] = {}

    @property
    def step(self) -> int:
        return self._state.progress.step

    @property
    def config(self) -> Config:
        return self._state.config_at(self.step)

    @config.setter
    def config(self, _: Config) -> None:
        raise FrozenInstanceError("cannot assign to run.config")

    @property
    def folder(self) -> Path:
        return self._state.folder.location

    @property
    def policy(self) -> Policy:
        """A copy of the policy, as of this step."""
        return self.policy_of(None)

    def policy_of(self, agent: Any) -> Policy:
        """Return a copy of this agent's policy, as of this step."""
        agent = None if agent is None else str(agent)
        if agent not in self._policies or self._policies[agent].step != self.step:
            stored = StoredPolicy(self.config, self._state.spec, self._state.weights, self.step, {})
            self._policies[agent] = stored.of(agent)
            self._policies[agent].reset(self._seed)
        return self._policies[agent]

    def log(self, values: Mapping[str, Any]) -> None:
        """Log these numbers as a row of the metrics, at this step."""
        row = {}
        for name, value in values.items():
            number = np.asarray(as_array(value))
            if number.size != 1 or number.dtype.kind not in "biuf":
                raise InputError(f"run.log takes numbers, and {name} is {value!r:.80}.")
            if not isinstance(name, str) or name in self._state.stamp:
                raise InputError(f"run.log cannot take the name {name!r}. Choose another.")
            row[name] = number.item() + 0  # Which makes a number of a bool.
        self._log.log(row)

    def save(self, name: str) -> Path:
        """Write the policy to NAME.safetensors in the run's folder."""
        state, file = self._state, f"{str(name).removesuffix('.safetensors')}.safetensors"
        if file in (POLICY, BEST, "latest.safetensors") or re.search(r"^\.|/", file):
            raise InputError(f"run.save cannot take the name {name!r}. Choose another, with no /.")
        storage.write_bytes(state.folder.path / file, state.encode_policy(state.weights, self.step))
        return self.folder / file

    def stop(self) -> None:
        """Finish at this step, with the usual evaluation, checkpoint and GIF."""
        self._state.progress.stopped = True

    def set(self, key: str, value: Any) -> None:
        """Change one of the algorithm's rates or coefficients, such as "algo.lr", from now on."""
        self._check_hook("run.set")
        change = change_by_callback(self._state.checkpoint, self.config, key, as_array(value))
        if change["was"] != change["now"]:
            self._state.checkpoint.changes.append(change | {"callback": self._name})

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
        round_ = self._state.progress.round + self.config.actors.lag
        arguments = freeze((args, kwargs), f"The arguments of {method}")
        self._state.checkpoint.callbacks.env_calls.append(EnvCall(round_, method, arguments))

    def _check_hook(self, method: str) -> None:
        if self._hook not in ("on_episodes", "on_evaluation"):
            raise InputError(f"{method} is for on_episodes and on_evaluation, not {self._hook}.")
