"""Putting a run's rewards on the scale that networks and the entropy's weight suit."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.data.discounting import discounted_sums
from rlrun.data.spec import Arrays
from rlrun.nets.normalizer import Normalizer
from rlrun.replay.rings import Rings, Window

_REWARD_LIMIT = 10.0  # Of a scaled reward, on-policy.
_VALUE_LIMIT = 5.0  # Off-policy, no return that was seen is larger once it is scaled.


def reward_scale(feed_state: Arrays) -> float:
    """Return the factor by which rewards were multiplied, given a feed's saved state."""
    return float(feed_state.get("returns.scale", 1.0) / feed_state.get("scale/unit", 1.0))


class _RunningReturns(nn.Module):
    """Holds each environment's discounted return so far, and the statistics of all such returns."""

    running: Tensor

    def __init__(self, envs: int, gamma: float) -> None:
        super().__init__()
        self._gamma, self.returns = gamma, Normalizer(())
        self.register_buffer("running", torch.zeros(envs, dtype=torch.float64))


class RolloutScale(_RunningReturns):
    """Divides rewards by the std of the discounted return, and clips them."""

    def forward(
        self, rewards: np.ndarray, first: np.ndarray, acted: np.ndarray | None = None
    ) -> np.ndarray:
        """Scale the rewards. All have the shape [rings, steps], with padding where none `acted`."""
        returns, kept = rewards.T.astype("float64", order="C"), self._gamma * ~first.T
        if acted is not None:
            returns, kept = returns * acted.T, np.where(acted.T, kept, 1)
        running = self.running.numpy()
        returns[0] += kept[0] * running
        returns = discounted_sums(returns, kept)
        running[:] = returns[-1]
        self.returns.update(returns if acted is None else returns[acted.T])
        return np.asarray(rewards * float(self.returns.scale)).clip(-_REWARD_LIMIT, _REWARD_LIMIT)


class ReplayScale(_RunningReturns):
    """The unit of reward: the std of the discounted return, or a fifth of the largest if more.

    After SimbaV2 (Lee et al., 2025).
    """

    largest: Tensor
    unit: Tensor

    def __init__(
        self, rings: Rings, gamma: float, weights: np.ndarray, column: str = "reward"
    ) -> None:
        super().__init__(rings.count, gamma)
        self._rings, self._weights, self._column = rings, weights, column
        self.register_buffer("largest", torch.zeros((), dtype=torch.float64))
        self.register_buffer("unit", torch.ones((), dtype=torch.float64))

    def observe(self, rows: Window) -> None:
        """Take in the rows that follow those it has seen."""
        self._update(self._rings, rows, self.running.numpy())

    def observe_all(self, other: Rings) -> None:
        running = np.zeros(other.count)
        for rows in other.in_pieces():
            self._update(other, rows, running)

    def _update(self, rings: Rings, rows: Window, running: np.ndarray) -> None:
        if not len(slots := rings.slots(*rows.indices())):
            return
        parts = rings.take(self._column, slots).reshape(
            len(slots), math.prod(rings.fields[self._column].shape)
        )
        rewards = (parts * self._weights).sum(-1, "float64")
        returns = sums_so_far(rings, rows, rewards, self._gamma, running)[
            rings.take("t", slots) > 0
        ]
        self.returns.update(returns)
        self.largest.clamp_(min=np.abs(returns).max(initial=0))
        if largest := float(self.largest):
            self.unit.fill_(max(float(self.returns.variance) ** 0.5, largest / _VALUE_LIMIT))


def sums_so_far(
    rings: Rings, rows: Window, values: np.ndarray, decay: float, running: np.ndarray
) -> np.ndarray:
    """Return, for each of the rows, the discounted sum of its episode's `values` up to it.

    `running` holds each ring's sum before these rows, and is brought up to date.
    """
    ring, index = rows.indices()
    is_step = rings.take("t", rings.slots(ring, index)) > 0
    values, kept = values * is_step, decay * is_step
    first, last = index == rows.tails[ring], index == rows.heads[ring] - 1
    values[first] += kept[first] * running[ring[first]]
    sums = discounted_sums(values, kept * ~first)
    running[ring[last]] = sums[last]
    return sums
