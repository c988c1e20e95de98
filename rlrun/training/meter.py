"""A run's clock, its rates and mean losses, and the totals of where its time goes."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rlrun.store.checkpoints import Progress
from rlrun.store.metrics import Row
from rlrun.workers.actor import Report
from rlrun.workers.learner import Turn


class Meter:
    def __init__(self, progress: Progress) -> None:
        self._progress, self._origin = progress, time.monotonic() - progress.seconds
        self._last_row = (progress.seconds, progress.step, progress.updates)
        self._totals, self._counts = Counter[str](), Counter[str]()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._spend({activity: time.perf_counter() - started})

    def record(self, reports: list[Report], turn: Turn) -> None:
        self._progress.seconds = self.seconds
        self._totals.update(turn.totals)
        self._counts.update(turn.counts)
        self._spend(turn.seconds)
        for report in reports:
            self._spend(report.seconds, 1 / len(reports))

    def take_row(self, after_seconds: float) -> Row | None:
        """The rates and mean losses since the last row, if that is long enough ago."""
        progress, (seconds, step, updates) = self._progress, self._last_row
        progress.seconds = self.seconds
        if (elapsed := progress.seconds - seconds) < after_seconds:
            return None
        steps, updates = progress.step - step, progress.updates - updates
        row = {f"train/{name}": total / self._counts[name] for name, total in self._totals.items()}
        row["rate/steps"] = round(steps / elapsed, 1)
        row["rate/updates"] = round(updates / elapsed, 1)
        self._last_row = (progress.seconds, progress.step, progress.updates)
        self._totals.clear()
        self._counts.clear()
        return row

    def _spend(self, seconds: Mapping[str, float], share: float = 1.0) -> None:
        for activity, amount in seconds.items():
            self._progress.spent[activity] = self._progress.spent.get(activity, 0) + share * amount
