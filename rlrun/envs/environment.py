"""The one interface through which workers play any simulator."""

import itertools
import math
import numbers
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.config.schema import Config
from rlrun.core.errors import RunError
from rlrun.core.seeds import seed_globals
from rlrun.core.spec import MASK, PIXELS, Spec
from rlrun.envs import simulators
from rlrun.envs.camera import Camera

# An observation's leaves, the action and reward that led to it, and the replay's bookkeeping.
Row = dict[str, Any]


@dataclass(frozen=True)
class Task:
    """All that it takes to build a run's environment in any process."""

    config: Config
    spec: Spec


class Environment:
    """Turns a simulator's steps into checked rows, with action repeat and the time limit."""

    def __init__(
        self,
        task: Task,
        seed: int,
        heartbeat: AbstractContextManager[None] | None = None,
        render: bool = False,
        simulator: Any = None,
    ) -> None:
        config, self._spec = task.config, task.spec
        seed_globals(seed)
        render = render or bool(config.obs.pixels)
        self.simulator = simulator or simulators.build(config, render)
        # The first reset counts as start-up, which may take any time.
        self._heartbeat: AbstractContextManager[None] = nullcontext()
        self._heartbeat_once_started = heartbeat or self._heartbeat
        self._repeat, self._limit = config.action_repeat, config.max_episode_steps or math.inf
        self._pixels, side = config.obs.pixels, config.obs.size
        self._camera = self._pixels and Camera(self.simulator, side, side, config.obs.camera)
        self._weights = config.reward_weights or 1.0
        self._masked = bool(self._spec.of_kind("mask"))
        self._floats = [leaf.name for leaf in self._spec.leaves if leaf.dtype.startswith("float")]

    def reset(self, seed: int) -> Row:
        seed_globals(seed)
        with self._heartbeat:
            observation, info = self.simulator.reset(seed=seed)
        self._t, self._info, self._started = 0, dict(info), time.time()
        parts = self._spec.reward_size
        self._return = nothing = 0.0 if parts == 1 else np.zeros(parts)
        row = self._row(observation, info, self._spec.action.blank, nothing, False, False)
        self._heartbeat = self._heartbeat_once_started
        return row

    def step(self, action: np.ndarray, decoded: Any) -> Row:
        """Take `decoded`, which is the algorithm's `action` in the simulator's own terms."""
        total: Any = 0.0
        for _ in range(self._repeat):
            with self._heartbeat:
                observation, reward, terminated, truncated, info = self.simulator.step(decoded)
            total = total + (float(reward) if isinstance(reward, float) else self._parts(reward))
            if info:
                self._info.update(info)
            if terminated or truncated:
                break
        self._t += 1
        self._return = self._return + total
        last = bool(terminated or truncated) or self._t >= self._limit
        return self._row(observation, info, action, total, last, bool(terminated))

    def play_at_random(self, seed: int) -> Iterator[Row]:
        """Episode after episode, without end."""
        rng, action = np.random.default_rng(seed), self._spec.action
        for episode_seed in itertools.count(seed):
            yield (row := self.reset(episode_seed))
            while not row["last"]:
                actions = action.sample(rng, 1, row.get(MASK))
                yield (row := self.step(actions[0], action.decode(actions)[0]))

    def summary(self) -> dict[str, float]:
        """The episode so far: return, length, duration, and the last of each number in `info`."""
        reported = {str(k): float(v) for k, v in self._info.items() if _is_number(v)}
        if "is_success" in reported:
            reported["success"] = reported.pop("is_success")
        return reported | {
            "return": float(np.sum(np.multiply(self._return, self._weights))),
            "length": self._t,
            "duration": time.time() - self._started,
        }

    def close(self) -> None:
        simulators.close(self.simulator)

    def _parts(self, reward: Any) -> Any:
        parts = np.asarray(reward, float).reshape(self._spec.reward_size)
        return parts if len(parts) > 1 else float(parts[0])

    def _row(
        self, observation: Any, info: Any, action: Any, reward: Any, last: bool, terminal: bool
    ) -> Row:
        beside = {MASK: read_mask(info.get(MASK), self._spec)} if self._masked else {}
        if self._camera:
            with self._heartbeat:
                beside[PIXELS] = self._camera.frame()
            observation = beside[PIXELS] if self._pixels is True else observation
        row: Row = {
            "action": action,
            "reward": reward,
            "t": self._t,
            "last": last,
            "terminal": terminal,
            "time": time.time(),
        }
        try:
            for leaf in self._spec.leaves:
                row[leaf.name] = leaf.read(observation, beside)
        except ValueError as error:
            raise RunError(f"The environment's {error}, at step {self._t} of an episode.") from None
        for name in self._floats:
            if np.count_nonzero(np.isfinite(row[name])) < row[name].size:
                raise self._not_finite(name)
        if not math.isfinite(reward if isinstance(reward, float) else reward.sum()):
            raise self._not_finite("reward")
        return row

    def _not_finite(self, field: str) -> RunError:
        return RunError(
            f"The environment gave NaN or infinity in its {field}, at step {self._t} of an episode."
        )


def read_mask(mask: Any, spec: Spec) -> np.ndarray:
    """One flag for each option of each choice. With no mask, every option is allowed."""
    options = sum(spec.action.counts)
    if mask is None:
        return np.ones(options, bool)
    parts = [np.ravel(part) for part in mask] if isinstance(mask, tuple) else [np.ravel(mask)]
    flags = np.concatenate(parts).astype(bool)
    if flags.size != options:
        raise ValueError(f"the action mask has {flags.size} flags, for {options} options")
    # A choice with no option left, as at a game's end, would give infinite targets.
    starts = np.cumsum((0, *spec.action.counts[:-1]))
    return flags | np.repeat(~np.logical_or.reduceat(flags, starts), spec.action.counts)


def _is_number(value: Any) -> bool:
    value = value[()] if isinstance(value, np.ndarray) else value  # Unwraps a 0-d array.
    return isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)
