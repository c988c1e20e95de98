"""A batch of ordinary environments, stepped one after another."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.data.spec import PIXELS, Arrays
from rlrun.data.values import as_array
from rlrun.envs.adapters.control_suite import ControlTask
from rlrun.envs.batch import EnvBatch, Episode, Rows, as_info
from rlrun.envs.info import as_number, entries
from rlrun.envs.rendering.camera import Camera
from rlrun.envs.task import Task
from rlrun.system.heartbeat import Heartbeat


class Singles(EnvBatch):
    """Ordinary environments. Each episode has its own seed, so one that ends waits for `reset`."""

    is_vector = False

    def __init__(self, task: Task, members: list[Any], heartbeat: Heartbeat | None = None) -> None:
        super().__init__(task, members, len(members), heartbeat)
        obs = task.config.obs
        self._cameras = [Camera(m, obs, obs.size, obs.size) for m in members if obs.pixels]
        self._infos: list[dict[Any, Any]] = [{} for _ in members]
        self._steps = [member.step for member in members]
        if task.config.action_repeat > 1:
            self._steps = [functools.partial(self._repeat, env_id) for env_id in range(self.count)]
        self._layout = [(leaf.name, leaf.shape, np.dtype(leaf.dtype)) for leaf in task.spec.leaves]
        # The usual observation, one array that is as its space says, is stored without a call.
        first, *others = task.spec.leaves
        is_lone = first.path == () and not (others or obs.pixels)
        self._lone = first.name, first.shape, np.dtype(first.dtype) if is_lone else None

    def reset(self, seeds: dict[int, int]) -> Rows:
        env_ids, leaves = sorted(seeds), self._blank_leaves(len(seeds))
        for place, env_id in enumerate(env_ids):
            is_fresh = env_id in self._fresh
            observation, info = self._reset_member(env_id, seeds[env_id])
            self._infos[env_id], self._t[env_id] = dict(info), 0
            with self._watch.starting() if is_fresh else self._watch:  # It may take a frame.
                self._read(leaves, place, env_id, observation, info, 0)
        self.idle = [env_id for env_id in self.idle if env_id not in seeds]
        return self._opened(np.array(env_ids), leaves)

    def step(self, actions: np.ndarray) -> list[Rows]:
        env_ids, last = self._all, self._never
        if self.idle:
            env_ids = np.delete(env_ids, self.idle)
            actions, last = actions[env_ids], last[env_ids]
        columns, terminal = self._blank_leaves(len(env_ids)), last
        rewards, endings = np.empty((len(env_ids), self._spec.reward_size)), {}
        totals: Any = rewards.ravel().data if self._spec.reward_size == 1 else rewards
        name, shape, dtype = self._lone
        lone = columns[name]
        decoded, beat = self._spec.action.decode(actions), self._watch.beat
        with self._watch:
            for place, env_id in enumerate(env_ids.tolist()):
                seen, reward, terminated, truncated, info = self._steps[env_id](decoded[place])
                beat()
                totals[place] = reward if isinstance(reward, float) else self._parts(env_id, reward)
                if info := info if type(info) is dict else as_info(info):
                    self._note(env_id, info)
                if terminated or truncated:
                    endings[place] = bool(terminated)
                if type(seen) is np.ndarray and seen.dtype is dtype and seen.shape == shape:
                    lone[place] = seen
                else:
                    self._read(columns, place, env_id, seen, info, 1)
        if endings:
            last, terminal = last.copy(), last.copy()
            last[[*endings]], terminal[[*endings]] = True, [*endings.values()]
        columns.update(action=actions, reward=rewards, last=last, terminal=terminal)
        known, rows = len(self.finished), self._stepped(env_ids, columns)
        if len(self.finished) > known:
            self.idle = sorted(self.idle + env_ids[columns["last"]].tolist())
        return [rows]

    def _repeat(self, env_id: int, action: Any) -> Any:
        total: Any = 0.0
        is_lazy = type(member := self.members[env_id]) is ControlTask
        step = member.step_unseen if is_lazy else member.step
        for repeats_left in reversed(range(self._config.action_repeat)):
            seen, reward, terminated, truncated, info = step(action)
            self._watch.beat()
            total = total + (reward if isinstance(reward, float) else self._parts(env_id, reward))
            if terminated or truncated or not repeats_left:
                break
            self._note(env_id, as_info(info))
        seen = member.observe() if is_lazy else seen
        return seen, total, terminated, truncated, info

    def _note(self, env_id: int, info: Mapping[Any, Any]) -> None:
        self._infos[env_id].update(info)
        if self._outcomes.leaves:
            try:
                self._outcomes.add(info, env_id)
            except ValueError as error:
                raise self._fault(env_id, str(error), 1) from None
        for name, value, _ in entries(info) if self._reductions.rules else ():
            if name in self._reductions.rules and math.isfinite(number := as_number(value)):
                self._reductions.add(name, env_id, number)

    def _numbers(self, env_id: int) -> Episode:
        numbers = ((name, as_number(value)) for name, value, _ in entries(self._infos[env_id]))
        return {key: number for key, number in numbers if math.isfinite(number)}

    def _blank_leaves(self, count: int) -> Arrays:
        return {name: np.empty((count, *shape), dtype) for name, shape, dtype in self._layout}

    def _parts(self, env_id: int, reward: Any) -> Any:
        try:
            parts = np.asarray(as_array(reward)).astype(float, casting="same_kind")
            parts = parts.reshape(self._spec.reward_size)
        except (TypeError, ValueError):
            wanted = f"{size} numbers" if (size := self._spec.reward_size) > 1 else "a number"
            raise self._fault(env_id, f"gave the reward {reward!r:.80}, not {wanted}", 1) from None
        return parts if len(parts) > 1 else float(parts[0])

    def _read(
        self, leaves: Arrays, place: int, env_id: int, observation: Any, info: Any, ahead: int
    ) -> None:
        """Copy an observation into the leaves at once, as environments may reuse their arrays."""
        beside = self._beside(env_id, info)
        if self._cameras:
            beside = {**beside, PIXELS: self._cameras[env_id].frame()}
            observation = beside[PIXELS] if self._config.obs.pixels is True else observation
        try:
            for leaf in self._spec.leaves:
                leaves[leaf.name][place] = self._spec.read(leaf, observation, beside)
        except ValueError as error:
            raise self._fault(env_id, str(error), ahead) from None
