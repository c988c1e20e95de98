import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from helpers import (
    ENVS,
    background,
    cli,
    group_of,
    last_checkpoint,
    overrides,
    policy_bytes,
    step_of,
    tiny,
    train,
    wait_until,
    write,
)

import rlrun
from rlrun.cli import sweep as sweep_command
from rlrun.cli import train as train_command
from rlrun.config.request import Request
from rlrun.run.setup.plan import compose_run

SLOW = {"env": f"{ENVS}:Counting", "env_args": {"delay": 0.005}, "steps": 600}
HASHED = """
import gymnasium
def make():
    def noted(reward):
        print(hash("text"), file=open("hashes", "a"), flush=True)
        return reward
    return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), noted)
"""


def test_a_failed_job_spares_the_others_and_only_it_is_run_again(tmp_path):
    settings = tiny(env=f"{ENVS}:Faulty", env_args={"fault": "raise", "marks": str(tmp_path)})
    arguments = (
        "train",
        "-m",
        *overrides(settings),
        "env_args.at=0,70",
        "hydra.sweep.dir=my sweep é",
    )
    assert "env_args.at=70: FAILED" in cli(*arguments, status=1).stdout
    finished = Path("my sweep é/env_args.at=0")
    logged = (finished / "metrics.jsonl").read_bytes()
    assert cli(*arguments).stdout.count("finished, with return") == 2
    assert (finished / "metrics.jsonl").read_bytes() == logged
    assert policy_bytes(finished) == policy_bytes(
        rlrun.train(**settings | {"env_args": settings["env_args"] | {"at": 0}})
    )


def test_an_interrupted_sweep_saves_its_jobs():
    with background(
        "train", *overrides(tiny(**SLOW | {"steps": 10**6})), "-m", "seed=0,1,2"
    ) as sweep:
        wait_until(lambda: any(map(step_of, Path("outputs").glob("*/seed=0"))))
        os.killpg(sweep.pid, signal.SIGINT)
        assert sweep.wait() == 130 and not group_of(sweep)
    assert last_checkpoint(next(Path("outputs").glob("sweep-*/seed=0"))).progress.step > 0


@pytest.mark.parametrize("names", [["SIGUSR2"], ["SIGTERM", "SIGUSR2"]])
def test_a_job_that_submitit_pre_empts_saves_and_carries_on(names):
    launcher = (
        "hydra/launcher=submitit_local",
        "hydra.launcher.timeout_min=100",
        "hydra.sweep.dir=sweep",
    )
    with background("train", "-m", *overrides(tiny(**SLOW)), "seed=range(3,4)", *launcher) as sweep:
        wait_until(lambda: step_of("sweep/seed=3") or sweep.poll() is not None)
        family = psutil.Process(sweep.pid).children(recursive=True)
        job = next(each for each in family if "submitit.core._submit" in each.cmdline())
        for name in names:  # Slurm sends both, and the second may come while the run is saved.
            job.send_signal(signal.Signals[name])
            time.sleep(0.02)
        assert sweep.wait() == 0, sweep.stdout.read()
    log = Path("sweep/seed=3/train.log").read_text()
    assert f"stopped by {names[0]}" in log and "Resuming from" in log
    assert "Caught signal SIGUSR2" in "".join(map(Path.read_text, Path("sweep").rglob("*_log.out")))
    assert policy_bytes("sweep/seed=3") == policy_bytes(train(**SLOW, seed=3))


def jobs_of(monkeypatch, *arguments):
    """The config of each job by its folder, with nothing trained."""
    found = {}

    def compose_only(requests, folder):
        for config in (compose_run(request).config for request in requests):
            found[str(Path(config.run_dir).relative_to(folder))] = config
        return [0.0] * len(requests)

    monkeypatch.setattr(sweep_command, "run_many", compose_only)
    train_command.run(list(arguments))
    return found


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ("choice(sac,td3)", ["sac", "td3"]),
        ("glob(*)", ["bc", "ddpg", "distill", "dqn", "drq", "iql", "ppo", "pqn", "sac", "td3"]),
        ("glob(d*,exclude=dqn)", ["ddpg", "distill", "drq"]),
        ("auto,td3", ["auto", "td3"]),
    ],
)
def test_hydras_ways_to_sweep_the_algorithm(values, names, monkeypatch):
    jobs = jobs_of(monkeypatch, "-m", "env=Pendulum-v1", f"algo={values}", "~replay.her")
    assert list(jobs) == [f"algo={name}" for name in names]
    for name, config in zip(names, jobs.values(), strict=True):
        alone = compose_run(Request.from_python({"env": "Pendulum-v1", "algo": name})).config
        assert replace(config, run_dir=None) == alone


def test_each_environment_of_a_sweep_gets_its_own_algorithm_and_preset(monkeypatch):
    jobs = jobs_of(monkeypatch, "-m", "env=choice(CartPole-v1,Pendulum-v1)")
    found = {name: (config.algo.name, config.steps) for name, config in jobs.items()}
    assert found == {"env=CartPole-v1": ("ppo", 60_000), "env=Pendulum-v1": ("sac", 20_000)}


def test_a_file_can_ask_for_a_sweep_and_name_its_folders(monkeypatch):
    write(
        "grid.yaml",
        """
        env: Pendulum-v1
        vars: {number: "${hydra:job.num}"}
        hydra:
          mode: MULTIRUN
          sweep: {subdir: "${algo.name}-${algo.lr}-${env_args.g}"}
          sweeper: {params: {algo: "sac,td3", env_args.g: "range(9,11)"}}
        """,
    )
    jobs = jobs_of(monkeypatch, "--config-name", "grid")
    assert list(jobs) == ["sac-0.003-9", "sac-0.003-10", "td3-0.001-9", "td3-0.001-10"]
    assert [config.vars["number"] for config in jobs.values()] == [0, 1, 2, 3]


def test_override_dirname_holds_what_was_typed(monkeypatch):
    arguments = (
        "algo=ppo",
        "algo.clip=0.1,0.2",
        "hydra.sweep.subdir=${hydra.job.override_dirname}",
    )
    jobs = jobs_of(monkeypatch, "-m", *arguments)
    assert list(jobs) == ["algo.clip=0.1,algo=ppo", "algo.clip=0.2,algo=ppo"]


def test_joblib_gives_the_bits_of_a_plain_run():
    launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=sweep")
    cli("train", "-m", *overrides(tiny()), "seed=0,1", *launcher)
    assert policy_bytes("sweep/seed=1") == policy_bytes(train(seed=1))


def test_a_typed_sweep_dir_beats_the_run_dir_of_a_file(monkeypatch):
    write("old.yaml", "run_dir: old")
    jobs = jobs_of(monkeypatch, "-cn", "old", "-m", "seed=1,2", "hydra.sweep.dir=new")
    assert jobs["seed=2"].run_dir == str(Path("new/seed=2").resolve())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-cn=grid", "algo.name=ddpg"], "both algo and algo.name"),
        (["seed=0,1", "hydra.sweep.subdir=${algo.name}"], "Several jobs would train in"),
    ],
)
def test_a_sweep_whose_jobs_would_not_be_what_they_seem_is_refused(arguments, message):
    write("grid.yaml", "hydra: {sweeper: {params: {algo: 'sac,td3'}}}")
    with pytest.raises(rlrun.InputError, match=message):
        train_command.run(["-m", "env=Pendulum-v1", *arguments])


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file()}


def test_jobs_share_one_build_and_a_repeated_sweep_touches_no_finished_run(monkeypatch):
    monkeypatch.setenv("RLRUN_CACHE", str(Path("cache").resolve()))
    settings = overrides(tiny(compile=True, gif={"enabled": True, "seconds": 0.1}))
    arguments = ("train", "-m", *settings, "hydra.sweep.dir=sweep")
    cli(*arguments, "algo.lr=0.001,0.002")
    assert len(list(Path("cache").glob("*.so"))) == 2  # The update and the actor.
    before = files_of("sweep/algo.lr=0.001")
    assert cli(*arguments, "algo.lr=0.001,0.003").stdout.count("finished, with return") == 2
    assert files_of("sweep/algo.lr=0.001") == before
    assert "Compiling" not in Path("sweep/algo.lr=0.003/train.log").read_text()
    assert policy_bytes("sweep/algo.lr=0.003") == policy_bytes(train(compile=True, algo__lr=0.003))


def test_a_long_sweep_trains_before_its_last_job_is_composed_and_its_death_saves_its_jobs():
    settings = overrides(tiny(**SLOW | {"steps": 10**6}))
    with background("train", "-m", *settings, "seed=range(5000)", "hydra.sweep.dir=sweep") as sweep:
        wait_until(lambda: step_of("sweep/seed=0"))
        sweep.kill()
        wait_until(lambda: not group_of(sweep))
    assert last_checkpoint("sweep/seed=0").progress.step > 0


def test_a_variable_of_a_job_is_set_before_its_python_starts():
    write("hashed.py", HASHED)
    variables = ("vars.hash=1,2", "+hydra.job.env_set.PYTHONHASHSEED=${vars.hash}")
    cli("train", "-m", *overrides(tiny(env="hashed.py:make")), *variables)
    assert len(set(Path("hashes").read_text().split())) == 2


def test_a_sweep_with_no_valid_job_is_refused_and_leaves_nothing():
    result = cli(
        "train", "-m", "env=NoSuch-v0", "algo=sac", "seed=0,1", "hydra.sweep.dir=s", status=2
    )
    assert "NoSuch" in result.stderr and not Path("s").exists()
