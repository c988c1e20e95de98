"""`train -m`: the jobs of a sweep, each a run of its own, side by side within the CPU allowance."""

import math
import shutil
import signal
from collections import deque
from pathlib import Path

from rlrun.cli.job_pool import JobPool
from rlrun.config.request import Composition, Request
from rlrun.config.sweeps import Outcome
from rlrun.errors import InputError, RunError, Stopped
from rlrun.run import launch
from rlrun.run.setup.plan import compose_run
from rlrun.store.names import JOB_LOGS
from rlrun.store.standing import REFUSED
from rlrun.system import streams
from rlrun.system.signals import heeding_stops


@streams.forgiving()
def run_one(request: Request) -> float:
    """Train in this process, as other launchers want."""
    while True:
        try:
            score = launch.train(compose_run(request)).score
            return math.nan if score is None else score
        except Stopped as stop:
            # With the run saved, the launcher's own handler requeues the job, or lets it go on.
            for number in dict.fromkeys(stop.received):
                signal.raise_signal(number)


def run_many(requests: list[Request], folder: Path) -> list[Outcome]:
    """Run the jobs, and return each one's score or error. A failure does not stop the others."""
    sweep = _Sweep(requests, folder)
    with heeding_stops() as stop:
        try:
            while len(sweep.outcomes) < len(requests) and not stop.signal_number:
                sweep.advance()
                if not stop.signal_number:
                    sweep.collect()
        finally:
            sweep.pool.close()
    repeat = f"The same command with hydra.sweep.dir={folder} runs what is unfinished."
    if stop.signal_number:
        print(f"The sweep was stopped, and its jobs are saved. {repeat}", flush=True)
        raise Stopped(stop.signal_number)
    outcomes = [sweep.outcomes[index] for index in range(len(requests))]
    if not sweep.has_begun and all(isinstance(outcome, InputError) for outcome in outcomes):
        if {path.name for path in folder.glob("*")} <= {"multirun.yaml", JOB_LOGS} and sweep.is_new:
            shutil.rmtree(folder, ignore_errors=True)
        raise outcomes[0]  # type: ignore[misc]
    sweep.begin()
    failed = sum(isinstance(outcome, Exception) for outcome in outcomes)
    failure = RunError(f"{failed} of {len(requests)} jobs failed. {repeat}")
    return [failure if isinstance(outcome, Exception) else outcome for outcome in outcomes]


class _Sweep:
    """Runs a sweep's jobs. Later jobs are composed and checked while earlier ones train."""

    def __init__(self, requests: list[Request], folder: Path) -> None:
        self._requests, self._folder, self.pool = requests, folder, JobPool[int]()
        self._uncomposed, self._taken = deque(range(len(requests))), set[str | None]()
        self._waiting = deque[tuple[int, Composition]]()
        self.outcomes: dict[int, Outcome] = {}
        self.has_begun, self.is_new = False, not (folder / JOB_LOGS).exists()

    def advance(self) -> None:
        """Do the next thing that can be done, or wait for a job."""
        pool = self.pool
        if (admitted := pool.admit()) is not None:
            self.begin()
            print(f"{self._requests[admitted].job}: started", flush=True)
        elif pool.has_room and self._waiting and not self._must_compose_first():
            index, composition = self._waiting.popleft()
            pool.start(index, composition, self._log(index))
        elif self._uncomposed and all(job.cpus for job in pool.jobs.values()):
            self._compose(self._uncomposed.popleft())
        else:
            pool.wait()

    def collect(self) -> None:
        for index, job in self.pool.collect():
            if job.outcome is not None:
                self._settle(index, job.outcome)

    def begin(self) -> None:
        """Announce the sweep and its failures so far.

        A sweep with no valid job is simply refused.
        """
        if not self.has_begun:
            self.has_begun = True
            print(f"Sweep of {len(self._requests)} jobs in {self._folder}", flush=True)
            (self._folder / JOB_LOGS).mkdir(parents=True, exist_ok=True)
            for index in range(len(self._requests)):  # So that `status` knows of those that wait.
                self._log(index).open("a").close()
            for index, outcome in self.outcomes.items():
                self._settle(index, outcome)

    def _log(self, index: int) -> Path:
        return self._folder / JOB_LOGS / f"{self._requests[index].job}.log"

    def _must_compose_first(self) -> bool:
        """Whether more jobs must be composed before one starts.

        It takes two to show that jobs share a folder, and composing may build an environment of
        which only one can exist.
        """
        is_scarce = self._waiting[0][1].config.has_scarce_env
        return bool(self._uncomposed and (len(self._taken) < 2 or is_scarce))

    def _compose(self, index: int) -> None:
        try:
            composition = compose_run(self._requests[index])
        except InputError as error:
            return self._settle(index, error)
        if (run_dir := composition.config.run_dir) in self._taken:
            clash = InputError(f"Several jobs would train in {run_dir}. Check hydra.sweep.subdir.")
            if len(self._taken) < 2:
                raise clash
            return self._settle(index, clash)
        self._taken.add(run_dir)
        self._waiting.append((index, composition))

    def _settle(self, index: int, outcome: Outcome) -> None:
        self.outcomes[index] = outcome
        if self.has_begun:
            if isinstance(outcome, Exception):
                if not (log := self._log(index)).stat().st_size:  # It had no process.
                    log.write_text(f"{REFUSED}{outcome}\n", "utf-8", "backslashreplace")
                said = f"FAILED, {outcome}"
            else:
                said = "finished" if math.isnan(outcome) else f"finished, with return {outcome:.5g}"
            print(f"{self._requests[index].job}: {said}", flush=True)
