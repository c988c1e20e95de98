"""The settings of the recipes that follow from the environment or from other settings."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import ROOT, TASKS, config_of, metrics, policy_bytes, train, write

import rlrun
from rlrun.algos.prediction import balanced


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


def test_returns_sum_three_steps_from_the_first_termination_on():
    def bits(falls_in):
        return [policy_bytes(on_ledge(n_step, falls_in)) for n_step in ("auto", 1, 3)]

    auto, one, three = bits(falls_in=0)
    assert auto == one != three
    auto, one, three = bits(falls_in=1)
    assert auto == three != one
    assert len(set(bits(falls_in=10))) == 3


@pytest.mark.parametrize(("actions", "n_step"), [(6, 3), (7, 1), (8, 1), (9, 3)])
def test_the_length_of_returns_follows_the_number_of_actions(actions, n_step):
    falls_in = int(actions < 9)  # The largest bodies need no fall.
    auto, fixed = (policy_bytes(on_ledge(each, falls_in, actions)) for each in ("auto", n_step))
    assert auto == fixed


def test_a_resume_remembers_a_termination_that_the_replay_has_forgotten():
    runs = [on_ledge(n_step, 1, replay__capacity=45) for n_step in ("auto", 3)]
    auto, three = (policy_bytes(rlrun.resume(run.path, steps=300)) for run in runs)
    assert auto == three


def test_a_termination_among_demonstrations_counts():
    loading = {"replay__load": on_ledge(1, 1).path, "replay__other_env": True}
    for share in (0, 0.5):
        runs = [on_ledge(n, 0, **loading, replay__demo_fraction=share) for n in ("auto", 3)]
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
        ("env=made.py:short max_episode_steps=1000", 1000),
        ("env=Reacher-v5 max_episode_steps=1000", 5000),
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
def short(): return gym.wrappers.TimeLimit(PendulumEnv(), 100)
""",
    )
    config = config_of(*settings.split())
    assert config.algo.warmup_steps == warmup_steps
    assert (config.explore.noise == "pink") == (warmup_steps == 5000)


@pytest.mark.parametrize(
    ("settings", "gamma"),
    [
        ("env=Humanoid-v5", 0.995),
        ("env=Humanoid-v5 max_episode_steps=500", 0.99),
        ("env=Humanoid-v5 preset=none", 0.99),
        ("env=Ant-v5", 0.99),
        ("env=dmc/quadruped-run", 0.98),
    ],
)
def test_long_episodes_with_many_actions_get_a_longer_horizon(settings, gamma):
    assert config_of(*settings.split()).algo.gamma == gamma


def test_thorough_adds_updates_and_keeps_the_task():
    usual, thorough = (config_of("env=dmc/walker-run", f"preset={x}") for x in ("auto", "thorough"))
    assert (usual.algo.updates_per_step, thorough.algo.updates_per_step) == (1, 4)
    assert (thorough.action_repeat, thorough.algo.residual) == (2, True)
    assert (usual.algo.lr, thorough.algo.lr) == (2e-3, 1e-3)
    dog = config_of("env=dmc/dog-run", "preset=thorough").algo
    assert (dog.critic_hidden, dog.lr) == ((1024,), 5e-4)
    for env in ("Pendulum-v1", "dmc/walker-run"):
        with_memory = config_of(f"env={env}", "preset=thorough", "algo.recurrent=gru").algo
        assert (with_memory.updates_per_step, with_memory.predict_change) == (4, False)
    with pytest.raises(rlrun.InputError, match="preset=thorough is for algo=sac"):
        config_of("env=CartPole-v1", "preset=thorough")


PREDICTING = {"algo__predict_change": True, "runtime": "inline"}


def test_the_critics_learn_to_predict_and_resume_exactly():
    own = PREDICTING | {"env": Ledge, "algo__updates_per_step": 2, "algo__lr": 0.01}
    whole = train(**own, checkpoint__every=60, checkpoint__keep=9)
    losses = [row["train/prediction_loss"] for row in metrics(whole, "train/prediction_loss")]
    assert losses[-1] < losses[0] / 5
    expected = policy_bytes(whole)
    assert policy_bytes(rlrun.resume(whole.path / "checkpoints/60")) == expected


def test_the_two_losses_are_balanced_whatever_their_scales():
    losses = torch.tensor([1e-4, 4.0], requires_grad=True)
    balanced(*losses).backward()
    assert losses.grad.tolist() == pytest.approx([1 / (2 * 1e-2), 0.3 / (2 * 2)])


def test_a_subclass_with_critics_of_its_own_trains_without_the_prediction():
    run = train(f"{ROOT}/benchmarks/candidates.py:Categorical", **PREDICTING)
    assert metrics(run, "train/critic_loss") and not metrics(run, "train/prediction_loss")
