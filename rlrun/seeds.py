"""Random numbers are a function of (seed, stream, index, round or episode), and have no state."""

import pickle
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
    SIMULATOR = 9
    OPPONENT = 10
    EXPLORATION = 11
    NOVELTY = 12


def derive(seed: int, stream: Stream, index: int = 0, counter: int = 0) -> int:
    """Derive a 31-bit seed, which every simulator accepts."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream, index, counter))
    return int(sequence.generate_state(1)[0]) >> 1


def generator(seed: int, stream: Stream, index: int = 0, counter: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index, counter)))


def seed_globals(seed: int, may_start_cuda: bool = True) -> None:
    """Seed the global generators, for code that draws on one of them instead of its own.

    Seeding CUDA's before CUDA has started is slow, so it is done only if that may happen next.
    """
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.version.cuda and (may_start_cuda or torch.cuda.is_initialized()):
        torch.cuda.manual_seed_all(seed)


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators, and restore them afterwards for environments that use them."""
    python, numpy, torchs = random.getstate(), np.random.get_state(), torch.get_rng_state()
    cudas = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    seed_globals(seed, may_start_cuda=False)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(torchs)
        torch.cuda.set_rng_state_all(cudas)


def global_generators() -> bytes:
    """Return the states of Python's and numpy's generators, to see if code draws on them."""
    return pickle.dumps((random.getstate(), np.random.get_state()))
