"""Exploration noise that is correlated in time, and yet has no state.

Each value comes from several octaves of random numbers, of which the first changes at every step,
the next at every second step, and so on. Equal power in each octave makes noise pink.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlrun.seeds import Stream, derive

_SLOW_OCTAVES = 6
# The slow octaves' share of the power. A policy learns dense tasks more slowly with much more.
_WARMUP_SHARE, _POLICY_SHARE = _SLOW_OCTAVES / (_SLOW_OCTAVES + 1), 1 / 3
_MOST_STEPS_AHEAD, _MOST_VALUES_AHEAD = 512, 1 << 18


class PinkNoise:
    """One actor's noise. At a single step it is distributed just as white noise is.

    The n-th request of a step continues the n-th request of the step before.
    """

    def __init__(self, seed: int, actor: int, for_warmup: bool = False) -> None:
        self._seed = derive(seed, Stream.EXPLORATION, actor, for_warmup)
        slow = _WARMUP_SHARE if for_warmup else _POLICY_SHARE
        self._shares = [1 - slow] + [slow / _SLOW_OCTAVES] * _SLOW_OCTAVES
        self._ahead: dict[tuple[int, str, tuple[int, ...]], tuple[int, np.ndarray]] = {}
        self.move_to(0)

    def move_to(self, step: int) -> None:
        self._step, self._requests = step, 0

    def normal(self, shape: Sequence[int]) -> Tensor:
        return torch.from_numpy(self.take("normal", tuple(shape)).copy())

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return torch.from_numpy(self.take("uniform", tuple(shape)).copy())

    def take(self, kind: str, shape: tuple[int, ...]) -> np.ndarray:
        """Return this step's next values, which the caller must not change."""
        self._requests += 1
        first, values = self._ahead.get(key := (self._requests, kind, shape), (0, np.zeros(0)))
        if not first <= self._step < first + len(values):
            first, size = self._step, math.prod(shape)
            count = max(1, min(_MOST_STEPS_AHEAD, _MOST_VALUES_AHEAD // max(size, 1)))
            steps, rows = first + np.arange(count), shape[0] if shape else 1
            flat = self._summed(steps, size) if kind == "normal" else self._held(steps, rows, size)
            self._ahead[key] = first, (values := flat.reshape(count, *shape))
        return values[self._step - first, ...]

    def _summed(self, steps: np.ndarray, size: int) -> np.ndarray:
        """Return normal values, as the sum of the octaves (the Voss-McCartney algorithm)."""
        total = np.zeros((len(steps), size), "float32")
        for octave, share in enumerate(self._shares):
            drawn, places = self._octave(self._requests, octave, steps, size)
            normal = torch.special.ndtri(torch.from_numpy(drawn).clamp(min=2**-54))
            total += (normal * math.sqrt(share)).float().numpy()[places]
        return total

    def _held(self, steps: np.ndarray, rows: int, size: int) -> np.ndarray:
        """Return uniform values. Each row follows one octave at a time, and so holds its values.

        Every request holds for the same stretches, so that an ε-greedy policy repeats its random
        action for as long as it explores.
        """
        values = np.zeros((len(steps), size), "float32")
        for octave, share in enumerate(self._shares):
            drawn, places = self._octave(self._requests, octave, steps, size)
            chances, _ = self._octave(0, octave, steps, rows)
            # Slower octaves overwrite faster ones. These chances leave each its share of the steps.
            is_held = chances < share / sum(self._shares[: octave + 1])
            is_held = is_held.repeat(size // max(rows, 1), axis=1)
            np.copyto(values, (np.floor(drawn * 2**24) / 2**24)[places], where=is_held[places])
        return values

    def _octave(
        self, request: int, octave: int, steps: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the uniform values [count, size] that span these steps, and each step's place."""
        places = steps >> octave
        bits = np.random.PCG64([self._seed, request, octave]).advance(int(places[0]) * size)
        places -= places[0]
        return np.random.Generator(bits).random((places[-1] + 1, size)), places
