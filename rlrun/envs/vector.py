"""A batched simulator, with gymnasium's VectorEnv interface, in any of its autoreset modes."""

import math
import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch.utils._pytree import tree_leaves, tree_map

from rlrun.data.columns import Leaf, first_nonfinite
from rlrun.data.spec import Arrays
from rlrun.data.values import as_array, freeze, is_by_env, thaw
from rlrun.envs import simulators
from rlrun.envs.batch import NONFINITE_REWARD, EnvBatch, Episode, Rows, as_info, select
from rlrun.envs.info import entries, info_name
from rlrun.envs.layers import layers
from rlrun.envs.task import Task
from rlrun.errors import RunError
from rlrun.system.heartbeat import Heartbeat

_Filter = Callable[[str], bool]  # Of the names in `info`.

_ONE = np.array(1, "int32")  # numpy adds it sooner than it converts a 1.
_FINAL = "final_obs"
_SAVING = ("save_state", "load_state")
_COUNTS = ("_t", "_returns", "_costs", "_ended", "_info")
_NOT_LOGGED = (
    "_",
    _FINAL,
    "final_info/",
    "players/",
    "env_id",
    "elapsed_step",
)  # Keys of `info` that are not the task's.
_DECLARE = 'Declare its mode, as in metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}.'


class Vector(EnvBatch):
    is_vector = True

    def __init__(self, task: Task, simulator: Any, heartbeat: Heartbeat | None = None) -> None:
        super().__init__(task, [simulator], simulator.num_envs, heartbeat)
        declared = simulators.autoreset_mode(simulator)
        self._mode, self._is_declared = declared or AutoresetMode.NEXT_STEP, bool(declared)
        if self._mode is not AutoresetMode.DISABLED:
            self._limit = None  # It was built with the limit, or refused.
        self._outcome_names = {info_name(leaf): leaf for leaf in self._outcomes.leaves}
        self._given_at_reset = set[str]()  # The names in a reset's `info`.
        self._ended = np.zeros(self.count, bool)  # In the call before.
        self._info: Arrays = {}  # NaN where this episode has given no such number.
        self._device: torch.device | None = None  # Where its tensors are, if it has any.
        # A wrapper without those methods may have state that only playing again would rebuild.
        self._layers = [*layers(simulator)]
        self.saves_whole = all(hasattr(type(each), x) for each in self._layers for x in _SAVING)

    def save(self) -> Any:
        """Return the state of the simulator and of the episodes' counts, for JSON to hold."""
        own = {name: getattr(self, name) for name in _COUNTS} | {"rules": self._reductions.held}
        with self._watch:
            states = [
                freeze(x.save_state(), f"{type(x).__name__}.save_state()") for x in self._layers
            ]
        return [freeze(own, "The episodes"), states]

    def load(self, saved: Any) -> None:
        own = thaw(saved[0])
        self._reductions.held |= {
            k: x for k, x in own.pop("rules").items() if k in self._reductions.held
        }
        vars(self).update(own)
        with self._watch:
            for layer, state in zip(self._layers, saved[1], strict=True):
                layer.load_state(thaw(state))

    def reset(self, seeds: dict[int, int]) -> Rows:
        observation, info = self._reset_member(0, seeds[min(seeds)])
        tensors = (leaf for leaf in tree_leaves(observation) if isinstance(leaf, torch.Tensor))
        self._device = next((tensor.device for tensor in tensors), None)
        self._given_at_reset = {name for name, *_ in entries(info)}
        self.idle, self._ended = [], np.zeros(self.count, bool)
        return self._open(~self._ended, self._read(observation, info), info)

    def step(self, actions: np.ndarray) -> list[Rows]:
        native = self.native(actions)
        with self._watch:
            observation, reward, terminated, truncated, info = self.simulator.step(native)
        info = as_info(info)
        leaves, terminal = (
            self._read(observation, info),
            self._column("terminated", terminated, bool),
        )
        outcome = {
            "action": actions,
            "reward": self._column("reward", reward, float, self._spec.reward_size),
            "last": terminal | self._column("truncated", truncated, bool),
            "terminal": terminal,
        }
        if self._mode is AutoresetMode.NEXT_STEP:
            return self._after_late_resets(leaves, outcome, info)
        if self._mode is AutoresetMode.SAME_STEP and outcome["last"].any():
            return self._after_prompt_resets(leaves, outcome, info)
        self._note(info, True)
        rows = self._stepped(self._all, leaves | outcome)
        if not (ended := rows.columns["last"]).any():
            return [rows]
        return [rows, self._reset_some(ended, leaves)]

    def native(self, actions: np.ndarray) -> Any:
        """Convert actions to the simulator's terms, and to tensors if it observes tensors."""
        array = self._spec.action.to_array(actions)
        if self._device:
            return tree_map(lambda part: torch.from_numpy(part).to(self._device), array)
        return array

    def _after_late_resets(self, leaves: Arrays, outcome: Arrays, info: Any) -> list[Rows]:
        """Make rows in next-step mode, where an ended episode spends this call on a reset."""
        resetting, stepping = self._ended, ~self._ended
        self._ended = outcome["last"] & stepping
        if _FINAL in info and self._ended.any():
            raise RunError(
                f"The environment gives {_FINAL}, so it resets in the same step. {_DECLARE}"
            )
        self._note(info, stepping)
        env_ids = stepping.nonzero()[0]
        if len(env_ids) == self.count:
            return [self._stepped(self._all, leaves | outcome)]
        if not self._is_declared and any(outcome[k][resetting].any() for k in ("reward", "last")):
            raise RunError(
                "The environment has no autoreset_mode, and the step after an episode's end gave a "
                f"reward or an ending, so it was no reset. {_DECLARE}"
            )
        stepped = [self._stepped(env_ids, leaves | outcome)] if len(env_ids) else []
        return [*stepped, self._open(resetting, leaves, info)]

    def _stepped(self, env_ids: np.ndarray, columns: Arrays) -> Rows:
        """Count and check a step of these environments, given the columns of all.

        Any others are about to open an episode, which clears their counts.
        """
        self._t += _ONE
        self._returns += columns["reward"]
        columns["t"] = self._t.copy()
        columns = columns if env_ids is self._all else select(columns, env_ids)
        if self._outcomes.leaves:
            columns |= self._take_outcomes(env_ids)
        self._check(env_ids, columns)
        if (place := first_nonfinite(columns["reward"])) >= 0:
            raise self._fault(env_ids[place // self._spec.reward_size], NONFINITE_REWARD)
        if self._limit:
            columns["last"] = columns["last"] | (columns["t"] >= self._limit)
        if len(ended := env_ids[columns["last"]]):
            self._finish(ended)
        return Rows(env_ids, columns, False, [time.time()])

    def _after_prompt_resets(self, leaves: Arrays, outcome: Arrays, info: Any) -> list[Rows]:
        """Make rows in same-step mode, where `leaves` may already be of the next episode."""
        ended = outcome["last"]
        if (given := info.get(_FINAL)) is None:
            raise RunError(
                f'The environment resets in the same step, but gave no info["{_FINAL}"] at the end '
                "of an episode. Learning needs the observation that each episode ends on."
            )
        env_ids, final_info = np.flatnonzero(ended), info.get("final_info")
        has_own_info = isinstance(final_info, Mapping)
        final = self._read(given, final_info if has_own_info else {}, env_ids)
        closing = {name: values.copy() for name, values in leaves.items()}
        for name, values in final.items():
            closing[name][env_ids] = values
        # Beside a final_info, what a reset gives is of the next episode. The rest of `info` was
        # added by a wrapper, such as RecordEpisodeStatistics, and is of the one that has ended.
        closing_names = {name for name, *_ in entries(final_info)} if has_own_info else set()
        opening = self._given_at_reset | closing_names if has_own_info else set()
        self._note(info, ~ended)
        self._note(info, ended, only=lambda name: name not in opening)
        self._note(final_info if has_own_info else {}, ended)
        rows = self._stepped(self._all, closing | outcome)
        return [rows, self._open(ended, leaves, info, opening.__contains__)]

    def _reset_some(self, ended: np.ndarray, before: Arrays) -> Rows:
        options = deepcopy(self._config.reset_options) | {"reset_mask": ended.copy()}
        with self._watch:
            observation, info = self.simulator.reset(options=options)
        leaves = self._read(observation, info := as_info(info))
        observed = (leaf.name for leaf in self._spec.leaves if leaf.path is not None)
        if all((leaves[name][~ended] != before[name][~ended]).any() for name in observed):
            raise RunError(
                'The environment\'s reset changed members that options["reset_mask"] left out. '
                "With autoreset disabled, it must reset only those in the mask."
            )
        return self._open(ended, leaves, info)

    def _open(self, opening: np.ndarray, leaves: Arrays, info: Any, only: _Filter = bool) -> Rows:
        for values in self._info.values():
            values[opening] = np.nan
        self._note(info, opening, is_step=False, only=only)
        env_ids = opening.nonzero()[0]
        return self._opened(env_ids, select(leaves, env_ids))

    def _read(self, observation: Any, info: Any, env_ids: np.ndarray | None = None) -> Arrays:
        """Copy the leaves out of an observation, or out of the final one of `env_ids`."""
        spec, leaves = self._spec, {}
        # After an automatic reset, a method would answer for the next episode.
        beside = self._beside(0, info) if env_ids is None else info
        try:
            for leaf in spec.leaves:
                if env_ids is not None and leaf.path is not None and is_by_env(observation):
                    values = np.array([spec.read(leaf, observation[i], {}) for i in env_ids])
                else:
                    values = spec.read(leaf, observation, beside, (self.count,))
                    values = values if env_ids is None else values.take(env_ids, 0)
                leaves[leaf.name] = values.astype(leaf.dtype, order="C")
        except ValueError as error:
            raise RunError(f"The environment's {error}.") from None
        return leaves

    def _column(self, name: str, value: Any, dtype: type, *shape: int) -> np.ndarray:
        array: np.ndarray = np.array(as_array(value), dtype)
        if array.size != self.count * math.prod(shape):
            wanted = f"{self.count} environments need {(self.count, *shape)}"
            raise RunError(f"The environment's {name} has shape {array.shape}; {wanted}.")
        return array.reshape(self.count, *shape)

    def _note(
        self, info: Any, env_ids: np.ndarray | bool, is_step: bool = True, only: _Filter = bool
    ) -> None:
        """Keep the numbers in `info` for these environments.

        The key "_NAME" says which have NAME.
        """
        for name, value, has_it in entries(info):
            if is_step and name in self._outcome_names and only(name):
                self._note_outcome(
                    self._outcome_names[name], info, np.logical_and(env_ids, as_array(has_it))
                )
            value, is_ours = as_array(value), name.startswith(_NOT_LOGGED) or "/_" in name
            is_column = isinstance(value, np.ndarray) and value.shape == (self.count,)
            if is_column and value.dtype.kind in "biuf" and not is_ours and only(name):
                if name not in self._info:
                    self._info[name] = np.full(self.count, np.nan)
                given = np.logical_and(env_ids, as_array(has_it))
                np.copyto(self._info[name], value, where=given)
                if is_step and name in self._reductions.rules:
                    counted = np.flatnonzero(given & np.isfinite(value))
                    self._reductions.add(name, counted, value[counted])

    def _note_outcome(self, leaf: Leaf, info: Any, given: Any) -> None:
        try:
            values = leaf.read(info, {}, (self.count,))
        except ValueError as error:
            raise RunError(f"The environment's {error}.") from None
        env_ids = np.flatnonzero(np.broadcast_to(given, self.count))
        self._outcomes.held[leaf.name][env_ids] = values[env_ids]

    def _numbers(self, env_id: int) -> Episode:
        if not self._info:
            return {}
        numbers = ((str(name), float(values[env_id])) for name, values in self._info.items())
        return {name: number for name, number in numbers if math.isfinite(number)}
