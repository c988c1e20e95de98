"""`train -m`: the jobs of a sweep, each a run of its own, side by side within the CPU allowance."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import zlib
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from rlrun.cli.hydra_bridge import CommandLine, Job
from rlrun.config.fields import Tree
from rlrun.core.errors import InputError, RunError, Stopped
from rlrun.core.machine import cpu_allowance
from rlrun.core.signals import heeding_stops
from rlrun.store.folder import OUTPUTS
from rlrun.training import launch
from rlrun.training.plan import plan_new

_LONGEST_NAME = 120
Outcome = float | Exception


def run(line: CommandLine) -> None:
    folder = OUTPUTS.resolve() / f"sweep-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    line.sweep(folder, run_one, run_many)


def run_one(job: Job) -> float:
    """Train in this process, as a cluster's launcher wants."""
    while True:
        try:
            score = launch.train(_settings(job)).score
            return float("nan") if score is None else score
        except Stopped as stop:
            # With the run saved, the launcher's own handler requeues the job, or lets it go on.
            signal.raise_signal(stop.signal_number)


@dataclass
class _Running:
    process: subprocess.Popen[bytes]
    log: Path
    cpus: int


def run_many(jobs: list[Job]) -> list[Outcome]:
    """Each job's score, or why it failed. A failure does not stop the others."""
    outcomes: dict[int, Outcome] = {}
    waiting, running = deque(_plan(jobs, outcomes)), dict[int, _Running]()
    _say(f"Sweep of {len(jobs)} jobs in {jobs[0].sweep_folder}")
    with heeding_stops() as stop:
        try:
            while (waiting or running) and not stop.signal_number:
                busy = sum(job.cpus for job in running.values())
                if waiting and (not running or busy + waiting[0][1] <= cpu_allowance()):
                    index, cpus = waiting.popleft()
                    running[index] = _start(jobs[index], cpus)
                    continue
                time.sleep(0.1)
                for index in [i for i, job in running.items() if job.process.poll() is not None]:
                    if not stop.signal_number:
                        outcomes[index] = _outcome(running.pop(index))
                        _report(jobs[index], outcomes[index])
        finally:
            for job in running.values():
                job.process.terminate()
            for job in running.values():
                job.process.wait()
    repeat = (
        f"The same command with hydra.sweep.dir={jobs[0].sweep_folder} runs what is unfinished."
    )
    if stop.signal_number:
        _say(f"The sweep was stopped, and its jobs are saved. {repeat}")
        raise Stopped(stop.signal_number)
    failed = [index for index, outcome in outcomes.items() if isinstance(outcome, Exception)]
    failure = RunError(f"{len(failed)} of {len(jobs)} jobs failed. {repeat}")
    return [failure if index in failed else outcomes[index] for index in range(len(jobs))]


def _plan(jobs: list[Job], outcomes: dict[int, Outcome]) -> list[tuple[int, int]]:
    """The jobs whose settings are good, with the CPUs that each takes."""
    good = []
    for index, job in enumerate(jobs):
        try:
            good.append((index, int(plan_new(_settings(job)).config.threads)))
        except InputError as error:
            outcomes[index] = error
    if not good:
        folder = jobs[0].sweep_folder
        if [path.name for path in folder.glob("*")] == ["multirun.yaml"]:
            (folder / "multirun.yaml").unlink()
            folder.rmdir()
        raise InputError(str(outcomes[0]))
    for index, outcome in outcomes.items():
        _report(jobs[index], outcome)
    return good


def _name(job: Job) -> str:
    """From the job's own overrides, so that it keeps its folder when the sweep is widened."""
    full = ",".join(job.overrides) or "run"
    name = re.sub(r"[^\w=,.+\[\]-]+", "_", full)
    return (
        name
        if name == full and len(name) <= _LONGEST_NAME
        else f"{name[-_LONGEST_NAME:]}-{zlib.crc32(full.encode()):08x}"
    )


def _settings(job: Job) -> Tree:
    parent = Path(job.settings.get("run_dir") or job.sweep_folder)
    return job.settings | {"run_dir": str(parent / (job.subfolder or _name(job)))}


def _start(job: Job, cpus: int) -> _Running:
    log = job.sweep_folder / "logs" / f"{_name(job)}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        command = [sys.executable, "-m", "rlrun.cli.job", json.dumps(_settings(job))]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output)
    _say(f"{_name(job)}: started")
    return _Running(process, log, cpus)


def _outcome(job: _Running) -> Outcome:
    lines = job.log.read_text(errors="replace").splitlines()
    scores = [line for line in lines if line.startswith('{"score"')]
    if job.process.returncode == 0 and scores:
        score = json.loads(scores[-1])["score"]
        return float("nan") if score is None else float(score)
    ending = "\n    ".join(lines[-3:])
    return RunError(f"status {job.process.returncode}; see {job.log}\n    {ending}")


def _report(job: Job, outcome: Outcome) -> None:
    failed = isinstance(outcome, Exception)
    _say(
        f"{_name(job)}: FAILED, {outcome}"
        if failed
        else f"{_name(job)}: finished, with return {outcome:.5g}"
    )


def _say(message: str) -> None:
    print(message, flush=True)
