"""An environment behaves in a run as it does in a plain script."""

import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from helpers import (
    ROOT,
    background,
    cli,
    last_checkpoint,
    metrics,
    overrides,
    plan_for,
    policy_bytes,
    stored_rows,
    tiny,
    train,
    wait_until,
    write,
)
from PIL import Image
from real_envs import Keeping, Plain

import rlrun
from rlrun.cli import check, render
from rlrun.cli import eval as evaluate
from rlrun.data.values import freeze, thaw
from rlrun.policy.network import PolicyNetwork, to_arrays
from rlrun.workers.evaluator import Evaluator

REAL = ROOT / "tests" / "real_envs.py"


def real(name, algo="dqn", logs=False, **arguments):
    log = {"log": os.getcwd()} if logs else {}
    return tiny(algo, env=f"{REAL}:{name}", env_args=arguments | log)


def lines(name):
    return Path(name).read_text().splitlines()


def report_of(capsys, *arguments):
    capsys.readouterr()
    check.run([*arguments])
    return capsys.readouterr().out


def is_running(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("method", [None, "spawn", "forkserver"])
def test_it_may_start_processes_and_end_them(method):
    cli("train", *overrides(real("Parent", logs=True, method=method)))
    assert lines("ended") == [str(-signal.SIGTERM)] * 3  # The trial, the actor and the evaluator.


def test_each_instance_sees_a_plain_scripts_process_and_cannot_change_the_runs(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    for name in ("one", "two"):
        cli("train", *overrides(real("Looking", logs=True)))
        Path("seen").rename(name)
    seen = [json.loads(line) for line in lines("one") + lines("two")]
    plain = {"arguments": [], "method": None, "folder": os.getcwd(), "driver": None, "marked": None}
    assert len(seen) == 6 and all(each == plain | {"hash": seen[0]["hash"]} for each in seen)
    assert len(list(Path("outputs").glob("*/policy.safetensors"))) == 2


def test_what_its_file_does_when_imported_holds_for_every_instance():
    write("home/data", "5")
    write(
        "home/mine.py",
        "import multiprocessing, os, gymnasium\nos.chdir(os.path.dirname(__file__))\n"
        "os.environ['ITS_OWN'] = 'set'\nmultiprocessing.set_start_method('spawn')\n"
        "def make():\n    assert os.environ['ITS_OWN'] and open('data').read()\n"
        "    return gymnasium.make('CartPole-v1')",
    )
    cli("train", *overrides(tiny("ppo", env="home/mine.py:make", run_dir="run")))
    cli("eval", "run", "episodes=1", "save=played")
    assert Path("played").exists()


@pytest.mark.parametrize("runtime", ["processes", "inline"])
def test_the_caller_is_left_as_it_was(runtime):
    def state():
        generators = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )
        torchs = torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_num_threads()
        process = os.getcwd(), dict(os.environ), list(sys.argv), signal.getsignal(signal.SIGUSR1)
        return generators, torchs, process, multiprocessing.get_start_method(allow_none=True)

    before = state()
    run = rlrun.train(**real("Looking", logs=True), runtime=runtime)
    rlrun.load_policy(rlrun.resume(run, steps=200)).act(np.zeros(1))
    train(env="dmc/cartpole-balance", steps=20, runtime=runtime)
    assert state() == before


def test_the_callers_settings_of_torch_do_not_reach_the_run():
    expected = policy_bytes(train(runtime="inline"))
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            run = train(runtime="inline")
            assert rlrun.load_policy(run).act(np.zeros(3)).shape == (1,)
    finally:
        torch.set_default_dtype(torch.float32)
    assert policy_bytes(run) == expected


def test_an_id_that_the_script_or_its_package_registered_trains():
    registering = (
        f"import sys; sys.path.append({str(REAL.parent)!r})\nimport gymnasium, real_envs\n"
    )
    write(
        "theirs/__init__.py",
        registering
        + "class Env(real_envs.Plain): pass\ngymnasium.register('Theirs-v0', 'theirs:Env')",
    )
    write(
        "script.py",
        registering + "import rlrun, theirs\nclass Mine(real_envs.Plain): pass\n"
        "gymnasium.register('Mine-v0', '__main__:Mine', max_episode_steps=4)\n"
        f"settings = {tiny('dqn')!r}\nfor name in ('Mine', 'Theirs'):\n"
        "    rlrun.train(**settings | dict(env=name + '-v0', run_dir=name))",
    )
    subprocess.run([sys.executable, "script.py"], check=True)
    assert {row["episode/length"] for row in metrics("Mine", "episode/length")} == {4}
    cli("eval", Path("Theirs").resolve(), "episodes=1", cwd="/")


@pytest.mark.parametrize(
    ("arguments", "runtime", "status"),
    [
        ({"at": 1}, "processes", 2),
        ({"at": 50}, "inline", 1),
        ({"at": 50, "thread": True}, "processes", 1),
    ],
)
def test_one_that_calls_exit_is_named(arguments, runtime, status):
    settings = real("Quitting", **arguments) | {"runtime": runtime, "run_dir": "run"}
    result = cli("train", *overrides(settings), status=status)
    assert "sys.exit(" in result.stderr and "real_envs.py" in result.stderr
    assert status == 2 or last_checkpoint("run").progress.step == 40


def test_close_gets_its_time_and_a_crashed_actor_leaves_no_program():
    rlrun.train(**real("Owning", logs=True, seconds=2.5, crashes_at=50) | {"eval": {"episodes": 2}})
    programs = [*map(int, lines("started"))]
    assert len(programs) == 4 and len(lines("closed")) == 3 and not any(map(is_running, programs))


def test_an_actor_that_is_stopped_in_its_round_closes():
    settings = real("Owning", logs=True) | {"steps": 10**7, "actors": {"steps": 900_000}}
    with background("train", *overrides(settings)) as process:
        wait_until(lambda: Path("started").exists() and len(lines("started")) == 3)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 128 + signal.SIGTERM
    assert len(lines("closed")) == 3


def test_a_replacement_that_cannot_start_is_given_up():
    settings = real("LosesServer", logs=True) | {"max_restarts": 1, "run_dir": "run"}
    with pytest.raises(rlrun.RunError, match=r"hung for .* while starting its environment"):
        rlrun.train(**settings, **{"actors.timeout": 0.5})
    assert last_checkpoint("run").progress.step == 40


def test_each_live_instance_gets_a_number_of_its_own():
    settings = real("Listening", logs=True, number=100) | {"env_index_arg": "number"}
    settings |= {"actors": {"count": 2, "envs": 2, "steps": 20}, "gif": {"every": 80}}
    run = rlrun.train(**settings | {"eval": {"episodes": 3}})
    assert run.score is not None and list(run.path.glob("gifs/*.gif"))
    assert set(lines("numbers")) == {str(number) for number in range(100, 106)}


def test_an_exclusive_environment_is_evaluated_and_filmed_once_its_actor_has_closed_it(capsys):
    settings = real("Listening", "ppo", logs=True) | {"env_exclusive": True, "gif": {"every": 40}}
    del settings["actors"]
    run = rlrun.train(**settings | {"eval": {"every": 40, "episodes": 3}})
    assert [row["step"] for row in metrics(run, "eval/return")] == [run.steps]
    assert len(list(run.path.glob("gifs/*.gif"))) == 1 and len(lines("numbers")) == 4
    assert "failed" not in capsys.readouterr().out
    with pytest.raises(rlrun.InputError, match=r"actors\.count needs another"):
        plan_for(settings | {"actors.count": 2})


def test_the_error_the_run_and_check_point_to_the_remedies_for_several_instances(capsys):
    remedies = "env_index_arg.*env_exclusive"
    with pytest.raises(rlrun.RunError, match=f"Address already in use.*{remedies}"):
        rlrun.train(**real("Listening", logs=True) | {"actors": {"count": 2}})
    assert "opens a socket" in capsys.readouterr().out
    listening = (f"env={REAL}:Listening", f"env_args.log={os.getcwd()}")
    assert "A second instance failed" in report_of(capsys, *listening)
    assert "Side by side" not in report_of(capsys, *listening, "env_index_arg=number")
    report = report_of(capsys, f"env={REAL}:OneRobot")
    assert "shared simulator" in report and "env_exclusive" in report


@pytest.mark.parametrize("steps", [20, 13])  # At the start of an episode, and within one.
@pytest.mark.parametrize("name", ["Keeping", "wrapped", "wrapped_vector"])
def test_what_outlives_episodes_resumes_to_the_bit(name, steps, capsys):
    settings = real(name) | {"actors": {"envs": 2, "steps": steps, "reset_every": 30}}
    settings |= {"steps": 16 * steps, "checkpoint": {"every": 10 * steps}}
    run = rlrun.train(**settings | {"eval": {"every": 4 * steps, "episodes": 5, "envs": 2}})
    expected = policy_bytes(run), [row["eval/return"] for row in metrics(run, "eval/return")]
    rlrun.resume(run.path / "checkpoints" / str(10 * steps))
    assert (
        policy_bytes(run),
        [row["eval/return"] for row in metrics(run, "eval/return")],
    ) == expected
    assert "state_dict" not in capsys.readouterr().out


@pytest.mark.parametrize("steps", [20, 13])
@pytest.mark.parametrize("shows", ["reward", "info"])
def test_a_hidden_curriculum_is_found_by_a_resume_and_by_check(shows, steps, capsys):
    run = rlrun.train(**real("Hardening", shows=shows) | {"actors": {"steps": steps}})
    rlrun.resume(run, steps=200)
    output = capsys.readouterr().out
    assert "state_dict()" in output and ("return=" if shows == "reward" else "level=") in output
    assert last_checkpoint(run).progress.exact == (shows == "info")
    report = report_of(capsys, f"env={REAL}:Hardening", f"env_args.shows={shows}")
    assert f"Seeds repeat  no: {shows}" in report and "state_dict()" in report


def test_check_finds_no_fault_with_a_curriculum_that_is_saved(capsys):
    report = report_of(capsys, f"env={REAL}:wrapped")
    assert "Seeds repeat  yes" in report and "Side by side" not in report


def test_lasting_state_reads_back_with_its_types_or_is_named():
    state = {
        1: (np.float32(0.1), [2**100, None, "é"]),
        "a": np.arange(6, dtype="u2").reshape(2, 3).T,
    }
    state |= {"t": torch.ones(2), "nan": float("nan"), "set": {3}, "none": np.zeros((0, 2))}
    assert repr(thaw(json.loads(json.dumps(freeze(state, "state"))))) == repr(state)

    class Unstorable(Keeping):
        def state_dict(self):
            return {"parts": [1, object()]}

    with pytest.raises(rlrun.InputError, match=r"state_dict\(\)\['parts'\]\[1\] is a object"):
        plan_for({"env": Unstorable})


def test_tensors_train_and_nothing_in_info_ends_a_run():
    run = rlrun.train(**real("Unruly"))
    row = metrics(run, "episode/return")[0]
    assert row["episode/success"] == row["episode/half"] == 1 and len(row) == 3 + 5
    (rows,) = stored_rows(run)
    assert (rows["observation"][:, 0] == rows["t"]).all()
    assert (rows["reward"] == rows["action"].clip(0)).all()


@pytest.mark.parametrize(
    ("bad", "named"),
    [("none", "observation is"), ("text", "observation is"), ("reward", "reward None")],
)
def test_a_value_that_cannot_be_stored_is_named(bad, named):
    with pytest.raises(rlrun.RunError, match=f"{named}.*at step 5 of an episode"):
        rlrun.train(**real("Unruly", bad=bad), runtime="inline")


@pytest.mark.parametrize("mode", [None, "SameStep", "NextStep"])
@pytest.mark.parametrize("by", ["method", "observation", "steps"])
def test_a_mask_is_used_however_it_is_given(by, mode):
    settings = real("forbidding_vector", by=by, mode=mode) if mode else real("forbidding", by=by)
    run = rlrun.train(**settings | {"actors": {"envs": 2, "steps": 20}}, runtime="inline")
    assert {row["episode/return"] for row in metrics(run, "episode/return")} == {0} == {run.score}
    if by == "observation":
        policy = rlrun.load_policy(run)
        assert [policy.act({"seen": [0], "action_mask": mask}) for mask in np.eye(3)] == [0, 1, 2]


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
def test_a_wrapper_that_normalizes_is_warned_of(wrapper):
    plan = plan_for({"env": lambda: getattr(gym.wrappers, wrapper)(Plain())})
    assert any(wrapper in notice and "obs.normalize" in notice for notice in plan.notices)


def stacked_colour():
    pictures = gym.wrappers.AddRenderObservation(gym.make("CartPole-v1", render_mode="rgb_array"))
    return gym.wrappers.FrameStackObservation(gym.wrappers.ResizeObservation(pictures, (20, 30)), 4)


def scaled_atari():
    return gym.wrappers.AtariPreprocessing(
        gym.make("ale_py:ALE/Pong-v5", frameskip=1), scale_obs=True
    )


@pytest.mark.parametrize(
    ("make", "shape"), [(stacked_colour, (12, 20, 30)), (scaled_atari, (1, 84, 84))]
)
def test_stacked_and_scaled_frames_are_images(make, shape):
    policy = rlrun.load_policy(train("dqn", env=make, steps=60, runtime="inline"))
    assert policy.spec.image_shapes == {"observation": shape} and not policy.spec.vector_size
    seen, _ = make().reset(seed=0)
    image = policy.network.features({"observation": torch.tensor(seen)[None, None]})["observation"]
    last = seen[-1, ..., -1] / 255 if seen.ndim == 4 else seen
    np.testing.assert_allclose(image[0, -1] + 0.5, last, atol=1e-6)


def test_blank_images_and_frames_are_reported(capsys):
    train("dqn", env=f"{REAL}:Dark", steps=20, gif__enabled=True)
    output = capsys.readouterr().out
    assert "observation was a blank image" in output and "frame of the video is blank" in output
    assert "only blank frames" in report_of(capsys, f"env={REAL}:Dark")


def test_every_atari_id_gets_the_preset_and_a_player_that_never_fires_still_ends_its_game():
    plan = plan_for({"env": "BreakoutNoFrameskip-v4", "algo": "dqn"})
    assert plan.task.spec.image_shapes == {"observation": (4, 84, 84)} and plan.config.reward_clip
    task = plan_for({"env": "ALE/Breakout-v5", "algo": "dqn"}).task
    weights = to_arrays(PolicyNetwork(task.config, task.spec))
    for part in ("weight", "bias"):  # So that it does nothing.
        weights[f"actor.values.head.2.{part}"][...] = 0
    assert not Evaluator(None, task, 1).evaluate(weights, 0).cut


def test_messages_give_the_remedy(capsys):
    with pytest.raises(rlrun.InputError, match="env=PACKAGE:Unheard-v0"):
        plan_for({"env": "Unheard-v0"})

    class TextOnly(Plain):
        metadata = {"render_modes": ["ansi"]}

        def __init__(self, render_mode=None):
            assert render_mode in (None, "ansi")

    gym.register("TextOnly-v0", TextOnly)
    assert "no rgb_array" in report_of(capsys, "env=TextOnly-v0")
    variables = {k: v for k, v in os.environ.items() if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
    report = cli("check", "env=shimmy:dm_control/cartpole-balance-v0", env=variables).stdout
    assert "Renders       yes" in report


HIGHWAY = {"observation_shape": [32, 16], "stack_size": 2, "weights": [0.3, 0.6, 0.1], "scaling": 1}
THIRD_PARTIES = {
    "highway_env:highway-fast-v0": {
        "config": {"observation": {"type": "GrayscaleObservation"} | HIGHWAY}
    },
    "MiniGrid-Empty-5x5-v0": {},
    "minatar:MinAtar/Breakout-v1": {},
}


@pytest.mark.parametrize("env", THIRD_PARTIES)
def test_third_party_environments_train_and_resume_to_the_bit(env, capsys):
    run = train("dqn", env=env, env_args=THIRD_PARTIES[env], steps=80, checkpoint__every=60)
    expected = policy_bytes(run)
    assert policy_bytes(rlrun.resume(run.path / "checkpoints" / "60")) == expected
    evaluate.run([str(run.path), "episodes=1"])
    render.run([str(run.path), "out=film.gif", "seconds=1"])
    output = capsys.readouterr()
    assert not {"exact", "blank", "state_dict"} & {
        *(output.out + output.err).replace(".", " ").split()
    }
    (rows,) = stored_rows(run)
    with Image.open("film.gif") as film:
        assert np.std(film) and next(v for k, v in rows.items() if v.ndim > 2).std()
