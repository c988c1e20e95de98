"""What `rlrun check` finds."""

import gymnasium as gym
import pytest
from helpers import DOCKING, ENVS, ROOT, cli, plan_for

from rlrun.envs.checks.diagnosis import misfits
from rlrun.envs.checks.wiring import findings

MISWIRED = ROOT / "tests" / "miswired_envs.py"
MISTAKES = {
    "deaf": "the whole action changed nothing",
    "deaf_with_a_constant_reward": "the whole action changed nothing",
    "deaf_vector": "the whole action changed nothing",
    "DeadDimension": "of action[1] changed nothing",
    "dead_choice": "of action[0] changed nothing",
    "blind": "The observation was the same in all",
    "Stale": "never changed within an episode, though",
    "OneBuffer": "observation is one buffer",
    "OneDict": "observation/x is one buffer",
    "LeavesItsSpace": "outside its space's bounds of -1 and 1",
    "Micrometres": "observation[1] has a scale of",
    "TerminatesAtItsLimit": "terminated at exactly step 50",
    "SparseAndTerminates": "terminated at exactly step 50",
    "KeepsCounting": "each of the next 299 only one",
    "MergesTheFlags": "TimeLimit had only truncated it",
}
REMARKS = {
    "unrewarded": "The reward was always 0",
    "Sparse": "explore.bonus=1",
    "Bandit": "right for a bandit",
    "BidOnlyPays": "action[1] changed the reward and never an observation",
    "FixedContext": "right for a fixed context",
    "AnswerAtTheEnd": "right for a bandit",
    "PaidAtTheEnd": "terminated at exactly step 50",
    "Unrepeatable": "was not tested",
}
SOUND = ["Point", "ConstantFeature", "Delayed", "WithAClock"]


def found_in(env):
    return findings(plan_for({"env": env}).task)


@pytest.mark.parametrize("name", MISTAKES)
def test_a_planted_mistake_is_named_and_no_other(name):
    (mistake,) = [each for each in found_in(f"{MISWIRED}:{name}") if each.is_mistake]
    assert MISTAKES[name] in mistake.text and mistake.is_mistake is True


@pytest.mark.parametrize("name", REMARKS)
def test_what_may_be_meant_is_only_a_remark(name):
    found = found_in(f"{MISWIRED}:{name}")
    assert any(REMARKS[name] in each.text for each in found)
    assert not any(each.is_mistake for each in found)


@pytest.mark.parametrize(
    "env",
    [
        *(f"{MISWIRED}:{name}" for name in SOUND),
        *("CartPole-v1", "Taxi-v4", "Blackjack-v1", DOCKING),
        "pettingzoo.classic.tictactoe_v3:env",
    ],
)
def test_a_sound_environment_has_no_finding(env):
    assert found_in(env) == []


def test_bounds_that_only_a_few_wild_episodes_pass_are_a_remark():
    ((text, is_mistake),) = found_in("LunarLander-v3")
    assert "observation[4] was" in text and not is_mistake


def test_only_strict_fails_and_only_on_a_mistake():
    assert "Mistake       Other values" in cli("check", f"env={MISWIRED}:DeadDimension").stdout
    failed = cli("check", f"env={MISWIRED}:DeadDimension", "strict=true", status=1)
    assert "1 mistake in its wiring" in failed.stderr
    assert "Remark" in cli("check", f"env={MISWIRED}:Sparse", "strict=true").stdout


def test_check_says_that_an_observation_is_cast():
    def careless():
        env = gym.make("Pendulum-v1")
        return gym.wrappers.TransformObservation(env, lambda x: 99 * x.astype(float), None)

    assert misfits(plan_for({"env": careless}).task) == [
        "observation is float64; rlrun casts it to its space's float32.",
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
