import os
import signal
import subprocess
import sys
from pathlib import Path

import hooks
import numpy as np
import pytest
from helpers import (
    ROOT,
    cli,
    group_of,
    last_checkpoint,
    metrics,
    overrides,
    policy_bytes,
    step_of,
    stored_rows,
    tiny,
    train,
    wait_until,
)

import rlrun
from rlrun.envs.bundled.bit_flip import BitFlip

HOOKS = ROOT / "tests" / "hooks.py"
LEVELS = {"env": f"{HOOKS}:Levels", "steps": 240, "checkpoint__every": 20, "checkpoint__keep": 99}


def levels_of(run):
    """For each environment, the level of each of its rows."""
    return [rows["observation"][:, 0].tolist() for rows in stored_rows(run)]


def test_each_hook_hears_all_that_it_should():
    heard = {"episodes": [], "evaluations": [], "rows": [], "ends": []}

    class Listener(rlrun.Callback):
        unpicklable = (each for each in ())

        def on_episodes(self, run, episodes):
            heard["episodes"].append((run.step, [each["length"] for each in episodes]))

        def on_evaluation(self, run, results):
            heard["evaluations"].append((run.step, run.policy.step, results["eval/return"]))
            run.log({"mine": np.float32(run.step), "flag": True})
            run.save(f"at-{run.step}")

        def on_metrics(self, run, row):
            heard["rows"].append(row)

        def on_end(self, run):
            heard["ends"].append((run.step, run.folder, run.config.steps))
            run.log({"last": 1})

    run = train(env=LEVELS["env"], steps=60, eval__every=40, callbacks=[Listener()])
    assert heard["episodes"] == [(20, [7, 7]), (40, [7, 7, 7]), (60, [7, 7, 7])]
    scores = [(row["step"], row["step"], row["eval/return"]) for row in metrics(run, "eval/return")]
    assert heard["evaluations"] == scores and len(scores) == 2
    assert [(row["mine"], row["flag"]) for row in metrics(run, "mine")] == [(40, 1), (60, 1)]
    assert sorted(map(str, heard["rows"])) == sorted(map(str, metrics(run)))
    assert rlrun.load_policy(run, "at-40").step == 40
    rlrun.resume(run)
    assert heard["ends"] == [(60, run.path, 60)]
    with pytest.raises(rlrun.InputError, match=r"Listener\(\) was a Python object"):
        rlrun.resume(run.path, steps=80)
    assert metrics(rlrun.resume(run.path, steps=80, callbacks=[]), "last")


@pytest.mark.parametrize("lag", [0, 2])
@pytest.mark.parametrize("hook", ["on_episodes", "on_evaluation"])
def test_an_order_reaches_each_episode_that_begins_from_its_round_on(hook, lag):
    callback = {"_target_": f"{HOOKS}:Raise", "hook": hook, "at": 80}
    settings = {"actors__count": 2, "actors__lag": lag, "eval__every": 80, "callbacks": [callback]}
    for rows in stored_rows(train(**LEVELS | settings)):
        steps = np.cumsum(rows["t"] > 0)
        began = steps - rows["t"]
        assert (rows["observation"][:, 0] == (began > 20 * (2 + lag))).all()


@pytest.mark.parametrize("env", ["Levels", "Kept", "levels_together"])
def test_a_curriculum_ends_on_the_same_bits_from_every_checkpoint(env):
    settings = LEVELS | {"env": f"{HOOKS}:{env}", "actors__envs": 2, "actors__steps": 10}
    run = train(**settings, callbacks=[hooks.Climb], eval__every=60, runtime="inline")
    expected = policy_bytes(run), levels_of(run), last_checkpoint(run).callbacks
    assert max(map(max, expected[1])) >= 5
    for step in range(220, -1, -20):
        resumed = rlrun.resume(run.path / "checkpoints" / str(step))
        end = last_checkpoint(resumed)
        assert (policy_bytes(run), levels_of(run), end.callbacks) == expected and end.progress.exact


def test_a_replaced_actor_is_given_its_orders_again():
    settings = LEVELS | {"callbacks": [hooks.Climb]}
    disturbed = train(**settings, env_args={"dies_at": 3, "mark": str(Path("mark").resolve())})
    assert last_checkpoint(disturbed).progress.restarts == 1
    assert levels_of(disturbed) == levels_of(train(**settings))


@pytest.mark.parametrize("hook", ["on_episodes", "on_evaluation", "on_metrics", "on_end"])
def test_one_that_raises_leaves_a_checkpoint_and_is_called_again(hook):
    fragile = {"_target_": f"{HOOKS}:Fragile", "hook": hook, "flag": str(Path("flag").resolve())}
    settings = LEVELS | {"callbacks": [fragile, hooks.Climb], "eval__every": 100}
    settings |= {"checkpoint__every": 0, "runtime": "inline"}
    whole = train(**settings)
    Path("flag").touch()
    with pytest.raises(rlrun.RunError, match=rf"(?s)Fragile failed in its {hook}.*hooks.py.*Boom"):
        train(**settings, run_dir="run")
    assert last_checkpoint("run").progress.step == (240 if hook == "on_end" else 100)
    Path("flag").unlink()
    run = rlrun.resume("run")
    assert levels_of(run) == levels_of(whole) and policy_bytes(run) == policy_bytes(whole)
    assert last_checkpoint(run).callbacks == last_checkpoint(whole).callbacks


def test_stop_is_a_normal_finish_also_from_the_command_line():
    callbacks = f"callbacks=[{{_target_:{HOOKS}:Stop,at:60}}]"
    cli("train", *overrides(tiny()), callbacks, "run_dir=run")
    assert [row["step"] for row in metrics("run", "eval/return")] == [60]
    assert rlrun.resume("run").steps == 60 and rlrun.resume("run", steps=200).steps == 200


def hook_that(does):
    return type("Mine", (rlrun.Callback,), {"on_episodes": lambda self, run, _: does(run)})()


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (3, "not an instance of int"),
        (dict, "must derive from rlrun.Callback"),
        (type("Typo", (rlrun.Callback,), {"on_episode": print}), "on_episode would never be"),
        (type("Half", (rlrun.Callback,), {"state_dict": dict}), "needs both"),
        (hook_that(lambda run: run.call_envs("set_levl", 1)), "Did you mean set_level"),
        (hook_that(lambda run: run.call_envs("pay", 1)), "no method pay"),
        (hook_that(lambda run: run.call_envs("set_level")), "missing a required argument"),
        (hook_that(lambda run: run.call_envs("set_level", object())), "cannot be stored"),
        (hook_that(lambda run: run.log({"text": "no"})), "takes numbers"),
        (hook_that(lambda run: run.log({"step": 1})), "cannot take the name"),
        (hook_that(lambda run: run.save("../best")), "cannot take the name"),
    ],
)
def test_mistakes_are_named(callback, message):
    with pytest.raises((rlrun.InputError, rlrun.RunError), match=message):
        train(env=LEVELS["env"], callbacks=[callback], runtime="inline")


def test_ctrl_c_in_a_notebook_saves_the_run_and_leaves_its_kernel_usable():
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(extra_arguments=["--HistoryManager.enabled=False"])
    try:
        settings = tiny(steps=10**6, run_dir="run")
        asked = client.execute(
            "import rlrun\nclass Mine(rlrun.Callback):\n  def on_episodes(self, run, _): pass\n"
            f"rlrun.train(callbacks=[Mine()], **{settings!r})"
        )
        wait_until(lambda: step_of("run"))
        manager.interrupt_kernel()
        # After a slow start, replies to kernel_info come first.
        replies = iter(lambda: client.get_shell_msg(timeout=120), None)
        reply = next(each for each in replies if each["parent_header"]["msg_id"] == asked)
        assert reply["content"]["traceback"] == ["The run was stopped by SIGINT."]
        step = last_checkpoint("run").progress.step
        again = f"rlrun.resume('run', steps={step + 20}, callbacks=[Mine()])"
        wait_until(lambda: client.execute(again, reply=True)["content"]["status"] == "ok", 30)
        assert step and last_checkpoint("run").progress.step == step + 20
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_study_is_killed_resumed_to_the_same_bits_and_exported():
    import onnxruntime

    study = [sys.executable, ROOT / "examples" / "study.py"]
    with subprocess.Popen([*study, "whole"], stdout=subprocess.DEVNULL) as whole:
        killed = subprocess.Popen([*study, "run"], start_new_session=True)
        wait_until(lambda: step_of("run") > 8000 or killed.poll() is not None)
        os.killpg(killed.pid, signal.SIGKILL)
        assert killed.wait() == -signal.SIGKILL
        wait_until(lambda: not group_of(killed))
        subprocess.run([*study, "run"], check=True)
    assert whole.returncode == 0 and policy_bytes("run") == policy_bytes("whole")
    assert "uncompiled" not in Path("run/train.log").read_text()
    assert [row["curriculum/level"] for row in metrics("run", "curriculum/level")] == [1, 2, 3]
    last = metrics("run", "eval/return")[-1]
    assert last["eval/success_rate"] >= 0.4 and last["eval/cost/effort"] > 1
    assert last["eval/return"] > max(last["eval/heavy/return"], last["eval/windy/return"])
    cli("export", "run")
    inputs = {
        f"observation/{k}": np.ones((1, 2, 2)) for k in ("elbow", "hand", "speeds", "to_goal")
    }
    (exported,) = onnxruntime.InferenceSession("run/policy.onnx").run(None, inputs)
    seen = {name.partition("/")[2]: np.ones(2) for name in inputs}
    assert exported[0] == pytest.approx(rlrun.load_policy("run").act(seen), abs=1e-4)


def test_random_orders_repeat_after_a_resume_though_they_need_a_reset_first():
    class Late(hooks.Levels):
        def set_level(self, level):
            self.level = level + 0 * self.t

    random_level = hook_that(lambda run: run.call_envs("set_level", np.random.randint(99)))
    run = train(**LEVELS | {"env": Late}, callbacks=[random_level], runtime="inline")
    expected = levels_of(run)
    again = rlrun.resume(run.path / "checkpoints/120", env=Late, callbacks=[random_level])
    assert levels_of(again) == expected and len(set(expected[0])) > 5


def test_hindsight_relabels_with_the_reward_that_was_ordered():
    class Priced(BitFlip):
        bonus = 0

        def set_bonus(self, bonus):
            self.bonus = bonus

        def compute_reward(self, *arguments):
            bonuses.add(self.bonus) if np.ndim(arguments[0]) > 1 else None
            return super().compute_reward(*arguments)

    bonuses, order = set(), hook_that(lambda run: run.call_envs("set_bonus", run.step // 100))
    train("dqn", env=Priced, replay__her="future", callbacks=[order], runtime="inline")
    assert bonuses == {0, 1}


def test_an_instance_with_other_arguments_is_named_and_lets_a_stopped_run_go_on(capsys):
    run = train(callbacks=[hooks.Stop(40)], runtime="inline")
    assert rlrun.resume(run, callbacks=[hooks.Stop(40)]).steps == 40
    assert rlrun.resume(run, callbacks=[hooks.Stop(80)]).steps == 80
    assert "callbacks.0._target_ has changed" in capsys.readouterr().out


def test_a_call_that_fails_in_the_environment_can_be_dropped():
    bad = hook_that(lambda run: run.call_envs("harder", by="no"))
    with pytest.raises(rlrun.RunError, match="TypeError"):
        train(env=LEVELS["env"], callbacks=[bad], run_dir="run")
    assert rlrun.resume("run", callbacks=[]).steps == 160


def test_the_state_of_one_callback_is_not_given_to_another():
    run = train(env=LEVELS["env"], callbacks=[hooks.Climb] * 2, runtime="inline")
    with pytest.raises(rlrun.InputError, match="more callbacks of the class Climb"):
        rlrun.resume(run, steps=200, callbacks=[hooks.Climb])
