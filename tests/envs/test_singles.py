"""The loop that steps ordinary environments, against a plain loop over gymnasium's."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import plan_for

from rlrun.envs.batch import join
from rlrun.envs.opening import open_batch

CALLS = 45


def plainly(name, seed, actions, limit):
    """The columns of one episode, which ends within the calls."""
    env, rows = gym.make(name, max_episode_steps=limit), []
    env.reset(seed=seed)
    for t, action in enumerate(actions, 1):
        seen, reward, terminated, truncated, _ = env.step(action)
        rows.append((seen, [reward], t, terminated or truncated, terminated))
        if terminated or truncated:
            break
    names = ("observation", "reward", "t", "last", "terminal")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize("most_calls", [1, 7, CALLS])
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_any_number_of_calls_at_once_gives_each_environments_own_rows(name, most_calls):
    task = plan_for({"env": name, "max_episode_steps": 30, "preset": "none"}).task
    envs, rng, pieces, taken, shown = (
        open_batch(task, [0] * 3),
        np.random.default_rng(0),
        [],
        [],
        [],
    )
    envs.reset({0: 5, 1: 6, 2: 7})

    def choose():
        taken.append(task.spec.action.sample(rng, 3, None))
        return taken[-1]

    def see(rows):
        shown.append(rows.columns["observation"].copy())

    while len(envs.idle) < 3:
        pieces += envs.play(choose, see, most_calls)
    env_ids, columns = join(pieces)
    for env_id, episode in envs.finished:
        actions = [task.spec.action.decode(each)[env_id] for each in taken]
        wanted = plainly(name, 5 + env_id, actions, 30)
        for key, values in wanted.items():
            assert np.array_equal(columns[key][env_ids == env_id], values), key
        length = len(wanted["t"])
        assert np.array_equal(np.array(shown)[:length, env_id], wanted["observation"])
        assert (episode["length"], episode["return"]) == (
            length,
            pytest.approx(wanted["reward"].sum()),
        )
    assert len(envs.finished) == 3
