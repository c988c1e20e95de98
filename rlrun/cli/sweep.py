"""`train -m`: the jobs of a sweep, each a run of its own, side by side within the CPU allowance."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path

from rlrun.config.request import Composition, Request
from rlrun.config.sweeps import Outcome
from rlrun.core import streams
from rlrun.core.errors import InputError, RunError, Stopped
from rlrun.core.machine import cpu_allowance
from rlrun.core.signals import heeding_stops
from rlrun.core.trees import to_tree
from rlrun.training import launch
from rlrun.training.plan import compose_run, make_plan


@streams.forgiving()
def run_one(request: Request) -> float:
    """Train in this process, as other launchers want."""
    while True:
        try:
            return _or_nan(launch.train(compose_run(request)).score)
        except Stopped as stop:
            # With the run saved, the launcher's own handler requeues the job, or lets it go on.
            for number in dict.fromkeys(stop.received):
                signal.raise_signal(number)


@dataclass
class _Job:
    name: str
    composition: Composition
    cpus: int

    def start(self, folder: Path) -> None:
        config, notices, variables = self.composition
        command = [sys.executable, "-m", "rlrun.cli.job", json.dumps([to_tree(config), notices])]
        self._log = folder / "logs" / f"{self.name}.log"
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=os.environ | variables
            )
        print(f"{self.name}: started", flush=True)

    def outcome(self) -> Outcome:
        lines = self._log.read_text(errors="replace").splitlines()
        scores = [line for line in lines if line.startswith('{"score"')]
        if self.process.returncode == 0 and scores:
            return _or_nan(json.loads(scores[-1])["score"])
        ending = "\n    ".join(lines[-3:])
        return RunError(f"status {self.process.returncode}; see {self._log}\n    {ending}")


def run_many(requests: list[Request], folder: Path) -> list[Outcome]:
    """Each job's score, or why it failed. A failure does not stop the others."""
    outcomes: dict[int, Outcome] = {}
    waiting, running = deque[tuple[int, _Job]](), dict[int, _Job]()
    for index, request in enumerate(requests):
        try:
            waiting.append((index, _plan(request)))
        except InputError as error:
            outcomes[index] = error
    folders = Counter(job.composition.config.run_dir for _, job in waiting)
    if shared := [path for path, jobs in folders.items() if jobs > 1]:
        raise InputError(f"Several jobs would train in {shared[0]}. Check hydra.sweep.subdir.")
    if not waiting:
        if [path.name for path in folder.glob("*")] == ["multirun.yaml"]:
            shutil.rmtree(folder)
        raise outcomes[0]  # type: ignore[misc]
    print(f"Sweep of {len(requests)} jobs in {folder}", flush=True)
    for index, outcome in outcomes.items():
        _report(requests[index], outcome)
    with heeding_stops() as stop:
        try:
            while (waiting or running) and not stop.signal_number:
                busy = sum(job.cpus for job in running.values())
                if waiting and (not running or busy + waiting[0][1].cpus <= cpu_allowance()):
                    index, job = waiting.popleft()
                    job.start(folder)
                    running[index] = job
                    continue
                time.sleep(0.1)
                for index in [i for i, job in running.items() if job.process.poll() is not None]:
                    if not stop.signal_number:
                        outcomes[index] = running.pop(index).outcome()
                        _report(requests[index], outcomes[index])
        finally:
            for job in running.values():
                job.process.terminate()
            for job in running.values():
                job.process.wait()
    repeat = f"The same command with hydra.sweep.dir={folder} runs what is unfinished."
    if stop.signal_number:
        print(f"The sweep was stopped, and its jobs are saved. {repeat}", flush=True)
        raise Stopped(stop.signal_number)
    failed = [index for index, outcome in outcomes.items() if isinstance(outcome, Exception)]
    failure = RunError(f"{len(failed)} of {len(requests)} jobs failed. {repeat}")
    return [failure if index in failed else outcomes[index] for index in range(len(requests))]


def _plan(request: Request) -> _Job:
    composition = compose_run(request)
    with composition.setting_variables():
        threads = make_plan(composition.config).config.threads
    return _Job(str(request.job), composition, int(threads))


def _or_nan(score: float | None) -> float:
    return float("nan") if score is None else score


def _report(request: Request, outcome: Outcome) -> None:
    if isinstance(outcome, Exception):
        print(f"{request.job}: FAILED, {outcome}", flush=True)
    else:
        print(f"{request.job}: finished, with return {outcome:.5g}", flush=True)
