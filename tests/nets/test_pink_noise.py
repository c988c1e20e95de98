"""Pink noise has white noise's distribution at each step, and is the same wherever it begins."""

import numpy as np
import pytest

from rlrun.nets import pink_noise
from rlrun.nets.pink_noise import PinkNoise


def series(steps, *requests, seed=0, actor=0, for_warmup=True):
    noise, found = PinkNoise(seed, actor, for_warmup), [[] for _ in requests]
    for step in steps:
        noise.move_to(step)
        for own, (kind, shape) in zip(found, requests, strict=True):
            own.append(getattr(noise, kind)(shape).numpy())
    return [*map(np.array, found)]


@pytest.mark.parametrize(("kind", "mean", "std"), [("normal", 0, 1), ("uniform", 0.5, 12**-0.5)])
@pytest.mark.parametrize(("for_warmup", "share"), [(True, 1 / 7), (False, 1 / 18)])
def test_each_slow_octave_has_its_share_of_the_variance(kind, mean, std, for_warmup, share):
    (values,) = series(range(1024), (kind, (200, 2)), for_warmup=for_warmup)
    values = (values - mean) / std
    assert values.mean() == pytest.approx(0, abs=0.02)
    assert values.std() == pytest.approx(1, abs=0.02)
    assert (values[..., 0] * values[..., 1]).mean() == pytest.approx(0, abs=0.02)
    for lag in (1, 8, 64):
        # An octave of this period is unchanged over a share 1 - lag / period of such pairs.
        wanted = share * sum(max(0, 1 - lag / 2**octave) for octave in range(7))
        assert (values[lag:] * values[:-lag]).mean() == pytest.approx(wanted, abs=0.02)


def test_the_decision_to_explore_is_held_together_with_the_action():
    flags, scores = series(range(600), ("uniform", (5, 1)), ("uniform", (5, 3)))
    is_held = np.diff(flags, axis=0) == 0
    assert 0.6 < is_held.mean() < 0.9 and ((np.diff(scores, axis=0) == 0) == is_held).all()
    assert not np.array_equal(flags[..., 0], scores[..., 0])


def test_a_steps_noise_depends_on_the_seed_and_the_actor_and_not_on_earlier_steps(monkeypatch):
    requests = ("normal", (3, 2)), ("uniform", (3, 4)), ("normal", ()), ("uniform", (3, 0))
    whole, steps = series(range(1100), *requests), [1099, 37, 38, 700, 511, 512, 0]
    monkeypatch.setattr(pink_noise, "_MOST_VALUES_AHEAD", 20)
    for all_values, some in zip(whole, series(steps, *requests), strict=True):
        assert np.array_equal(all_values[steps], some)
    for other in ({"seed": 1}, {"actor": 1}):
        assert not np.isin(series(range(9), requests[0], **other)[0], whole[0]).any()
