"""Random numbers are a function of (seed, stream, index, round or episode), and have no state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class Stream(IntEnum):
    WEIGHTS = 0
    CONSTRUCTION = 1
    EPISODE = 2
    ACTOR = 3
    LEARNER = 4
    EVALUATION = 5
    PROBE = 6
    CALLBACK = 7
    SEARCH = 8


def derive(seed: int, stream: Stream, index: int = 0, counter: int = 0) -> int:
    """A 31-bit seed, which every simulator accepts."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream, index, counter))
    return int(sequence.generate_state(1)[0]) >> 1


def generator(seed: int, stream: Stream, index: int = 0, counter: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index, counter)))


def seed_globals(seed: int) -> None:
    """For environments that draw on a global generator instead of their own."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """And put back afterwards, for an environment in this process may be drawing on them."""
    python, numpy, torchs = random.getstate(), np.random.get_state(), torch.get_rng_state()
    seed_globals(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(torchs)
