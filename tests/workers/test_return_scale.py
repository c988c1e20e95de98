"""`algo.scale_rewards`, off-policy."""

import numpy as np
import pytest
from gymnasium.wrappers import TransformReward
from helpers import ENVS, last_checkpoint, policy_bytes, same_arrays, stored_rows, train, weights

import rlrun

SCALED = {"algo__scale_rewards": True, "runtime": "inline"}


def returns_so_far(run, gamma):
    for rows in stored_rows(run):
        total = 0.0
        for t, reward in zip(rows["t"], rows["reward"][:, 0].tolist(), strict=True):
            total = gamma * total + reward if t else 0.0
            yield from [total] if t else []


def unit_of(run):
    return float(last_checkpoint(run).learner["feed/scale/unit"])


@pytest.mark.parametrize(("longest", "by_spread"), [(9, True), (0, False)])
def test_the_unit_is_the_returns_spread_or_a_fifth_of_the_largest(longest, by_spread):
    env = {"env": f"{ENVS}:Counting", "env_args__longest": longest}
    env = env if by_spread else {"env": f"{ENVS}:OneState"}
    run = train(**env, algo__gamma=0.5, actors__envs=3, actors__steps=7, steps=210, **SCALED)
    returns = np.array([*returns_so_far(run, 0.5)])
    assert unit_of(run) == pytest.approx(returns.std() if by_spread else returns.max() / 5)


def test_loaded_experience_counts_too():
    source = train(env=f"{ENVS}:Counting", runtime="inline")
    run = train(env=f"{ENVS}:Counting", replay__load=source.path, seed=1, steps=20, **SCALED)
    returns = [*returns_so_far(run, 0.99)]
    assert len(returns) == 180 and unit_of(run) == pytest.approx(np.std(returns))


def test_the_size_of_rewards_changes_no_bit():
    def times(factor, **more):
        def wrapper(env):
            return TransformReward(env, lambda reward: factor * reward)

        return weights(train(wrappers=[wrapper], **SCALED | more))

    assert same_arrays(times(2**-10), times(2**12))
    assert not same_arrays(times(2**-10), times(2**-10, algo__scale_rewards=False))


def test_it_resumes_to_the_bit_with_priorities_and_in_the_middle_of_an_episode():
    run = train(algo__scale_rewards=True, replay__prioritized=True, checkpoint__every=100)
    expected = policy_bytes(run)
    assert policy_bytes(rlrun.resume(run.path / "checkpoints" / "100")) == expected
