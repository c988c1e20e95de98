"""Evaluation plays beside learning, and leaves what it would have left had the learner waited."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    ENVS,
    background,
    last_checkpoint,
    metrics,
    overrides,
    plan_for,
    policy_bytes,
    same_arrays,
    tiny,
    train,
    wait_until,
    weights,
)

import rlrun
from rlrun.policy.network import PolicyNetwork, to_arrays
from rlrun.workers.evaluator import Evaluator

GATED = {"env": f"{ENVS}:Gated", "steps": 400, "eval__every": 200, "eval__episodes": 1}


def stored(run):
    """All that a run leaves which does not depend on the clock."""
    timed = ("seconds", "episode/duration")
    rows = [row for row in metrics(run) if "rate/steps" not in row]
    rows = [{key: row[key] for key in row if key not in timed} for row in rows]
    return rows, policy_bytes(run), Path(run, "best.safetensors").read_bytes()


def steps_taken():
    return Path("steps").stat().st_size if Path("steps").exists() else 0


def waited(**settings):
    """The run with an evaluator in the orchestrator, for which everything waits."""
    Path("open").touch()
    run = train(**settings, runtime="inline")
    for name in ("open", "steps"):
        Path(name).unlink()
    return run


@pytest.mark.parametrize("target", [None, -1e9, 1e9])
def test_learning_goes_on_while_the_evaluator_plays_and_nothing_shows_it(target):
    expected = waited(**GATED, eval__stop_at=target)
    with background("train", *overrides(tiny(**GATED, eval__stop_at=target)), "run_dir=run") as job:
        wait_until(lambda: steps_taken() >= 400)
        assert not metrics("run", "eval/return")
        Path("open").touch()
        assert job.wait() == 0
    assert stored("run") == stored(expected)
    ours, theirs = last_checkpoint("run"), last_checkpoint(expected)
    assert ours.progress.step == (200 if target == -1e9 else 400) and not ours.pending
    assert same_arrays(ours.learner, theirs.learner) and same_arrays(ours.versions, theirs.versions)
    extended = {"steps": 440, "eval.stop_at": None}
    assert stored(rlrun.resume("run", **extended)) == stored(rlrun.resume(expected, **extended))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("target", [None, -1e9])
def test_an_evaluation_that_was_being_played_survives_a_resume(target, number):
    settings = GATED | {"eval__stop_at": target, "checkpoint__every": 300}
    expected = waited(**settings)
    with background("train", *overrides(tiny(**settings)), "run_dir=run") as job:
        wait_until(lambda: steps_taken() >= (300 if target else 400))
        wait_until(lambda: Path(f"run/checkpoints/{200 if target else 300}").exists())
        os.killpg(job.pid, number)
        job.wait()
    assert last_checkpoint("run").pending.step == 200
    Path("open").touch()
    assert rlrun.resume("run").best_score == expected.best_score
    assert stored("run") == stored(expected)


def test_a_failure_beyond_the_step_that_solved_the_run_is_none_of_its_own():
    settings = tiny(**GATED, eval__stop_at=-1e9, env_args={"breaks_at": 250})
    with background("train", *overrides(settings), "run_dir=run") as job:
        wait_until(lambda: steps_taken() >= 250)
        time.sleep(0.3)
        Path("open").touch()
        assert job.wait() == 0
    assert last_checkpoint("run").progress.step == 200


@pytest.mark.parametrize("algo", ["sac", "ppo"])
def test_scores_do_not_depend_on_how_many_episodes_are_played_at_once(algo):
    more = {"algo__recurrent": "lstm", "obs__frame_stack": 2} if algo == "ppo" else {}
    policy = weights(train(algo, **more, runtime="inline"))

    def returns(at_once):
        evaluator = Evaluator(None, plan_for(tiny(algo, **more, eval__envs=at_once)).task, 7)
        scores = evaluator.evaluate(policy, 0)
        assert not scores.notices
        return [episode["return"] for episode in scores.episodes]

    assert returns(1) == returns(3) == returns(10) and len(set(returns(1))) > 1


class OneAtATime(gym.Env):
    """All its instances count in one place; or, if `exclusive`, a second cannot be built."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)
    t = alive = 0

    def __init__(self, exclusive=False):
        if exclusive and OneAtATime.alive:
            raise OSError("the port is taken")
        OneAtATime.alive += 1

    def reset(self, *, seed=None, options=None):
        OneAtATime.t = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        OneAtATime.t += 1
        return np.full(1, self.t, "f"), 1.0, self.t >= 6, False, {}

    def close(self):
        OneAtATime.alive -= 1


@pytest.mark.parametrize(
    ("exclusive", "cause"), [(False, "did not repeat"), (True, "port is taken")]
)
def test_environments_that_cannot_share_a_process_are_evaluated_in_turn(exclusive, cause):
    plan = plan_for(tiny("dqn", env=OneAtATime, env_args={"exclusive": exclusive}))
    evaluator = Evaluator(None, plan.task, 3)
    scores = evaluator.evaluate(to_arrays(PolicyNetwork(plan.config, plan.task.spec)), 0)
    evaluator.close()
    assert [episode["return"] for episode in scores.episodes] == [6, 6, 6]
    assert "one episode at a time" in scores.notices[0] and cause in scores.notices[0]
