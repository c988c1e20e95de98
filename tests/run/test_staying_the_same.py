"""A run stays the run that it was, or says what has changed."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from helpers import (
    ENVS,
    ROOT,
    background,
    cli,
    command,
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
    write,
)

import rlrun
from rlrun.cli import plot, sweep
from rlrun.config import sweeps
from rlrun.store import checkpoints
from rlrun.system import machine
from rlrun.system.signals import heeding_stops

SLOW = tiny(env=f"{ENVS}:Counting", env_args={"delay": 0.004}, steps=600, checkpoint__every=100)
PENDULUM = "import gymnasium, gravity\nmake = lambda: gymnasium.make('Pendulum-v1', g=gravity.G)\n"


def test_a_live_run_that_is_moved_goes_on_there_and_leaves_its_successor_alone():
    with background("train", *overrides(SLOW), "run_dir=run", "gif.enabled=true") as first:
        wait_until(lambda: Path("run/checkpoints/100").exists())
        first.send_signal(signal.SIGSTOP)
        Path("run").rename("moved")
        second = train(run_dir="run")
        before = {path: path.read_bytes() for path in second.path.rglob("*") if path.is_file()}
        first.send_signal(signal.SIGCONT)
        assert first.wait() == 0 and first.stdout.read().rstrip().endswith("moved")
    assert before == {path: path.read_bytes() for path in second.path.rglob("*") if path.is_file()}
    assert policy_bytes("moved") == policy_bytes(rlrun.train(**SLOW))
    assert step_of("moved") == 600 and list(Path("moved").glob("gifs/*_600.gif"))


@pytest.mark.parametrize("harm", ["edited", "cut"])
def test_a_config_that_was_changed_by_hand_is_refused(harm):
    file = train(runtime="inline", algo__lr=0.01).path / "config.yaml"
    text = file.read_text()
    file.write_text(
        text.replace("lr: 0.01", "lr: 0.02") if harm == "edited" else text[: text.index("  lr:")]
    )
    with pytest.raises(rlrun.InputError, match=r"edited or cut.*algo\.lr was 0\.01"):
        rlrun.resume(file.parent, steps=200)


def test_an_edit_to_a_setting_that_may_change_is_named(capsys):
    file = train(runtime="inline").path / "config.yaml"
    file.write_text(file.read_text().replace("threads: 1", "threads: 2"))
    assert not last_checkpoint(rlrun.resume(file.parent, steps=200)).progress.exact
    assert "threads was 1 and is 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("file", "named"), [("mine.py", "file of env"), ("gravity.py", "file gravity.py"), (None, None)]
)
def test_a_changed_source_is_named_and_a_moved_one_is_not(file, named):
    write("code/mine.py", PENDULUM)
    write("code/gravity.py", "G = 10\n")
    cli("train", *overrides(tiny(env="code/mine.py:make", run_dir="run")))
    Path("code").rename("elsewhere")
    if file:
        write(f"elsewhere/{file}", Path("elsewhere", file).read_text() + "UNUSED = 1\n")
    output = cli("resume", "run", "steps=200", "env=elsewhere/mine.py:make").stdout
    assert last_checkpoint("run").progress.exact == (not file)
    assert f"the {named} has changed" in output if file else "exact" not in output


def test_a_source_that_changes_under_a_live_run_is_named_when_a_worker_imports_it():
    shutil.copy(ENVS, "mine.py")
    with background("train", *overrides(SLOW), "env=mine.py:Counting", "run_dir=run") as process:
        wait_until(lambda: Path("run/checkpoints/100").exists())
        write("mine.py", ENVS.read_text() + "# Edited.\n")
        for worker in psutil.Process(process.pid).children(recursive=True)[2:]:
            worker.kill()
        assert process.wait() == 0 and "the file of env has changed" in process.stdout.read()
    assert not last_checkpoint("run").progress.exact


def test_another_package_or_processor_is_named(monkeypatch, capsys):
    run = train(runtime="inline")
    monkeypatch.setattr(np, "__version__", "2.99")
    monkeypatch.setattr(machine, "processor", lambda: "Abacus")
    assert not last_checkpoint(rlrun.resume(run, steps=200)).progress.exact
    output = capsys.readouterr().out
    assert "and is 2.99; the processor was" in output and "and is Abacus" in output


def test_another_lambda_is_named_and_the_same_one_is_not(capsys):
    def with_gravity(g):
        train(env=lambda: gym.make("Pendulum-v1", g=g), run_dir="run", runtime="inline")
        return capsys.readouterr().out

    with_gravity(10)
    assert "changed" not in with_gravity(10)
    assert "the definition of env has changed" in with_gravity(3)


@pytest.mark.parametrize("saved", [0, 80])
def test_init_from_a_killed_run_takes_everything_from_one_moment(saved):
    source = train(checkpoint__every=80, checkpoint__keep=9, runtime="inline")
    for step in (80, 160)[bool(saved) :]:
        shutil.rmtree(source.path / "checkpoints" / str(step))
    start = (
        train(init_from=source.path, checkpoint__keep=9, runtime="inline").path / "checkpoints/0"
    )
    moment = source.path / "checkpoints/80" if saved else source.path
    assert same_arrays(weights(start), weights(moment))
    if saved:
        key = "algorithm/critics.members.0.0.weight"
        assert (checkpoints.load(start).learner[key] == checkpoints.load(moment).learner[key]).all()


def test_dqns_warm_up_is_played_by_the_policy_that_it_starts_from():
    source = train("dqn", runtime="inline")
    (rows,) = stored_rows(train("dqn", init_from=source.path, steps=40, algo__epsilon=0))
    chosen = [*map(rlrun.load_policy(source).act, rows["observation"][:-1])]
    assert (rows["action"][1:, 0] == chosen)[rows["t"][1:] > 0].all()


def test_a_passing_fault_of_the_compiler_or_its_cache_rewrites_nothing(monkeypatch, capsys):
    run = train("ppo", compile=True, checkpoint__every=80)
    expected, earlier = policy_bytes(run), run.path / "checkpoints" / "80"
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert policy_bytes(rlrun.resume(earlier)) == expected  # From the cache.
    monkeypatch.setenv("RLRUN_CACHE", "/dev/null/cache")
    rlrun.resume(earlier)
    assert capsys.readouterr().out.count("no longer exact") == 1
    monkeypatch.delenv("CXX")
    assert policy_bytes(rlrun.resume(earlier)) == expected and last_checkpoint(run).progress.exact


@pytest.mark.parametrize("more", [{}, {"replay__prioritized": True, "obs__frame_stack": 3}])
def test_a_damaged_old_chunk_costs_only_its_rows(more):
    run = train(env=f"{ENVS}:Counting", steps=400, checkpoint__every=100, actors__envs=2, **more)
    before = stored_rows(run)
    name = list(last_checkpoint(run).chunks)[1]
    with (run.path / "checkpoints/400" / name).open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\xff")
    with pytest.raises(rlrun.InputError, match=r"rlrun resume .*checkpoints/400 salvage=true"):
        rlrun.resume(run, steps=600)
    assert not last_checkpoint(rlrun.resume(run, steps=600, salvage=True)).progress.exact
    for old, new in zip(before, stored_rows(run), strict=True):
        is_step, (seed, t, _) = new["t"] > 0, new["observation"].T
        assert 240 - 10 <= is_step.sum() <= 260
        assert (np.diff(seed)[is_step[1:]] == 0).all() and (np.diff(t)[is_step[1:]] == 1).all()
        kept = is_step[: len(old["t"])]
        assert (new["observation"][: len(kept)][kept] == old["observation"][kept]).all()
    if more:
        priorities = last_checkpoint(run).learner["feed/values"]
        assert np.count_nonzero(priorities) == sum(
            (rows["t"] > 0).sum() for rows in stored_rows(run)
        )


def test_a_row_of_the_metrics_that_was_cut_short_is_dropped():
    file = train(runtime="inline").path / "metrics.jsonl"
    os.truncate(file, file.stat().st_size - 9)
    rlrun.resume(file.parent, steps=200)
    assert [*map(json.loads, file.read_text().splitlines())][-1]["step"] == 200


def test_many_checkpoints_leave_few_chunks_and_the_same_rows():
    settings = {"steps": 800, "actors__steps": 2, "runtime": "inline"}
    often, once = train(**settings, checkpoint__every=2), train(**settings)
    assert len(list(often.path.glob("checkpoints/800/rows-*"))) <= 12
    (rows,), (same,) = stored_rows(often), stored_rows(once)
    assert same_arrays(rows | {"time": 0}, same | {"time": 0})


def test_a_launcher_is_given_every_signal_that_came_while_the_run_was_saved(monkeypatch):
    def stopped_twice(_):
        with heeding_stops() as request:
            if not passed_on:
                signal.raise_signal(signal.SIGTERM)
                signal.raise_signal(signal.SIGUSR2)
            request.raise_if_made()
        return rlrun.Run(Path(), 0, 1.0, 1.0)

    passed_on, numbers = [], (signal.SIGTERM, signal.SIGUSR2)
    handlers = [
        signal.signal(number, lambda number, _: passed_on.append(number)) for number in numbers
    ]
    monkeypatch.setattr(sweep.launch, "train", stopped_twice)
    monkeypatch.setattr(sweep, "compose_run", lambda request: request)
    try:
        assert sweep.run_one(None) == 1 and passed_on == [*numbers]
    finally:
        [*map(signal.signal, numbers, handlers)]


@pytest.mark.parametrize(
    ("redirection", "more"),
    [
        (">&- 2>&-", ()),
        (">/dev/full", ("-m", "seed=0,1", "hydra.sweep.dir=run")),
        ("| head -1", ()),
    ],
)
def test_a_run_goes_on_whatever_becomes_of_its_output(redirection, more):
    write(
        "loud.py",
        f"import sys; sys.path.append({str(ENVS.parent)!r})\nfrom toy_envs import Faulty\n"
        "class Loud(Faulty):\n"
        "    def step(self, action): return print('x' * 999) or super().step(action)",
    )
    arguments = {"fault": "SIGKILL", "at": 70, "marks": "."}
    settings = tiny(env="loud.py:Loud", env_args=arguments, gif__enabled=True)
    line = command("train", *overrides(settings), *(more or ["run_dir=run"]))
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONUNBUFFERED"}
    script = f'set -o pipefail; "$@" {redirection}'
    subprocess.run(["bash", "-c", script, "-", *line], check=True, env=variables, timeout=200)
    runs = [path.parent for path in Path("run").rglob("config.yaml")]
    assert runs and all(metrics(run)[-1]["step"] == 160 and any(run.glob("gifs/*")) for run in runs)


def test_a_child_that_the_command_inherited_is_spared():
    script = '(sleep 1; touch spared) & exec "$@"'
    subprocess.run(["bash", "-c", script, "-", *command("--version")], check=True)
    wait_until(Path("spared").exists, 30)


BOMB = "vars:\n  a0: &a0 [x, x]\n" + "".join(
    f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)
TOO_MUCH = {
    "actors.count=1e4": "at most 4096",
    "algo.hidden=[1e6]": "at most 65536",
    "algo.hidden=[65536,65536,65536,65536,65536,65536,65536,65536,65536]": "algo.hidden would need",
    "algo=dqn algo.batch_size=1e11": "algo.batch_size would need",
    "-m seed=range(1000000000)": "limit is 100,000",
    "-m seed=range(1000) steps=range(1,1000)": "limit is 100,000",
    "-cn swept.yaml": "limit is 100,000",
    "-cn bomb.yaml": "limit of 100,000 values",
    "-cn deep.yaml": "limit of 50 levels",
    "-cn loop.yaml": "limit of 50 levels",
}


@pytest.mark.parametrize("arguments", TOO_MUCH)
def test_what_is_beyond_a_limit_is_refused_at_once(arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    write("bomb.yaml", BOMB)
    write("deep.yaml", f"vars: {'[' * 2000}{']' * 2000}")
    write("loop.yaml", "vars: &a {b: *a}")
    write("swept.yaml", "hydra: {mode: MULTIRUN, sweeper: {params: {seed: range(1000000000)}}}")
    result = cli("train", *arguments.split(), status=2, preexec_fn=cap)
    assert TOO_MUCH[arguments] in result.stderr and not Path("outputs").exists()


def test_names_stay_text_in_plots_and_fit_in_file_names():
    run = train(runtime="inline")
    with (run.path / "metrics.jsonl").open("a") as file:
        file.write(json.dumps({"step": 160, "episode/$x_y_z$": 1}) + "\n")
    plot.run([str(run.path), "y=episode/$x_y_z$", "out=curves.png"])
    names = {sweeps._name([f"vars.name={'語' * 89}{last}"]) for last in "日本"}
    for name in names:
        Path(f"{name}.log").touch()
    assert Path("curves.png").exists() and len(names) == 2


def test_a_run_of_an_earlier_version_keeps_its_way_of_reading_the_environment(monkeypatch):
    from rlrun.envs.checks import probe

    settings = tiny(
        "dqn", env=f"{ROOT}/tests/real_envs.py:forbidding", env_args={"by": "observation"}
    )
    with monkeypatch.context() as earlier:
        earlier.setattr(probe, "with_mask", lambda leaves, *_: leaves)
        run = rlrun.train(**settings)
    assert not rlrun.load_policy(rlrun.resume(run, steps=200)).spec.mask
    assert (
        subprocess.run([sys.executable, "-m", "rlrun", "eval", run.path, "episodes=1"]).returncode
        == 0
    )
