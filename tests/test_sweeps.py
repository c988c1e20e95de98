import os
import signal
from pathlib import Path

import psutil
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
)

import rlrun

SLOW = {"env": f"{ENVS}:Counting", "env_args": {"delay": 0.005}, "steps": 600}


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


def test_a_job_that_submitit_pre_empts_saves_and_carries_on():
    launcher = (
        "hydra/launcher=submitit_local",
        "hydra.launcher.timeout_min=100",
        "hydra.sweep.dir=sweep",
    )
    with background("train", "-m", *overrides(tiny(**SLOW)), "seed=range(3,4)", *launcher) as sweep:
        wait_until(lambda: step_of("sweep/seed=3") or sweep.poll() is not None)
        family = psutil.Process(sweep.pid).children(recursive=True)
        next(job for job in family if "submitit.core._submit" in job.cmdline()).send_signal(
            signal.SIGUSR2
        )
        assert sweep.wait() == 0, sweep.stdout.read()
    log = Path("sweep/seed=3/train.log").read_text()
    assert "stopped by SIGUSR2" in log and "Resuming from" in log
    assert policy_bytes("sweep/seed=3") == policy_bytes(train(**SLOW, seed=3))
