"""The metrics that people debug with, and what a run says if it did not learn."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import ROOT, metrics, policy_bytes, train
from torch import nn

import rlrun
from rlrun import parts
from rlrun.nets.instruments import measuring
from rlrun.run.no_learning import explain_no_learning
from rlrun.workers.examination import Examiner

OF_VALUES = {"predicted_return", "observed_return", "explained_variance"}
QUIET = {"gif.enabled": False, "eval.every": 0, "threads": 1, "runtime": "inline"}


def trained_metrics(run):
    rows = metrics(run)
    return {k.removeprefix("train/"): x for row in rows for k, x in row.items() if "train/" in k}


@pytest.mark.parametrize(
    ("algo", "own"),
    [
        ("sac", {"actor_grad_norm", "critic_grad_norm", "saturated"}),
        ("td3", {"actor_grad_norm", "critic_grad_norm", "saturated"}),
        ("dqn", {"grad_norm"}),
        ("pqn", {"grad_norm"}),
        ("ppo", {"grad_norm"}),
    ],
)
def test_every_algorithm_logs_them_and_they_change_no_bit(algo, own, monkeypatch):
    monkeypatch.setattr(Examiner, "is_due", lambda *_: True)
    run = train(algo, runtime="inline")
    assert trained_metrics(run).keys() >= {"lr", "dormant", *OF_VALUES, *own}
    assert metrics(run, "time/learner")[-1].keys() >= {"time/environment", "time/waiting"}
    monkeypatch.setattr(Examiner, "is_due", lambda *_: False)
    assert policy_bytes(train(algo, runtime="inline")) == policy_bytes(run)


def test_recurrent_ppo_has_an_explained_variance():
    found = trained_metrics(train("ppo", algo__recurrent="gru", runtime="inline"))
    assert found["explained_variance"] <= 1 and "predicted_return" not in found


class Countdown(gym.Env):
    """It pays 50 for each of three steps, so with a discount of 0.5 the values are known."""

    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.left = 3
        return self.left, {}

    def step(self, action):
        self.left -= 1
        return self.left, 50.0, not self.left, False, {}


@pytest.mark.parametrize("algo", ["dqn", "pqn"])
def test_values_and_returns_are_in_the_environments_units(algo):
    own = {"algo__gamma": 0.5, "algo__lr": 0.02, "algo__scale_rewards": True, "actors__steps": 30}
    own |= {"algo__target_every": 5, "algo__updates_per_step": 1} if algo == "dqn" else {}
    run = train(algo, env=Countdown, steps=600, runtime="inline", **own)
    found = trained_metrics(run)
    assert found["observed_return"] == pytest.approx((50 + 75 + 87.5) / 3, rel=0.02)
    assert found["predicted_return"] == pytest.approx(found["observed_return"], rel=0.1)
    assert found["explained_variance"] > 0.8


@pytest.mark.parametrize("is_torchs", [False, True])
def test_gradient_norms_rates_and_dormant_units_of_a_literal_case(is_torchs):
    algorithm = nn.Module()
    algorithm.layer = layer = nn.Linear(1, 4, bias=False)
    layer.weight.data = torch.tensor([[1.0], [2.0], [3.0], [-1.0]])
    ours, torchs = parts.Adam(layer, lr=0.2), torch.optim.SGD(layer.parameters(), 0.1)
    algorithm.q_optimizer = torchs if is_torchs else ours
    with measuring(algorithm) as found:
        loss = nn.functional.relu(layer(torch.tensor([[1.0], [3.0]]))).sum()
        (loss.backward(), torchs.step()) if is_torchs else ours.step(loss, 0.5)
    assert found == pytest.approx({"q_grad_norm": np.sqrt(3 * 4**2), "lr": 0.1, "dormant": 0.25})


def causes_said(capsys, **settings):
    rlrun.train(**QUIET | settings)
    _, verdict, causes = capsys.readouterr().out.partition("This run did not learn")
    return causes.split("  - ")[1:] if verdict else None


@pytest.mark.parametrize(
    ("env", "algo", "planted", "cause"),
    [
        ("Pendulum-v1", "sac", {"algo.lr": 1e-8}, "learning rate is too low"),
        ("Pendulum-v1", "sac", {"algo.gamma": 0.1}, "looks only 1.1 steps ahead"),
        ("Pendulum-v1", "sac", {"algo.warmup_steps": 5950}, "warm-up took 99%"),
        ("Pendulum-v1", "sac", {"algo.tau": 1e-6}, "target network caught up only"),
        ("CartPole-v1", "ppo", {"algo.lr": 3.0}, "learning rate is too high"),
        ("Pendulum-v1", "td3", {"replay.capacity": 60}, "replay holds only 60 steps"),
        ("MountainCar-v0", "ppo", {"actors.envs": 2}, "All 28 episodes returned -200"),
        (f"{ROOT}/tests/miswired_envs.py:deaf", "ppo", {"actors.envs": 1}, "rlrun check"),
    ],
)
def test_a_run_that_did_not_learn_names_the_cause_first(env, algo, planted, cause, capsys):
    assert cause in causes_said(capsys, env=env, algo=algo, steps=6000, **planted)[0]


@pytest.mark.parametrize(("env", "algo"), [("Pendulum-v1", "sac"), ("CartPole-v1", "ppo")])
def test_a_run_that_learned_says_nothing_of_the_kind(env, algo, capsys):
    assert causes_said(capsys, env=env, algo=algo, steps=6000) is None


class Flat(Countdown):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 0.0, *rest


def log_of_flat_run(**settings):
    run = train("dqn", env=Flat, steps=700, runtime="inline", **settings)
    return (run.path / "train.log").read_text()


def test_a_rate_that_has_fallen_by_schedule_is_not_called_too_low():
    log = log_of_flat_run(algo__lr=1e-3, algo__lr_schedule="linear", algo__updates_per_step=1)
    assert "did not learn" in log and "too low" not in log and "policy=best" not in log


def test_a_run_that_did_not_learn_points_to_a_better_evaluation(monkeypatch):
    def explain_after_a_good_evaluation(state):
        state.progress.best_score = 7.0
        return explain_no_learning(state)

    monkeypatch.setattr("rlrun.run.launch.explain_no_learning", explain_after_a_good_evaluation)
    assert "An earlier evaluation returned 7, and policy=best" in log_of_flat_run()
