"""Whatever stops a run, it ends with the same bits."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import (
    ENVS,
    ROOT,
    background,
    cli,
    group_of,
    last_checkpoint,
    metrics,
    overrides,
    policy_bytes,
    same_arrays,
    step_of,
    stored_rows,
    tiny,
    train,
    wait_until,
    weights,
)

import rlrun
from rlrun.config.schema import Config
from rlrun.formats import migrations
from rlrun.store.folder import RunFolder
from rlrun.system import machine, shared_memory

FEATURES = {
    "sac": tiny("sac", actors__count=2, actors__lag=2, replay__capacity=100, replay__n_step=3),
    "ddpg-ou": tiny("ddpg", algo__noise="ou", actors__envs=2),
    "dqn-her": tiny(
        "dqn",
        env="rlrun/BitFlip-v0",
        replay__her="future",
        replay__prioritized=True,
        replay__n_step=2,
        replay__capacity=90,
    ),
    "dqn-heads": tiny("dqn", env="rlrun/Fruit-v0"),
    "ppo-lstm": tiny(
        "ppo", algo__recurrent="lstm", algo__prev_actions=2, actors__lag=1, actors__envs=2
    ),
    "drq": tiny("drq", obs__pixels=True, obs__size=16, replay__compress=True, replay__capacity=70),
    "dmc": tiny("td3", env="dmc/reacher-easy", action_repeat=2),
    "mujoco": tiny("ppo", env="Hopper-v5"),
    "own": tiny(f"{ROOT}/examples/tqc.py:TQC", replay__prioritized=True),
}
SLOW = tiny(
    env=f"{ENVS}:Counting",
    env_args={"delay": 0.004, "longest": 70},
    steps=1200,
    actors__count=2,
    eval__every=400,
)


def episodes(run):
    return [(row["step"], row["episode/return"]) for row in metrics(run, "episode/return")]


def faulty(fault, **more):
    Path("marks").mkdir(exist_ok=True)
    return {
        "env": f"{ENVS}:Faulty",
        "env_args": {"fault": fault, "at": 70, "marks": "marks"} | more,
    }


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return rlrun.train(**SLOW, run_dir=tmp_path_factory.mktemp("undisturbed"))


@pytest.mark.parametrize("name", FEATURES)
def test_resuming_mid_episode_is_exact(name, capsys):
    run = rlrun.train(**FEATURES[name] | {"steps": 280, "checkpoint": {"every": 120, "keep": 9}})
    expected, state, logged = policy_bytes(run), last_checkpoint(run), episodes(run)
    rlrun.resume(run.path / "checkpoints" / "120")
    assert policy_bytes(run) == expected and episodes(run) == logged
    assert same_arrays(last_checkpoint(run).learner, state.learner)
    assert "no longer exact" not in capsys.readouterr().out
    assert list(run.path.glob("superseded/*/280/state.safetensors"))


def test_extending_has_no_second_warmup_and_says_that_schedules_stretch(capsys):
    run = rlrun.resume(train(), steps=320)
    assert "stretch" in capsys.readouterr().out and metrics(run)[-1]["updates"] == (320 - 40) // 4
    assert policy_bytes(run) == policy_bytes(train(steps=320))  # SAC has no schedule.


def test_an_episode_that_cannot_be_rebuilt_is_closed_and_the_run_says_so(capsys):
    run = train(**faulty("raise", at=0, repeatable=False))
    rlrun.resume(run, steps=320)
    assert capsys.readouterr().out.count("no longer exact") == 1
    (rows,) = stored_rows(run)
    assert (rows["t"] > 0).sum() == 320 and (rows["observation"][:, 1] == rows["t"]).all()
    assert not last_checkpoint(run).progress.exact


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
def test_a_signal_to_the_group_saves_first(name, undisturbed):
    with background("train", *overrides(SLOW), "run_dir=run") as process:
        wait_until(lambda: step_of("run"))
        os.killpg(process.pid, signal.Signals[name])
        assert process.wait() == 128 + signal.Signals[name]
        assert not group_of(process) and "Traceback" not in process.stdout.read()
    assert 0 < last_checkpoint("run").progress.step == step_of("run") < 1200
    assert policy_bytes(rlrun.resume("run")) == policy_bytes(undisturbed)


def test_a_second_ctrl_c_does_not_wait_for_a_long_turn():
    with background(
        "train", *overrides(tiny(algo__updates_per_step=1e5, run_dir="run"))
    ) as process:
        wait_until(lambda: step_of("run") == 40)
        while process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)
            time.sleep(0.5)
        assert process.returncode == 130 and last_checkpoint("run").progress.step == 0
        wait_until(lambda: not group_of(process), 10)


def test_killing_the_orchestrator_leaves_nothing_and_loses_nothing(undisturbed):
    with background("train", *overrides(SLOW), "run_dir=run", "checkpoint.every=280") as process:
        wait_until(lambda: step_of("run") > 300)
        with pytest.raises(rlrun.InputError, match="Another process"):
            rlrun.resume("run")
        process.kill()
        wait_until(lambda: not group_of(process), 10)
        assert not list(Path("/dev/shm").glob(f"torch_{process.pid}_*"))
    run = rlrun.resume("run")
    steps = [row["step"] for row in metrics(run)]
    assert steps == sorted(steps) and episodes(run) == episodes(undisturbed)
    assert policy_bytes(run) == policy_bytes(undisturbed)


def test_killing_every_worker_changes_nothing(undisturbed):
    with background("train", *overrides(SLOW), "run_dir=run", "checkpoint.every=200") as process:
        wait_until(lambda: step_of("run") > 200)
        for member in group_of(process):
            if member.pid != process.pid:
                member.kill()
        assert process.wait() == 0
    assert "The learner died" in Path("run/train.log").read_text()
    assert policy_bytes("run") == policy_bytes(undisturbed) and episodes("run") == episodes(
        undisturbed
    )


@pytest.mark.parametrize(
    ("fault", "cause"), [("SIGKILL", "SIGKILL"), ("SIGSEGV", "SIGSEGV"), ("hang", "hung")]
)
def test_a_lost_actor_redoes_its_round(fault, cause):
    healed = train(**faulty(fault, times=2), actors__timeout=0.5)
    assert (
        (healed.path / "train.log").read_text().count(cause)
        == 2
        == last_checkpoint(healed).progress.restarts
    )
    assert same_arrays(weights(healed), weights(train(**faulty(fault, at=0))))


def test_restarts_are_bounded():
    with pytest.raises(rlrun.RunError, match=r"SIGKILL.*max_restarts"):
        train(**faulty("SIGKILL", times=9), max_restarts=1, run_dir="run")
    assert last_checkpoint("run").progress.step >= 60


def test_an_error_in_the_environment_gives_its_traceback_a_checkpoint_and_exit_1():
    result = cli("train", *overrides(tiny(**faulty("raise"), run_dir="run")), status=1)
    assert 'envs.py", line' in result.stderr and "ZeroDivisionError: the reactor" in result.stderr
    assert last_checkpoint("run").progress.step == 60


def test_a_failed_evaluation_is_retried_then_skipped_and_a_failed_gif_is_survived(capsys):
    settings = {"env_args": {"fault": "raise", "at": 21}, "steps": 20, "eval__episodes": 50}
    run = train(env=f"{ENVS}:Faulty", **settings)
    output = capsys.readouterr().out
    assert output.count("The evaluator failed") == 2 and "skipped" in output and run.score is None
    assert train(env=f"{ENVS}:OneState", gif__enabled=True).steps == 160
    assert "No GIF was recorded. The environment does not render" in capsys.readouterr().out


def test_a_non_finite_loss_stops_the_run_and_replaces_no_checkpoint():
    with pytest.raises(rlrun.RunError, match="critic_loss is not finite at step"):
        train(**faulty("huge"), checkpoint__every=60, run_dir="run")
    assert last_checkpoint("run").progress.step == 60


def test_a_full_disk_leaves_the_last_checkpoint_whole(monkeypatch):
    write_bytes = Path.write_bytes

    def failing(path, content):
        if ".partial-120" in str(path):
            write_bytes(path, content[:100])
            raise OSError(28, "No space left on device")
        return write_bytes(path, content)

    with monkeypatch.context() as patch, pytest.raises(rlrun.RunError, match="No space"):
        patch.setattr(Path, "write_bytes", failing)
        train(checkpoint__every=60, checkpoint__keep=1, run_dir="run")
    assert os.listdir("run/checkpoints") == ["60"]
    assert policy_bytes(rlrun.resume("run")) == policy_bytes(train())


def test_a_truncated_checkpoint_gives_way_to_the_one_before(capsys):
    run = train(checkpoint__every=100)
    expected = policy_bytes(run)
    os.truncate(run.path / "checkpoints/160/state.safetensors", 1000)
    assert policy_bytes(rlrun.resume(run)) == expected
    output = capsys.readouterr().out
    assert "160/state.safetensors is damaged" in output and "at step 100" in output


@pytest.mark.parametrize("harm", ["flipped", "foreign", "newer"])
def test_a_file_that_cannot_be_trusted_is_refused_and_nothing_changes(harm, monkeypatch):
    with monkeypatch.context() as patch:
        if harm == "newer":
            patch.setattr(migrations, "FORMAT_VERSION", 99)
        run = train(checkpoint__keep=1, runtime="inline")
    for path in run.path.rglob("*.safetensors"):
        content = path.read_bytes()
        path.write_bytes(
            {"flipped": content[:-1] + bytes([content[-1] ^ 1]), "foreign": b"PK..."}.get(
                harm, content
            )
        )
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    for opening in (rlrun.resume, rlrun.load_policy):
        with pytest.raises(
            rlrun.InputError, match="Upgrade rlrun" if harm == "newer" else "damaged"
        ):
            opening(run)
    assert before == {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}


def test_checkpoints_write_only_new_rows_drop_old_ones_and_follow_the_clock():
    run = train(steps=1000, replay__capacity=200, checkpoint__every=100)
    older, newer = (
        {path.stat().st_ino for path in run.path.glob(f"checkpoints/{step}/rows-*")}
        for step in (900, 1000)
    )
    assert sorted(os.listdir(run.path / "checkpoints")) == ["1000", "900"]
    assert len(newer - older) == 1 and len(newer) <= 3
    by_clock = train(checkpoint__seconds=1e-9, checkpoint__keep=99)
    assert len(os.listdir(by_clock.path / "checkpoints")) == 9


def test_a_replay_that_does_not_fit_is_refused_with_the_bytes(tmp_path):
    with pytest.raises(rlrun.InputError, match=r"needs .*\(\d+ bytes\).*\(\d+ bytes\) is free"):
        train(steps=10**12, replay__capacity=10**12)
    assert not list(tmp_path.iterdir())


def test_a_small_dev_shm_changes_nothing(monkeypatch):
    expected = policy_bytes(train())
    monkeypatch.setattr(
        shared_memory.shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 0)
    )
    assert policy_bytes(train()) == expected


def test_many_actors_and_keys_fit_in_256_descriptors():
    Path("wide.py").write_text(
        f"import sys; sys.path.append({str(ENVS.parent)!r})\nfrom toy_envs import *\n"
        "def make(): return Strict(spaces.Dict({str(n): box(2, 1) for n in range(20)}), box(1, 1))"
    )
    arguments = overrides(tiny(env="wide.py:make", actors__count=8, steps=640, run_dir="run"))
    cli(
        "train",
        *arguments,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)),
    )
    assert step_of("run") == 640


def test_threads_follow_the_allowance(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    Path("membership").write_text("0::/slurm/job\n")
    Path("slurm").mkdir()
    Path("slurm/cpu.max").write_text("200000 100000\n")
    assert machine.cpu_allowance() == 2
    Path("slurm/cpu.max").write_text("max 100000\n")
    assert machine.cpu_allowance() == 64


def test_ten_launches_at_once_get_ten_folders():
    with ThreadPoolExecutor(10) as pool:
        assert len(set(pool.map(RunFolder.create, [Config()] * 10))) == 10


def test_chaos():
    chaos = [sys.executable, ROOT / "tests" / "stress" / "chaos.py", "--signals", "8", "dqn"]
    assert (
        "identical" in subprocess.run(chaos, check=True, stdout=subprocess.PIPE, text=True).stdout
    )
