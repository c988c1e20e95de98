"""A batch of ordinary environments, stepped one after another."""

import functools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlrun.data.columns import FEW, first_nonfinite
from rlrun.data.spec import PIXELS, Arrays
from rlrun.data.values import as_array
from rlrun.envs.adapters.control_suite import ControlTask
from rlrun.envs.batch import NONFINITE_REWARD, EnvBatch, Episode, Rows, as_info, select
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
        self._latest = self._blank_leaves(self.count)  # What the step under way is read into.
        # The usual observation, one array that is as its space says, is stored without a call.
        first, *others = task.spec.leaves
        is_lone = first.path == () and not (others or obs.pixels)
        lone = self._latest[first.name]
        self._lone = lone, first.shape, lone.dtype if is_lone else None
        # If it is all that needs checking, a finite sum shows that it is sound.
        is_few = self._checked == [first] and lone.size <= FEW and lone.dtype.char in "fd"
        self._summed = lone.ravel().data if is_few else [math.nan]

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
        return self.play(lambda: actions, lambda _: None, 1)

    def play(
        self, choose: Callable[[], np.ndarray], see: Callable[[Rows], None], most_calls: int
    ) -> list[Rows]:
        # Any call of numpy takes a good part of a cheap environment's step. So this loop keeps to
        # lists and memory views, and the arrays are made after it.
        env_ids = np.delete(self._all, self.idle) if self.idle else self._all
        live, latest, steps, watch = env_ids.tolist(), self._latest, self._steps, self._watch
        lengths, decode, (lone, shape, dtype) = self._t.data, self._spec.action.decode, self._lone
        is_scalar, limit = self._spec.reward_size == 1, self._limit or math.inf
        returns: Any = self._returns.ravel().data if is_scalar else self._returns
        kept: dict[str, list[np.ndarray]] = defaultdict(list)
        rewards, times, endings = [], list[float](), dict[int, bool]()
        newest = Rows(self._all, latest, False, times)
        while len(times) < most_calls and not endings:
            latest["action"] = actions = choose()
            decoded = decode(actions)
            with watch:
                for env_id in live:
                    seen, reward, terminated, truncated, info = steps[env_id](decoded[env_id])
                    watch.beat()
                    is_plain = is_scalar and isinstance(reward, float) and math.isfinite(reward)
                    reward = float(reward) if is_plain else self._parts(env_id, reward)
                    if info := info if type(info) is dict else as_info(info):
                        self._note(env_id, info)
                    if type(seen) is np.ndarray and seen.dtype is dtype and seen.shape == shape:
                        lone[env_id] = seen
                    else:
                        self._read(latest, env_id, env_id, seen, info, 1)
                    rewards.append(reward)
                    returns[env_id] += reward
                    lengths[env_id] = length = lengths[env_id] + 1
                    if terminated or truncated or length >= limit:
                        endings[env_id] = bool(terminated)
            if self._outcomes.leaves:
                latest |= self._take_outcomes(self._all)
            if not math.isfinite(sum(self._summed)):
                self._check(env_ids, select(latest, env_ids) if self.idle else latest)
            for name, values in latest.items():
                kept[name].append(values.take(env_ids, 0) if self.idle else values.copy())
            times.append(time.time())
            see(newest)
        return [self._as_rows(env_ids, kept, rewards, times, endings)]

    def _as_rows(
        self,
        env_ids: np.ndarray,
        kept: dict[str, list[np.ndarray]],
        rewards: list[Any],
        times: list[float],
        endings: dict[int, bool],
    ) -> Rows:
        """Join the calls that `play` has made, and finish the episodes that the last has ended."""
        calls, live = len(times), env_ids.tolist()
        columns = {name: x[0] if calls == 1 else np.concatenate(x) for name, x in kept.items()}
        columns["reward"] = np.array(rewards).reshape(len(rewards), -1)
        columns["t"] = (
            self._t.take(env_ids) + np.arange(1 - calls, 1, dtype="int32")[:, None]
        ).ravel()
        columns["last"], columns["terminal"] = last, terminal = np.zeros((2, len(rewards)), bool)
        for env_id, terminated in endings.items():
            place = live.index(env_id) - len(live)
            last[place], terminal[place] = True, terminated
        if endings:
            self._finish(np.array([*endings]))
            self.idle = sorted([*self.idle, *endings])
        return Rows(np.array(live * calls), columns, False, times)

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
        """Check any kind of reward, and return it as a float or as an array of its components."""
        if type(reward) is int and abs(reward) < 1 << 63 and self._spec.reward_size == 1:
            return float(reward)
        try:
            parts = np.asarray(as_array(reward)).astype(float, casting="same_kind")
            parts = parts.reshape(self._spec.reward_size)
        except (TypeError, ValueError):
            wanted = f"{size} numbers" if (size := self._spec.reward_size) > 1 else "a number"
            raise self._fault(env_id, f"gave the reward {reward!r:.80}, not {wanted}", 1) from None
        if first_nonfinite(parts) >= 0:
            raise self._fault(env_id, NONFINITE_REWARD, 1)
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
