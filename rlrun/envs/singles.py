"""A batch of ordinary environments, stepped one after another."""

import math
import numbers
from typing import Any

import numpy as np

from rlrun.core.seeds import seed_globals
from rlrun.core.spec import MASK, PIXELS, Arrays, as_array
from rlrun.envs import simulators
from rlrun.envs.batch import EnvBatch, Episode, Rows, Watch
from rlrun.envs.camera import Camera
from rlrun.envs.task import Task


class Singles(EnvBatch):
    """Each episode has a seed of its own, and its copy is idle from its end to the next `reset`."""

    is_vector = False

    def __init__(self, task: Task, members: list[Any], heartbeat: Watch | None = None) -> None:
        super().__init__(task, len(members), heartbeat)
        self.members, self.simulator, obs = members, members[0], task.config.obs
        self._cameras = [Camera(m, obs.size, obs.size, obs.camera) for m in members if obs.pixels]
        self._infos: list[dict[Any, Any]] = [{} for _ in members]
        self._repeats = range(task.config.action_repeat)

    def reset(self, seeds: dict[int, int]) -> Rows:
        copies, leaves = sorted(seeds), self._blank_leaves(len(seeds))
        for place, copy in enumerate(copies):
            seed_globals(seeds[copy])
            with self._watch:
                observation, info = self.members[copy].reset(seed=seeds[copy])
            self._infos[copy], self._t[copy] = dict(info), 0
            self._read(leaves, place, copy, observation, info, 0)
        self.idle = [copy for copy in self.idle if copy not in seeds]
        return self._opened(np.array(copies), leaves)

    def step(self, actions: np.ndarray) -> list[Rows]:
        copies = self._all
        if self.idle:
            copies = np.delete(copies, self.idle)
            actions = actions[copies]
        count, watch = len(copies), self._watch
        columns, rewards = self._blank_leaves(count), np.empty((count, self._spec.reward_size))
        last, terminal = np.zeros(count, bool), np.zeros(count, bool)
        pairs = zip(copies.tolist(), self._spec.action.decode(actions), strict=True)
        for place, (copy, action) in enumerate(pairs):
            total: Any = 0.0
            for _ in self._repeats:
                with watch:
                    observation, reward, terminated, truncated, info = self.members[copy].step(
                        action
                    )
                total = total + (reward if isinstance(reward, float) else self._parts(reward))
                if info:
                    self._infos[copy].update(info)
                if terminated or truncated:
                    last[place], terminal[place] = True, bool(terminated)
                    break
            rewards[place] = total
            self._read(columns, place, copy, observation, info, 1)
        columns.update(action=actions, reward=rewards, last=last, terminal=terminal)
        known = len(self.finished)
        rows = self._stepped(copies, columns)
        if len(self.finished) > known:
            self.idle = sorted(self.idle + copies[last].tolist())
        return [rows]

    def close(self) -> None:
        for member in self.members:
            simulators.close(member)

    def _numbers(self, copy: int) -> Episode:
        return {str(k): float(v) for k, v in self._infos[copy].items() if _is_number(v)}

    def _blank_leaves(self, count: int) -> Arrays:
        return {leaf.name: np.empty((count, *leaf.shape), leaf.dtype) for leaf in self._spec.leaves}

    def _parts(self, reward: Any) -> Any:
        return np.asarray(as_array(reward), float).reshape(self._spec.reward_size)

    def _read(
        self, leaves: Arrays, place: int, copy: int, observation: Any, info: Any, ahead: int
    ) -> None:
        """At once, for environments may reuse their arrays."""
        beside = {}
        if self._cameras:
            with self._watch:
                beside[PIXELS] = self._cameras[copy].frame()
            observation = beside[PIXELS] if self._config.obs.pixels is True else observation
        try:
            if self._masked:
                beside[MASK] = self._spec.action.read_mask(info.get(MASK))
            for leaf in self._spec.leaves:
                leaves[leaf.name][place] = leaf.read(observation, beside)
        except ValueError as error:
            raise self._fault(copy, str(error), ahead) from None


def _is_number(value: Any) -> bool:
    value = value[()] if isinstance(value, np.ndarray) else value  # Unwraps a 0-d array.
    return isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)
