"""A batch of ordinary environments, stepped one after another."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.core.heartbeat import Heartbeat
from rlrun.core.spec import MASK, PIXELS, Arrays
from rlrun.core.values import as_array
from rlrun.envs.batch import EnvBatch, Episode, Rows, as_info
from rlrun.envs.camera import Camera
from rlrun.envs.control_suite import ControlTask
from rlrun.envs.info import as_number, entries
from rlrun.envs.task import Task


class Singles(EnvBatch):
    """Each episode has a seed of its own, and its copy is idle from its end to the next `reset`."""

    is_vector = False

    def __init__(self, task: Task, members: list[Any], heartbeat: Heartbeat | None = None) -> None:
        super().__init__(task, members, len(members), heartbeat)
        obs = task.config.obs
        self._cameras = [Camera(m, obs, obs.size, obs.size) for m in members if obs.pixels]
        self._infos: list[dict[Any, Any]] = [{} for _ in members]
        self._steps = [member.step for member in members]
        if task.config.action_repeat > 1:
            self._steps = [functools.partial(self._repeat, copy) for copy in range(self.count)]
        self._layout = [(leaf.name, leaf.shape, np.dtype(leaf.dtype)) for leaf in task.spec.leaves]
        # The usual observation, one array that is as its space says, is stored without a call.
        first, *others = task.spec.leaves
        is_lone = first.path == () and not (others or obs.pixels)
        self._lone = first.name, first.shape, np.dtype(first.dtype) if is_lone else None

    def reset(self, seeds: dict[int, int]) -> Rows:
        copies, leaves = sorted(seeds), self._blank_leaves(len(seeds))
        for place, copy in enumerate(copies):
            is_fresh = copy in self._fresh
            observation, info = self._reset_member(copy, seeds[copy])
            self._infos[copy], self._t[copy] = dict(info), 0
            with self._watch.starting() if is_fresh else self._watch:  # It may take a frame.
                self._read(leaves, place, copy, observation, info, 0)
        self.idle = [copy for copy in self.idle if copy not in seeds]
        return self._opened(np.array(copies), leaves)

    def step(self, actions: np.ndarray) -> list[Rows]:
        copies, last = self._all, self._never
        if self.idle:
            copies = np.delete(copies, self.idle)
            actions, last = actions[copies], last[copies]
        columns, terminal = self._blank_leaves(len(copies)), last
        rewards, endings = np.empty((len(copies), self._spec.reward_size)), {}
        totals: Any = rewards.ravel().data if self._spec.reward_size == 1 else rewards
        name, shape, dtype = self._lone
        lone = columns[name]
        decoded, beat = self._spec.action.decode(actions), self._watch.beat
        with self._watch:
            for place, copy in enumerate(copies.tolist()):
                seen, reward, terminated, truncated, info = self._steps[copy](decoded[place])
                beat()
                totals[place] = reward if isinstance(reward, float) else self._parts(copy, reward)
                if info := info if type(info) is dict else as_info(info):
                    self._note(copy, info)
                if terminated or truncated:
                    endings[place] = bool(terminated)
                if type(seen) is np.ndarray and seen.dtype is dtype and seen.shape == shape:
                    lone[place] = seen
                else:
                    self._read(columns, place, copy, seen, info, 1)
        if endings:
            last, terminal = last.copy(), last.copy()
            last[[*endings]], terminal[[*endings]] = True, [*endings.values()]
        columns.update(action=actions, reward=rewards, last=last, terminal=terminal)
        known, rows = len(self.finished), self._stepped(copies, columns)
        if len(self.finished) > known:
            self.idle = sorted(self.idle + copies[columns["last"]].tolist())
        return [rows]

    def _repeat(self, copy: int, action: Any) -> Any:
        total: Any = 0.0
        is_lazy = type(member := self.members[copy]) is ControlTask
        step = member.step_unseen if is_lazy else member.step
        for _ in range(self._config.action_repeat):
            seen, reward, terminated, truncated, info = step(action)
            self._watch.beat()
            total = total + (reward if isinstance(reward, float) else self._parts(copy, reward))
            self._note(copy, as_info(info))
            if terminated or truncated:
                break
        seen = member.observe() if is_lazy else seen
        return seen, total, terminated, truncated, {}  # Masks rule out repeats.

    def _note(self, copy: int, info: Mapping[Any, Any]) -> None:
        self._infos[copy].update(info)
        for name, value, _ in entries(info) if self._reductions.rules else ():
            if name in self._reductions.rules and math.isfinite(number := as_number(value)):
                self._reductions.add(name, copy, number)

    def _numbers(self, copy: int) -> Episode:
        numbers = ((name, as_number(value)) for name, value, _ in entries(self._infos[copy]))
        return {key: number for key, number in numbers if math.isfinite(number)}

    def _blank_leaves(self, count: int) -> Arrays:
        return {name: np.empty((count, *shape), dtype) for name, shape, dtype in self._layout}

    def _parts(self, copy: int, reward: Any) -> Any:
        try:
            parts = np.asarray(as_array(reward)).astype(float, casting="same_kind")
            parts = parts.reshape(self._spec.reward_size)
        except (TypeError, ValueError):
            wanted = f"{size} numbers" if (size := self._spec.reward_size) > 1 else "a number"
            raise self._fault(copy, f"gave the reward {reward!r:.80}, not {wanted}", 1) from None
        return parts if len(parts) > 1 else float(parts[0])

    def _read(
        self, leaves: Arrays, place: int, copy: int, observation: Any, info: Any, ahead: int
    ) -> None:
        """At once, for environments may reuse their arrays."""
        beside = {}
        if self._cameras:
            beside[PIXELS] = self._cameras[copy].frame()
            observation = beside[PIXELS] if self._config.obs.pixels is True else observation
        try:
            if self._masked:
                beside[MASK] = self._spec.action.read_mask(
                    self._given_mask(copy, observation, info)
                )
            for leaf in self._spec.leaves:
                leaves[leaf.name][place] = leaf.read(observation, beside)
        except ValueError as error:
            raise self._fault(copy, str(error), ahead) from None
