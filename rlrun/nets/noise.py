"""Randomness as an argument, which keeps updates pure and every draw tied to the run's seed."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

_BELOW_ONE = 1 - 2**-24


class Noise(Protocol):
    def normal(self, shape: Sequence[int]) -> Tensor:
        """Standard normal values."""

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """Values in [0, 1)."""


class LiveNoise:
    """Draws when asked, and counts what it drew."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self.drawn = rng, 0

    def normal(self, shape: Sequence[int]) -> Tensor:
        return self._counted(self._rng.standard_normal(tuple(shape), np.float32))

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return self._counted(self._rng.random(tuple(shape), np.float32))

    def _counted(self, values: np.ndarray) -> Tensor:
        self.drawn += values.size
        return torch.from_numpy(values)


class DrawnNoise:
    """Hands out successive slices of normal values that were drawn before the update."""

    def __init__(self, values: Tensor) -> None:
        self._values, self._used = values, 0

    def normal(self, shape: Sequence[int]) -> Tensor:
        start, self._used = self._used, self._used + math.prod(shape)
        return self._values[start : self._used].view(tuple(shape))

    def uniform(self, shape: Sequence[int]) -> Tensor:
        cumulative = 0.5 + 0.5 * torch.erf(self.normal(shape) / math.sqrt(2))
        return cumulative.clamp(0, _BELOW_ONE)
