"""Wrappers, reset options, evaluation variants, `log.info`, and Dict and Tuple actions."""

import json
import os
from pathlib import Path

import gymnasium as gym
import hooks
import numpy as np
import pytest
from helpers import ROOT, cli, metrics, overrides, policy_bytes, tiny, train

import rlrun
from rlrun.cli import eval as eval_command
from rlrun.cli import export as export_command

HOOKS = ROOT / "tests" / "hooks.py"
QUICK = {"env": f"{HOOKS}:Levels", "steps": 60, "runtime": "inline"}


def scored(capsys, run, *arguments):
    eval_command.run([str(Path(run)), "episodes=2", *arguments])
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def test_wrappers_apply_in_order_in_every_command(capsys):
    wrappers = "wrappers=[{_target_:gymnasium.wrappers.TimeAwareObservation},"
    wrappers += f"{{_target_:{HOOKS}:Pay,times:2}},{{_target_:{HOOKS}:Pay,plus:1}}]"
    settings = overrides(tiny(env=QUICK["env"], steps=60, max_episode_steps=5, run_dir="run"))
    cli("train", *settings, wrappers, "reset_options.bonus=10")
    run = rlrun.resume("run", steps=80)
    assert {row["episode/return"] for row in metrics(run, "episode/return")} == {5 * (2 * 11 + 1)}
    assert run.score == scored(capsys, run)["mean_return"] == 115
    assert rlrun.load_policy(run).act([0, 1, 1]).shape == (1,)


def test_python_takes_a_wrapper_itself():
    doubled = lambda env: hooks.Pay(env, times=2)  # noqa: E731
    run = train(env=hooks.Levels, steps=60, wrappers=[{"_target_": hooks.Pay, "plus": 1}, doubled])
    assert run.score == rlrun.resume(run, steps=80).score == 28


@pytest.mark.parametrize("more", [{}, {"env_exclusive": True}, {"env_index_arg": "port"}])
def test_evaluation_has_its_own_environment_and_variants(more, capsys):
    evaluation = {"env": f"{HOOKS}:Kept", "env_args": {"pay": 2}, "episodes": 1, "every": 40}
    evaluation |= {"variants": {"rich": {"pay": 5}, "same": {}}}
    run = train(**QUICK | more | {"runtime": "processes"}, eval=evaluation)
    assert {row["episode/return"] for row in metrics(run, "episode/return")} == {7}
    rows = metrics(run, "eval/return")
    found = [(row["eval/return"], row["eval/rich/return"], row["eval/same/return"]) for row in rows]
    assert found == [(14, 35, 14)] * (1 if "env_exclusive" in more else 2)
    assert [scored(capsys, run, *x)["mean_return"] for x in ([], ["variant=rich"])] == [14, 35]
    if "env_index_arg" in more:
        assert {path.name for path in Path().glob("port-*")} == {f"port-{n}" for n in (0, 1, 4, 5)}


def test_without_evaluation_a_run_finishes_with_no_score(capsys):
    run = train(**QUICK, eval__enabled=False)
    assert run.score is None and not metrics(run, "eval/return")
    assert rlrun.resume(run).steps == 60 and "already finished" in capsys.readouterr().out


@pytest.mark.parametrize(
    "more",
    [{}, {"action_repeat": 2}]
    + [
        {"env": f"{HOOKS}:levels_together", "env_args": {"mode": mode}, "actors__envs": 2}
        for mode in ("NextStep", "SameStep", "Disabled")
    ],
)
def test_info_is_reduced_over_episodes_in_training_and_evaluation(more, capsys):
    rules = {"t": "max", "deep/t": "sum", "mean": "mean", "deep/er/t": "min", "typo": "sum"}
    run = train(**QUICK | more, log={"info": rules})
    wanted = {"t": 7, "deep/t": 28, "mean": 4, "deep/er/t": -7}
    for prefix in ("episode", "eval"):
        rows = metrics(run, f"{prefix}/return")
        assert rows and all({k: row[f"{prefix}/{k}"] for k in wanted} == wanted for row in rows)
    assert "log.info names typo" in capsys.readouterr().out
    assert scored(capsys, run)["mean_deep/t"] == 28
    assert metrics(train(**QUICK | more), "episode/return")[0]["episode/deep/t"] == 7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wrappers": "Pay"}, "should be a list"),
        ({"wrappers": [{"times": 2}]}, "_target_"),
        ({"wrappers": [hooks.Pay(hooks.Levels())]}, "not an instance of Pay"),
        ({"wrappers": [{"_target_": hooks.Pay, "typo": 1}]}, "The wrapper .*Pay failed.*typo"),
        ({"wrappers": ["gymnasium.wrappers.Nope"]}, "no class or function Nope"),
        ({"eval__env": "Pendulum-v1"}, "eval.env.* does not fit"),
        ({"eval__variants": {"odd": {"typo": 1}}}, "eval.variants.odd: .*typo"),
        ({"eval__variants": {"a/b": {}}}, "needs a name"),
        ({"eval__variants": {"odd": 3}}, "eval.variants"),
        ({"eval__enabled": False, "eval__stop_at": 1}, "need eval.enabled"),
        ({"log__info": {"t": "median"}}, "'sum'"),
        ({"env": f"{HOOKS}:levels_together", "reset_options": {"a": 1}}, "resets its environments"),
        ({"env": hooks.Heater}, "sac cannot serve Dict actions. Use algo=ppo"),
        ({"env": hooks.Heater, "algo__name": f"{ROOT}/examples/tqc.py:TQC"}, "cannot serve Dict"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(settings, message):
    with pytest.raises(rlrun.InputError, match=message):
        train(**QUICK | settings)
    assert not Path("outputs").exists()


def test_ppo_learns_a_mode_and_a_power():
    assert rlrun.train(env=hooks.Heater, steps=80_000, gif={"enabled": False}).score >= 19


@pytest.mark.parametrize(
    ("algo", "env", "more"),
    [
        ("ppo", "Nested", {"algo__prev_actions": 2, "compile": True}),
        ("ppo", "heaters", {"actors__envs": 2}),
        ("sac", "Hands", {}),
        ("td3", "Hands", {}),
    ],
)
def test_nested_actions_train_resume_and_export(algo, env, more, capsys):
    run = train(algo, env=f"{HOOKS}:{env}", actors__steps=15, checkpoint__every=100, **more)
    expected, first = policy_bytes(run), min(map(int, os.listdir(run.path / "checkpoints")))
    assert policy_bytes(rlrun.resume(run.path / "checkpoints" / str(first))) == expected
    space, policy = (
        (hooks.Hands if env == "Hands" else hooks.Nested).action_space,
        rlrun.load_policy(run),
    )
    assert policy.act([3], sample=True) in space
    assert policy.act_batch(np.ones((4, 1)), starts=True) in gym.vector.utils.batch_space(space, 4)
    export_command.run([str(run.path)])
    assert f"out action/{'right/0' if env == 'Hands' else '1/grip'}:" in capsys.readouterr().out


def test_nested_actions_are_saved_and_loaded_in_the_environments_terms(capsys):
    source = train(env=hooks.Hands, runtime="inline")
    scored(capsys, source, "save=played.safetensors")
    for given in (source.path, "played.safetensors"):
        started = train(env=hooks.Hands, runtime="inline", replay__load=given, steps=20)
        for steps in (rlrun.Replay.load(given).all(), rlrun.Replay.load(started).all()):
            earned = steps["action"]["left"].sum(1) + 10 * steps["action"]["right"]["0"]
            assert earned == pytest.approx(steps["reward"], abs=1e-4)


def test_a_resume_that_changes_the_evaluation_chooses_its_best_afresh():
    run = train(**QUICK, eval__variants={"rich": {"pay": 5}})
    run = rlrun.resume(run, steps=80, eval={"env_args": {"pay": -1}, "variants": {}})
    assert run.best_score == -7 and rlrun.load_policy(run, "best").step == 80
    assert "eval/rich/return" not in metrics(run, "eval/return")[-1]
