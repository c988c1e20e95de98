"""Randomness as an argument, which keeps updates pure and every draw tied to the run's seed."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

Request = tuple[str, tuple[int, ...]]  # A distribution and a shape.

_DRAW: dict[str, Any] = {
    "normal": np.random.Generator.standard_normal,
    "uniform": np.random.Generator.random,
}


class Noise(Protocol):
    """A source of noise. An update that always asks it for the same shapes can be compiled."""

    def normal(self, shape: Sequence[int]) -> Tensor:
        """Return standard normal values."""

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """Return uniform values in [0, 1)."""


class RehearsalNoise:
    """Notes what it is asked for, so that the real noise can be drawn ahead of the real call."""

    def __init__(self) -> None:
        self.requests: list[Request] = []

    def normal(self, shape: Sequence[int]) -> Tensor:
        self.requests.append(("normal", tuple(shape)))
        return torch.zeros(tuple(shape))

    def uniform(self, shape: Sequence[int]) -> Tensor:
        self.requests.append(("uniform", tuple(shape)))
        return torch.full(tuple(shape), 0.5)

    @property
    def drawers(self) -> list[Any]:
        """For each request, the method of numpy's generator that meets it."""
        return [_DRAW[kind] for kind, _ in self.requests]

    def draw(self, rng: np.random.Generator, *batch: int) -> list[Tensor]:
        """Draw a tensor [*batch, *shape] for each request."""
        return [
            torch.from_numpy(_DRAW[kind](rng, (*batch, *shape), "float32"))
            for kind, shape in self.requests
        ]


class DrawnNoise:
    """Hands out tensors that were drawn ahead, in the order of the rehearsal."""

    def __init__(self, values: Iterable[Tensor]) -> None:
        self._values = iter(values)

    def normal(self, shape: Sequence[int]) -> Tensor:
        return next(self._values)

    uniform = normal


class LiveNoise:
    """Meets any request. It uses what was `drawn` ahead for a rehearsal's, where that fits."""

    def __init__(
        self,
        rng: np.random.Generator,
        device: torch.device | str = "cpu",
        drawn: Iterable[tuple[Request, Tensor]] = (),
    ) -> None:
        self._rng, self._device, self._drawn = rng, device, iter(drawn)

    def normal(self, shape: Sequence[int]) -> Tensor:
        return self._take("normal", tuple(shape))

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return self._take("uniform", tuple(shape))

    def _take(self, kind: str, shape: tuple[int, ...]) -> Tensor:
        request, values = next(self._drawn, (None, None))
        if values is not None and request == (kind, shape):
            return values
        return torch.from_numpy(_DRAW[kind](self._rng, shape, "float32")).to(self._device)
