"""The one interface through which workers play simulators: arrays in, checked columns out."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv

from rlrun.data.agents import for_each_agent, with_success
from rlrun.data.spec import COST, MASK, MASK_KEYS, Arrays
from rlrun.envs import simulators
from rlrun.envs.info import Outcomes, Reductions
from rlrun.envs.layers import LastingState, call_method, mask_method, reset
from rlrun.envs.task import Task
from rlrun.errors import RunError
from rlrun.seeds import seed_globals
from rlrun.system.heartbeat import Heartbeat

Episode = dict[str, float]
NONFINITE_REWARD = "gave NaN or infinity in its reward"


class Rows(NamedTuple):
    """The next row of some environments: an observation, with the action and reward before it.

    From `play`, it may hold the rows of several calls, one call after another.
    """

    env_ids: np.ndarray  # In rising order, for each call.
    columns: Arrays  # Each leaf, "action", "reward", "t", "last" and "terminal", as [envs, ...].
    opens: bool  # These rows begin episodes. Otherwise each is the outcome of a step.
    times: list[float]  # Of each call.

    def select(self, wanted: np.ndarray, first: int) -> "Rows":
        """Return the rows that `wanted` flags, with their environments numbered from `first`."""
        columns = {name: values[wanted] for name, values in self.columns.items()}
        return self._replace(env_ids=first + self.env_ids[wanted], columns=columns)


def as_info(info: Any) -> Mapping[Any, Any]:
    """Return `info` as a dict. A vector's list of dicts becomes a dict of arrays."""
    if isinstance(info, Mapping):
        return info
    joined: dict[str, Any] = {}
    if isinstance(info, list | tuple) and all(isinstance(each, dict) for each in info):
        vector = VectorEnv[Any, Any, Any]()
        vector.num_envs = len(info)
        for env_id, each in enumerate(info):
            joined = vector._add_info(joined, _with_floats(each), env_id)
    return joined


def _with_floats(info: dict[str, Any]) -> dict[str, Any]:
    """Make floats of its numbers, since gymnasium gives an array the type of its first value."""
    found = dict(info)
    for key, value in info.items():
        if isinstance(value, dict) and key != "final_obs":
            found[key] = _with_floats(value)
        elif isinstance(value, int | np.bool_ | np.integer | np.floating) and key != "final_obs":
            found[key] = float(value)
    return found


def select(columns: Arrays, env_ids: np.ndarray) -> Arrays:
    return {name: values.take(env_ids, axis=0) for name, values in columns.items()}


def join(pieces: Sequence[Rows]) -> tuple[np.ndarray, Arrays]:
    """Join rows by environment and then in time. Return each row's environment, and the columns."""
    env_ids = np.concatenate([rows.env_ids for rows in pieces])
    order = env_ids.argsort(kind="stable")
    columns = {
        name: np.concatenate([rows.columns[name] for rows in pieces]).take(order, axis=0)
        for name in pieces[0].columns
    }
    counts = [len(rows.env_ids) // len(rows.times) for rows in pieces for _ in rows.times]
    times = np.array([moment for rows in pieces for moment in rows.times]).repeat(counts)
    return env_ids[order], columns | {"time": times[order]}


class EnvBatch(ABC):
    """`count` environments of a task. Each is `idle` until `reset` gives it a seed."""

    # One simulator holds all the environments. It is seeded as a whole, and resets each itself.
    is_vector: bool
    saves_whole = False  # It has `save` and `load`, so that no episode need be played again.

    def __init__(
        self, task: Task, members: list[Any], count: int, heartbeat: Heartbeat | None
    ) -> None:
        self.members, self.simulator = members, members[0]
        self.lasting = [LastingState(member) for member in members]
        self.count, self.idle = count, list(range(count))
        self.finished: list[tuple[int, Episode]] = []  # By environment, for the caller to take.
        self._config, self._spec = config, spec = task.config, task.spec
        self._watch, self._fresh = heartbeat or Heartbeat.unwatched(), set(range(len(members)))
        self._limit, self._all = config.max_episode_steps, np.arange(count)
        self._t, self._started = np.zeros(count, "int32"), np.zeros(count)
        self._returns = np.zeros((count, spec.reward_size))
        self._weights = np.array(config.reward_weights or [1.0] * spec.reward_size)
        self._reductions = Reductions(for_each_agent(config.log.info, spec.agents), count)
        self._outcomes, self._costs = Outcomes(spec.outcomes, count), np.zeros(count)
        self._mask_methods = [spec.mask and not spec.mask.path and mask_method(x) for x in members]
        self._checked = [
            leaf for leaf in spec.leaves + spec.outcomes if leaf.is_float or leaf.counts
        ]
        self._never = np.zeros(count, bool)  # Shared by all rows that end no episode.
        self._opening = {
            "action": np.tile(spec.action.blank, (count, 1)),
            "reward": np.zeros((count, spec.reward_size)),
            "t": np.zeros(count, "int32"),
            "last": self._never,
            "terminal": self._never,
            **self._outcomes.take(self._all),
        }

    @abstractmethod
    def reset(self, seeds: dict[int, int]) -> Rows:
        """Begin an episode in each of these environments.

        A vector resets all, with the first seed.
        """

    @abstractmethod
    def step(self, actions: np.ndarray) -> list[Rows]:
        """Give each environment that is not idle its action, which is in an algorithm's terms.

        In a vector, an environment may spend the call on a reset and ignore its action.
        """

    def play(
        self, choose: Callable[[], np.ndarray], see: Callable[[Rows], None], most_calls: int
    ) -> list[Rows]:
        """Step at least once with the actions that `choose` gives, and let it `see` each result.

        It stops after any step that leaves an environment idle.
        """
        for rows in (pieces := self.step(choose())):
            see(rows)
        return pieces

    @abstractmethod
    def _numbers(self, env_id: int) -> Episode:
        """Return the last value in this episode of each number in `info`."""

    def close(self) -> None:
        for member in self.members:
            simulators.close(member)
            self._watch.beat()

    def call(self, member: int, name: str, args: Any, kwargs: Any) -> None:
        with self._watch:
            call_method(self.members[member], name, args, kwargs)

    def abandon(self) -> None:
        """Leave every environment idle, wherever its episode is."""
        self.idle, self.finished = list(range(self.count)), []

    def summary(self, env_id: int) -> Episode:
        return self.summaries(np.array([env_id]))[0]

    def summaries(self, env_ids: np.ndarray) -> list[Episode]:
        """Return each episode's return, length and duration so far, and the numbers in `info`."""
        returns = (self._returns.take(env_ids, axis=0) * self._weights).sum(axis=1)
        columns = (env_ids, returns, self._t.take(env_ids), self._started.take(env_ids))
        episodes, now, has_cost = [], time.time(), self._spec.has_cost
        for env_id, earned, length, started in zip(*(x.tolist() for x in columns), strict=True):
            episode = self._reductions.over(self._numbers(env_id), env_id)
            if "is_success" in episode:
                episode["success"] = episode.pop("is_success")
            if agents := self._spec.agents:
                episode = with_success(episode, agents)
            if has_cost:
                episode[COST] = float(self._costs[env_id])
            episodes.append(
                episode | {"return": earned, "length": length, "duration": now - started}
            )
        return episodes

    def play_at_random(self, seed: int) -> Iterator[Rows]:
        """Yield the rows of episode after episode under random actions, without end."""
        rng, seeds = np.random.default_rng(seed), itertools.count(seed)
        pieces = [self.reset(dict(zip(range(self.count), seeds, strict=False)))]
        while True:
            yield from pieces
            if self.idle:
                pieces.append(self.reset(dict(zip(self.idle, seeds, strict=False))))
                yield pieces[-1]
            pieces = self.step(self.random_actions(rng, *pieces))

    def random_actions(self, rng: np.random.Generator, *latest: Rows) -> np.ndarray:
        """Draw an action for each environment, among those that its row in `latest` allows."""
        mask = np.ones((self.count, leaf.size), bool) if (leaf := self._spec.mask) else None
        if mask is not None:
            for rows in latest:
                mask[rows.env_ids] = rows.columns[MASK]
        return self._spec.action.sample(rng, self.count, mask)

    def _reset_member(self, member: int, seed: int) -> tuple[Any, Any]:
        seed_globals(seed, may_start_cuda=member in self._fresh)
        with self._watch.starting() if member in self._fresh else self._watch:
            observation, info = reset(self.members[member], seed, self._config.reset_options)
        self._fresh.discard(member)
        return observation, as_info(info)

    def _beside(self, member: int, info: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """Return `info`, with the action mask in it if only a method gives one."""
        if (method := self._mask_methods[member]) and not any(key in info for key in MASK_KEYS):
            return {**info, MASK: method()}
        return info

    def _opened(self, env_ids: np.ndarray, leaves: Arrays) -> Rows:
        self._t[env_ids] = self._returns[env_ids] = 0
        if self._outcomes.leaves:
            self._costs[env_ids] = 0
        self._started[env_ids] = now = time.time()
        self._reductions.clear(env_ids)
        columns = leaves | {name: values[: len(env_ids)] for name, values in self._opening.items()}
        self._check(env_ids, columns)
        return Rows(env_ids, columns, True, [now])

    def _take_outcomes(self, env_ids: np.ndarray) -> Arrays:
        outcomes = self._outcomes.take(env_ids)
        if self._spec.has_cost:
            self._costs[env_ids] += outcomes[COST]
        return outcomes

    def _finish(self, env_ids: np.ndarray) -> None:
        self.finished += zip(env_ids.tolist(), self.summaries(env_ids), strict=True)

    def _check(self, env_ids: np.ndarray, columns: Arrays) -> None:
        for leaf in self._checked:
            if misfit := leaf.first_misfit(columns[leaf.name]):
                raise self._fault(env_ids[misfit[0]], misfit[1])

    def _fault(self, env_id: int, what: str, ahead: int = 0) -> RunError:
        which = f"Environment {env_id}" if self.count > 1 else "The environment"
        joint = " " if what.startswith("gave") else "'s "
        return RunError(f"{which}{joint}{what}, at step {self._t[env_id] + ahead} of an episode.")
