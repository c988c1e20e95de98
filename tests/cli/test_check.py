"""What `rlrun check` finds."""

import gymnasium as gym
from helpers import ENVS, cli, plan_for

from rlrun.envs.checks.diagnosis import misfits


def test_check_says_why_an_observation_is_outside_its_space():
    def careless():
        env = gym.make("Pendulum-v1")
        return gym.wrappers.TransformObservation(env, lambda x: 99 * x.astype(float), None)

    assert misfits(plan_for({"env": careless}).task) == [
        "observation is float64; rlrun casts it to its space's float32.",
        "observation has values beyond its space's bounds.",
    ]
    assert misfits(plan_for({"env": "Pendulum-v1"}).task) == []


def test_check_reports_and_warns():
    report = cli("check", "env=Taxi-v4").stdout
    for fact in (
        "categorical",
        "action_mask",
        "dqn, pqn, ppo",
        "Renders       yes",
        "Seeds repeat  yes",
        "MB for",
    ):
        assert fact in report
    assert "Warning" not in report
    report = cli(
        "check",
        f"env={ENVS}:Faulty",
        "env_args.fault=raise",
        "env_args.at=0",
        "env_args.repeatable=false",
    ).stdout
    assert "Seeds repeat  no" in report and "Warning" in report
