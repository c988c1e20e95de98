"""Hindsight experience replay (Andrychowicz et al., 2017), applied when sampling."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from rlrun.config.schema import Strategy
from rlrun.data.columns import Field
from rlrun.data.spec import ACHIEVED_GOAL, DESIRED_GOAL
from rlrun.envs.layers import layers
from rlrun.errors import InputError, RunError
from rlrun.replay.rings import Rings, Window

GOAL_FUNCTIONS = ("compute_reward", "compute_terminated")


class _NoInfo(dict[str, Any]):
    """Stands in for `info`, which the replay does not keep."""

    def _refuse(self, key: str, *_: Any) -> NoReturn:
        raise InputError(
            f"The environment's goal functions read info[{key!r}], which hindsight does not keep. "
            "Make that value part of achieved_goal, or turn hindsight off."
        )

    __getitem__ = get = __contains__ = _refuse  # type: ignore[assignment]


class GoalFunction:
    """An environment's `compute_reward` or `compute_terminated`, over a batch of goals.

    Some return one value, or nonsense, for a batch. The first batch is therefore computed both
    ways, and rows are passed one by one from then on unless the two agree.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._takes_batches: bool | None = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        infos = [_NoInfo()] * len(achieved)
        if self._takes_batches:
            return np.asarray(self._function(achieved, desired, infos))
        by_row = np.array([*map(self._function, achieved, desired, infos)])
        if self._takes_batches is None and len(achieved) > 1:
            self._takes_batches = False
            with suppress(Exception):
                at_once = np.asarray(self._function(achieved, desired, infos))
                if at_once.shape == by_row.shape and np.allclose(at_once, by_row):
                    self._takes_batches = True
                    return at_once
        return by_row


def owner_of(function: str, environment: Any) -> Any:
    """Return the outermost layer that has this goal function. Wrappers do not forward them."""
    every = (*layers(environment), getattr(environment, "unwrapped", None))
    return next((layer for layer in every if getattr(layer, function, None)), None)


def check_goals(fields: Mapping[str, Field]) -> None:
    achieved, desired = fields.get(ACHIEVED_GOAL), fields.get(DESIRED_GOAL)
    if achieved is None or desired is None or achieved.shape != desired.shape:
        raise InputError(
            "Hindsight needs a Dict observation whose achieved_goal and desired_goal are arrays "
            "of one shape. Turn hindsight off."
        )


class Hindsight:
    def __init__(self, strategy: Strategy, goals: int, environment: Any) -> None:
        self._strategy, self._goals = strategy, goals
        rewarding, ending = (owner_of(name, environment) for name in GOAL_FUNCTIONS)
        if rewarding is None:
            raise InputError("Hindsight needs an environment that has compute_reward.")
        self.reward = GoalFunction(rewarding.compute_reward)
        self.terminated = None if ending is None else GoalFunction(ending.compute_terminated)

    def check_rewards(self, rings: Rings, rows: Window) -> None:
        """Raise if `compute_reward` does not give the rewards that these rows were given.

        A wrapper's bonus for a success, say, shows only once the policy succeeds.
        """
        ring, index = rows.indices()
        is_step = rings.take("t", rings.slots(ring, index)) > 0
        now, before = (rings.slots(ring[is_step], index[is_step] - back) for back in (0, 1))
        achieved, given = rings.take(ACHIEVED_GOAL, now), rings.take("reward", now)
        desired, wrong = rings.take(DESIRED_GOAL, now), np.arange(len(now))
        candidates = [desired, rings.take(DESIRED_GOAL, before)]  # A success may bring a new goal.
        if desired.dtype.kind == "f":  # Rounding may tip a step that lies right at the threshold.
            candidates += [achieved + (desired - achieved) * near for near in (0.999, 1.001)]
        for goals in candidates:
            if not len(wrong):
                return
            found = self.reward(achieved[wrong], goals[wrong]).reshape(given[wrong].shape)
            is_close = np.isclose(found, given[wrong], 1e-3, 1e-4)
            wrong = wrong[~is_close.reshape(len(wrong), -1).all(axis=1)]
        for row in wrong[:1]:
            found = self.reward(achieved[[row]], desired[[row]]).squeeze()
            raise RunError(
                f"A step gave the reward {given[row].squeeze()}, and compute_reward gives {found} "
                "for its goals, so hindsight would relabel wrongly. Give each wrapper that changes "
                "the reward or the goals a compute_reward of its own."
            )

    def choose(
        self,
        rings: Rings,
        window: Window,
        ring: np.ndarray,
        index: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Choose the steps that get another goal, and return them with those goals."""
        # Of each real goal, `goals` drawn ones and, when mixed, the next state: one share each.
        share = rng.integers(1 + self._goals + (self._strategy == "mixed"), size=len(index))
        chosen = np.flatnonzero(share)
        ring, index = ring[chosen], index[chosen]
        source = index
        if self._strategy != "next":
            source = end = rings.episode_ends(ring, index, window.heads)
        if self._strategy == "future":
            source = rng.integers(index, end + 1)
        if self._strategy in ("episode", "mixed"):
            start = index - rings.take("t", rings.slots(ring, index))
            anywhere = rng.integers(np.maximum(start, window.tails[ring]), end + 1)
            source = np.where(share[chosen] > self._goals, index, anywhere)
        return chosen, rings.take(ACHIEVED_GOAL, rings.slots(ring, source))

    def outcomes(
        self, rings: Rings, slots: np.ndarray, goals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Recompute the rewards and terminations [count, n] of these steps for other goals."""
        rows = slots.ravel()
        achieved, desired = rings.take(ACHIEVED_GOAL, rows), goals.repeat(slots.shape[1], axis=0)
        reward, terminal = self.reward(achieved, desired), rings.take("terminal", rows)
        if self.terminated:
            # An ending that the real goal does not explain, such as a fall, stands under any goal.
            if len(ended := np.flatnonzero(terminal)):
                real = rings.take(DESIRED_GOAL, rows[ended])
                terminal[ended] = ~self.terminated(achieved[ended], real).astype(bool).ravel()
            terminal |= self.terminated(achieved, desired).astype(bool).ravel()
        shape = (*slots.shape, *rings.fields["reward"].shape)
        return reward.reshape(shape), terminal.reshape(slots.shape)
