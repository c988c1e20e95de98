"""The statistics of Agarwal et al., beside rliable's from tests/stress/against_rliable.py."""

import numpy as np
import pytest

from rlrun.reporting.statistics import (
    estimate,
    interquartile_mean,
    performance_profile,
    probability_of_improvement,
)

# As [runs, tasks], with ties, and with a count of runs that four does not divide.
FIRST, SECOND = (
    np.random.default_rng(seed).normal(mean, 0.3, (7, 5)).round(1) + np.arange(5) / 8
    for seed, mean in ((0, 0.5), (1, 0.3))
)
THRESHOLDS = np.array([0.3, 0.6, 0.9])
RLIABLES = {
    "mean": [0.701316, 0.615789, 0.805263],
    "profile": [
        [0.885714, 0.571429, 0.314286],
        [0.8, 0.428571, 0.171429],
        [0.971429, 0.685714, 0.457143],
    ],
    "improvement": [0.661224, 0.52852, 0.783673],
}


def ours():
    first, second = [*FIRST.T], [*SECOND.T]
    return {
        "mean": estimate(interquartile_mean, first),
        "profile": estimate(lambda scores: performance_profile(scores, THRESHOLDS), first),
        "improvement": estimate(probability_of_improvement, first, second),
    }


@pytest.mark.parametrize("name", ["mean", "profile", "improvement"])
def test_the_statistics_are_rliables(name):
    centre, *interval = ours()[name]
    assert centre == pytest.approx(RLIABLES[name][0], abs=1e-6)
    # A profile moves in steps of one run in 35.
    error = 0.03 if name == "profile" else 0.01
    assert np.array(interval) == pytest.approx(np.array(RLIABLES[name][1:]), abs=error)


def test_the_interquartile_mean_ignores_outliers():
    centre, low, high = estimate(interquartile_mean, [np.array([-1000, 0, 1, 2, 3, 4, 5, 1000])])
    assert centre == 2.5 and low < centre < high


def test_a_task_with_more_runs_counts_no_more():
    few, other = np.array([0.0, 1, 2, 7]), np.array([3.0, 4, 5, 6])
    assert interquartile_mean([few, other.repeat(3)]) == pytest.approx(3.5)
    assert performance_profile([few, other.repeat(3)], np.array([2.0])) == [0.625]


def test_runs_are_resampled_within_their_task():
    assert [*estimate(interquartile_mean, [np.zeros(4), np.ones(4)])] == [0.5, 0.5, 0.5]
