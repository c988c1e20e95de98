"""Everything that is derived from rows, in one order, so that any features compose:

select (uniform or prioritized) → extend to sequences → window → relabel goals → fold n steps
→ stack frames → decode
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlrun.data.spec import DESIRED_GOAL, Arrays
from rlrun.replay.hindsight import Hindsight
from rlrun.replay.rings import Rings, Window

_ONE = np.array(1)  # numpy takes it sooner than it converts a 1.


class Steps(NamedTuple):
    observation: Arrays  # Each [count, depth, ...], oldest first.
    next_observation: Arrays
    reward: np.ndarray
    discount: np.ndarray
    terminal: np.ndarray
    slots: np.ndarray  # Of the rows that hold each step's action,
    end_slots: np.ndarray  # and its next observation.
    outcomes: Arrays
    summed: np.ndarray  # How many steps each reward covers.


@dataclass(frozen=True)
class Sampler:
    """Draws steps from rings. A step is named by its ring and by the row that it led to."""

    rings: Rings
    depths: Mapping[str, int]
    gamma: float = 1.0
    n_step: int = 1
    hindsight: Hindsight | None = None
    outcomes: tuple[str, ...] = ()  # Further columns that are summed as rewards are.

    def steps_in(self, rows: Window) -> Window:
        """Narrow `rows` to those whose whole step and frame stack lie within it."""
        depth = max(self.depths.values())
        margin = np.where(rows.tails > 0, depth, 1) if depth > 1 else _ONE
        return Window(np.minimum(rows.tails + margin, rows.heads), rows.heads.copy())

    def counts(self, steps: Window) -> np.ndarray:
        """Count the steps that each ring holds."""
        slots = self.rings.slots(np.arange(self.rings.count), np.array(steps) - 1)
        before, through = self.rings.take("serial", slots)
        return np.asarray(through - before)

    def count(self, steps: Window) -> int:
        """Count the steps that all rings hold."""
        if self.rings.count > 1:
            return int(self.counts(steps).sum())
        before, through = ((each.item() - 1) % self.rings.size for each in steps)
        return int(self.rings.take("serial", through) - self.rings.take("serial", before))

    def nth(self, steps: Window, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find steps by position, from the oldest of the first ring to the newest of the last."""
        ends = self.counts(steps).cumsum()
        ring = ends.searchsorted(positions, side="right")
        low, high = steps.tails[ring], steps.heads[ring] - 1
        newest = self.rings.take("serial", self.rings.slots(ring, high))
        serial = newest - (ends[ring] - 1 - positions)
        while (low < high).any():
            middle = (low + high) // 2
            reached = self.rings.take("serial", self.rings.slots(ring, middle)) >= serial
            low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
        return ring, low

    def uniform(
        self, steps: Window, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw steps uniformly, with replacement. The window must hold at least one."""
        ends = np.add.accumulate(steps.heads - steps.tails)
        offsets, total, draws = steps.heads - ends, float(ends[-1]), count + count // 8 + 8
        while True:
            index = (rng.random(draws) * total).astype("int64")
            is_lone = len(ends) == 1
            ring = np.zeros(draws, "int64") if is_lone else ends.searchsorted(index, side="right")
            index += offsets[0] if is_lone else offsets.take(ring)
            kept = self.rings.take("t", self.rings.slots(ring, index)).nonzero()[0][:count]
            if len(kept) == count:
                return ring.take(kept), index.take(kept)
            draws *= 2  # Too many of them opened episodes.

    def sequences(
        self, steps: Window, ring: np.ndarray, index: np.ndarray, burn_in: int, length: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Extend steps to sequences that begin with them, after `burn_in` earlier steps.

        Return the indices [count, burn_in + length], and flags for the steps that do not continue
        the one before. A sequence runs on into the next episode, and from a ring's newest step
        round to its oldest. So none needs padding, and each step is in equally many.
        """
        tails, held = steps.tails[ring], (steps.heads - steps.tails)[ring]

        def neighbours(index: np.ndarray, direction: int) -> np.ndarray:
            is_moving = np.ones(len(index), bool)
            while is_moving.any():  # Past the rows that open episodes, which are no steps.
                index = tails + (index + direction * is_moving - tails) % held
                is_moving = self.rings.take("t", self.rings.slots(ring, index)) == 0
            return index

        columns = deque([index])
        for _ in range(burn_in):
            columns.appendleft(neighbours(columns[0], -1))
        for _ in range(length - 1):
            columns.append(neighbours(columns[-1], 1))
        indices = np.stack(columns, axis=1)
        return indices, np.diff(indices, prepend=indices[:, :1]) != 1

    def gather(
        self,
        rows: Window,
        ring: np.ndarray,
        index: np.ndarray,
        rng: np.random.Generator | None = None,
        most_summed: np.ndarray | None = None,
    ) -> Steps:
        """Gather these steps in full. Nothing outside `rows` has any effect on them.

        `most_summed` limits each one's n steps, as the end of its sequence does.
        """
        rings, slots = self.rings, self.rings.slots(ring, index)
        span = slots[:, None]
        if self.n_step > 1:
            ahead = np.arange(self.n_step)
            reach = index[:, None] + ahead
            span = rings.slots(ring[:, None], np.minimum(reach, rows.heads[ring, None] - 1))
        rewards, terminals = rings.take("reward", span), rings.take("terminal", span)

        relabelled: np.ndarray | None = None
        if self.hindsight and rng:
            relabelled, goals = self.hindsight.choose(rings, rows, ring, index, rng)
            if len(relabelled):
                redone = self.hindsight.outcomes(rings, span[relabelled], goals)
                rewards[relabelled], terminals[relabelled] = redone

        reward, terminal, discount = rewards[:, 0], terminals[:, 0], self.gamma
        end, end_slots = index, slots
        outcomes, length = {name: rings.take(name, slots) for name in self.outcomes}, _ONE
        if self.n_step > 1:
            t = rings.take("t", span)
            counted = t == t[:, :1] + ahead  # Neither in the next episode nor past the head.
            counted[:, 1:] &= ~np.logical_or.accumulate(terminals[:, :-1], axis=1)
            if most_summed is not None:
                counted &= ahead < most_summed[:, None]
            weights = counted * self.gamma**ahead
            reward = _weighted_sum(weights, rewards)
            outcomes = {name: _weighted_sum(weights, rings.take(name, span)) for name in outcomes}
            terminal, length = (terminals & counted).any(axis=1), counted.sum(axis=1)
            end, discount = index + length - 1, self.gamma**length
            end_slots = rings.slots(ring, end)

        observation, next_observation = (
            self.observe(ring, index - _ONE),
            self._stacks(ring, end, end_slots),
        )
        if relabelled is not None and DESIRED_GOAL in observation:
            for stacks in (observation, next_observation):
                stacks[DESIRED_GOAL][relabelled] = goals[:, None]
        discounts = np.asarray(discount, "float32") * ~terminal
        return Steps(
            observation,
            next_observation,
            reward,
            discounts,
            terminal,
            slots,
            end_slots,
            outcomes,
            length,
        )

    def observe(self, ring: np.ndarray, index: np.ndarray) -> Arrays:
        """Return what a policy saw at these rows.

        An episode's first row fills a stack that is short.
        """
        return self._stacks(ring, index, self.rings.slots(ring, index))

    def _stacks(self, ring: np.ndarray, index: np.ndarray, slots: np.ndarray) -> Arrays:
        slots = slots[:, None]
        if (deepest := max(self.depths.values())) == 1:
            return {name: self.rings.take(name, slots) for name in self.depths}
        back = np.minimum(np.arange(deepest)[::-1], self.rings.take("t", slots))
        slots = self.rings.slots(ring[:, None], index[:, None] - back)
        return {
            name: self.rings.take(name, slots[:, -depth:]) for name, depth in self.depths.items()
        }


def _weighted_sum(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.einsum("bn,bn...->b...", weights, values).astype(values.dtype)


def steps_left(count: int, length: int) -> np.ndarray:
    """Count the steps from each step to the end of its sequence, for `count` sequences."""
    return np.tile(np.arange(length, 0, -1), count)
