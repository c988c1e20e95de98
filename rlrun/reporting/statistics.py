"""The statistics of Agarwal et al. (2021), for few runs on each of several tasks.

A method's `Scores` have one array of runs for each task. Every task counts equally, even if the
tasks have different numbers of runs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Scores = Sequence[np.ndarray]  # Each is [runs], or [resamples, runs].
_RESAMPLES = 2000


class Estimate(NamedTuple):
    """A statistic, with its 95% percentile interval from the stratified bootstrap."""

    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate(statistic: Callable[..., np.ndarray], *methods: Scores) -> Estimate:
    """Resample the runs within each task, and each method apart from the others."""
    centre, rng = statistic(*methods), np.random.default_rng(0)
    if all(len(runs) == 1 for scores in methods for runs in scores):
        return Estimate(centre, centre, centre)
    drawn = [[rng.choice(runs, (_RESAMPLES, len(runs))) for runs in scores] for scores in methods]
    low, high = np.percentile(statistic(*drawn), [2.5, 97.5], axis=0)
    return Estimate(centre, low, high)


def interquartile_mean(scores: Scores) -> np.ndarray:
    """Average all runs but the lowest and the highest quarter, each rounded down to whole runs."""
    values = np.concatenate(scores, axis=-1)
    count, sizes = values.shape[-1], [runs.shape[-1] for runs in scores]
    if len(set(sizes)) == 1:
        return np.asarray(np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1))
    order = values.argsort()
    weights = np.repeat(count / len(sizes) / np.array(sizes), sizes)[order]
    ends = weights.cumsum(axis=-1)
    kept = np.minimum(ends, count - count // 4) - np.maximum(ends - weights, count // 4)
    return np.asarray(np.average(np.take_along_axis(values, order, -1), -1, kept.clip(min=0)))


def performance_profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """Return the share of runs that score above each threshold."""
    shares = sum((runs[..., None] > thresholds).mean(axis=-2) for runs in scores)
    return np.asarray(shares / len(scores))


def probability_of_improvement(first: Scores, second: Scores) -> np.ndarray:
    """Return the chance that a run of `first` beats one of `second`. A tie counts as half."""
    pairs = ((a[..., :, None], b[..., None, :]) for a, b in zip(first, second, strict=True))
    wins = sum((a > b).mean(axis=(-2, -1)) + (a == b).mean(axis=(-2, -1)) / 2 for a, b in pairs)
    return np.asarray(wins / len(first))
