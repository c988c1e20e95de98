"""Turning workers' reports into metrics, the progress console, and totals of the time spent."""

import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean

from rlrun.reporting.console import Console
from rlrun.store.checkpoints import Progress
from rlrun.store.metrics import Metrics
from rlrun.workers.actor import Report
from rlrun.workers.learner import Turn

_SECONDS_BETWEEN_ROWS = 1.0


class Reporter:
    def __init__(self, progress: Progress, steps: int, metrics: Metrics, console: Console) -> None:
        self._progress, self._steps, self._metrics, self._console = (
            progress,
            steps,
            metrics,
            console,
        )
        self._origin = time.monotonic() - progress.seconds
        self._marks = deque([(progress.seconds, progress.step, progress.updates)], maxlen=10)
        self._totals: Counter[str] = Counter()
        self._returns: deque[float] = deque(maxlen=20)

    def spend(self, seconds: Mapping[str, float], share: float = 1.0) -> None:
        for activity, amount in seconds.items():
            self._progress.spent[activity] = self._progress.spent.get(activity, 0) + share * amount

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.spend({activity: time.perf_counter() - started})

    def record(self, reports: list[Report], turn: Turn) -> None:
        self._progress.seconds = time.monotonic() - self._origin
        self._totals.update(turn.totals if turn.updates else {})
        self.spend(turn.seconds)
        for report in reports:
            self.spend(report.seconds, 1 / len(reports))
            for episode in report.episodes:
                self.write({f"episode/{name}": value for name, value in episode.items()})
                self._returns.append(episode["return"])

    def write(self, values: Mapping[str, float]) -> None:
        self._metrics.write(values)

    def tick(self, now: bool = False) -> None:
        """Write a row of losses and rates and refresh the console, if it is time to."""
        progress = self._progress
        progress.seconds = time.monotonic() - self._origin
        seconds, step, updates = self._marks[-1]
        if (elapsed := progress.seconds - seconds) < _SECONDS_BETWEEN_ROWS and not now:
            return
        row = {
            f"train/{k}": total / (progress.updates - updates) for k, total in self._totals.items()
        }
        row["rate/steps"] = round((progress.step - step) / elapsed, 1)
        row["rate/updates"] = round((progress.updates - updates) / elapsed, 1)
        self.write(row)
        self._metrics.flush()
        self._totals.clear()
        if progress.step == self._marks[0][1]:
            self._marks.clear()  # Start-up is no guide to the time left.
        self._marks.append((progress.seconds, progress.step, progress.updates))
        since, first_step, _ = self._marks[0]
        rate = (progress.step - first_step) / max(progress.seconds - since, 1e-9)
        self._console.show(
            progress.step, self._steps, rate, fmean(self._returns) if self._returns else None
        )
