"""Jobs side by side, within the CPU allowance."""

from collections import Counter
from collections.abc import Hashable, Iterator
from multiprocessing import connection
from pathlib import Path
from typing import Generic, TypeVar

from rlrun.cli.job import Job
from rlrun.config.request import Composition
from rlrun.system.machine import cpu_allowance

Name = TypeVar("Name", bound=Hashable)


class JobPool(Generic[Name]):
    """A job plans its run, says how many CPUs that takes, and trains once it is admitted."""

    def __init__(self) -> None:
        self.jobs: dict[Name, Job] = {}
        self._cpus = cpu_allowance()

    @property
    def has_room(self) -> bool:
        planning = sum(not job.is_admitted for job in self.jobs.values())
        return not self._ready and self._busy + planning < self._cpus

    def start(self, name: Name, composition: Composition, log: Path) -> None:
        self.jobs[name] = Job(composition, log)

    def admit(self) -> Name | None:
        """Admit the next job that is ready, if it fits.

        It gets the GPU that has the fewest jobs.
        """
        for name in self._ready[:1]:
            if not self._busy or self._busy + (self.jobs[name].cpus or 0) <= self._cpus:
                load = Counter(n for job in self.jobs.values() if job.is_admitted for n in job.gpus)
                self.jobs[name].admit(min(self.jobs[name].gpus, key=load.__getitem__, default=None))
                return name
        return None

    def wait(self) -> None:
        connection.wait([source for job in self.jobs.values() for source in job.sources], 0.2)

    def collect(self) -> Iterator[tuple[Name, Job]]:
        """Yield each job that has made an evaluation or has ended.

        One that ended leaves the pool.
        """
        for name, job in list(self.jobs.items()):
            has_evaluated = job.receive()
            if job.outcome is not None:
                del self.jobs[name]
            if has_evaluated or job.outcome is not None:
                yield name, job

    def close(self) -> None:
        """Stop all jobs, each of which saves its run first."""
        for job in self.jobs.values():
            job.terminate()
        for job in self.jobs.values():
            job.join()

    @property
    def _busy(self) -> int:
        return sum(job.cpus or 0 for job in self.jobs.values() if job.is_admitted)

    @property
    def _ready(self) -> list[Name]:
        return [name for name, job in self.jobs.items() if job.cpus and not job.is_admitted]
