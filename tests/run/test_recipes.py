"""The settings of the recipes that follow from the environment or from other settings."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import ROOT, TASKS, config_of, policy_bytes, train, write

import rlrun


class Ledge(gym.Env):
    """Its episodes are cut after ten steps. The one numbered `falls_in` terminates instead."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, falls_in=0, actions=1):
        self.action_space = Box(-1, 1, (actions,))
        self.falls_in, self.episodes = falls_in, 0

    def reset(self, seed=None, options=None):
        self.episodes, self.steps = self.episodes + 1, 0
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        is_over, falls = self.steps == 10, self.episodes == self.falls_in
        return action[:1], float(action[0]), is_over and falls, is_over and not falls, {}

    def state_dict(self):
        return {"episodes": self.episodes}

    def load_state_dict(self, state):
        self.episodes = state["episodes"]


def on_ledge(n_step, falls_in, actions=1, **more):
    own = {"env": Ledge, "env_args": {"falls_in": falls_in, "actions": actions}}
    return train(**own, replay__n_step=n_step, runtime="inline", **more)


def test_returns_sum_two_steps_from_the_first_termination_on():
    def bits(falls_in):
        return [policy_bytes(on_ledge(n_step, falls_in)) for n_step in ("auto", 1, 2)]

    auto, one, two = bits(falls_in=0)
    assert auto == one != two
    auto, one, two = bits(falls_in=1)
    assert auto == two != one
    assert len(set(bits(falls_in=10))) == 3


@pytest.mark.parametrize(("actions", "n_step"), [(6, 2), (7, 1)])
def test_many_actions_keep_returns_of_one_step(actions, n_step):
    auto, fixed = (policy_bytes(on_ledge(each, 1, actions)) for each in ("auto", n_step))
    assert auto == fixed


def test_a_resume_remembers_a_termination_that_the_replay_has_forgotten():
    runs = [on_ledge(n_step, 1, replay__capacity=45) for n_step in ("auto", 2)]
    auto, two = (policy_bytes(rlrun.resume(run.path, steps=300)) for run in runs)
    assert auto == two


def test_a_termination_among_demonstrations_counts():
    loading = {"replay__load": on_ledge(1, 1).path, "replay__other_env": True}
    for share in (0, 0.5):
        runs = [on_ledge(n, 0, **loading, replay__demo_fraction=share) for n in ("auto", 2)]
        assert policy_bytes(runs[0]) == policy_bytes(runs[1])


def test_dqn_with_memory_keeps_its_longer_returns():
    config = config_of("env=MountainCar-v0", "algo=dqn", "algo.recurrent=gru")
    assert (config.replay.n_step, config.explore.noise) == (5, "white")


@pytest.mark.parametrize(
    ("settings", "warmup_steps"),
    [
        ("env=MountainCarContinuous-v0", 5000),
        ("env=made.py:car", 5000),
        ("env=Hopper-v5", 1000),
        ("env=made.py:limited", 5000),
        (f"env={TASKS}:Reach max_episode_steps=501", 5000),
        (f"env={TASKS}:Reach", 1000),
        (f"env={ROOT}/examples/partial.py:blind_pendulum", 1000),
        ("env=MountainCarContinuous-v0 max_episode_steps=500", 1000),
        ("env=MountainCarContinuous-v0 action_repeat=2", 1000),
        ("env=MountainCarContinuous-v0 preset=none", 1000),
        ("env=Pendulum-v1 max_episode_steps=1000", 400),
    ],
)
def test_long_episodes_with_few_actions_get_pink_noise_and_a_longer_warm_up(settings, warmup_steps):
    write(
        "made.py",
        """
import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv
def car(): return gym.make("MountainCarContinuous-v0")
def limited(): return gym.wrappers.TimeLimit(PendulumEnv(), 600)
""",
    )
    config = config_of(*settings.split())
    assert config.algo.warmup_steps == warmup_steps
    assert (config.explore.noise == "pink") == (warmup_steps == 5000)
