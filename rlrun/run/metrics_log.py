"""A run's clock and its rows of metrics, which go to metrics.jsonl and to the observers."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from rlrun.run.observers import Observer
from rlrun.run.state import RunState
from rlrun.store.metrics import MetricsFile, Row

_TIMES = {
    "environment": ("environment",),
    "inference": ("inference",),
    "learner": ("sampling", "update"),
    "waiting": ("waiting", "evaluation"),
}


class MetricsLog:
    """Rows that come after a pending evaluation wait for it, so that the file stays in order."""

    def __init__(self, state: RunState, observers: list[Observer]) -> None:
        self._state, self._observers = state, observers
        self.reset_clock()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    def reset_clock(self) -> None:
        """Count time and rates from the run's present progress."""
        progress = self._state.progress
        self._origin = time.monotonic() - progress.seconds
        self._last_rates = (progress.seconds, progress.step, progress.updates)
        self._spent_before = Counter(progress.spent)
        self._totals, self._counts = Counter[str](), Counter[str]()

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Open the file, and drop its rows from after the last checkpoint."""
        state = self._state
        with closing(MetricsFile(state.folder.path, state.progress.metrics_bytes)) as self._file:
            try:
                yield
            finally:
                # A stopped run shows the rows that were waiting. A resume writes them again.
                if state.pending and not state.is_provisional:
                    with suppress(OSError):
                        self._write(state.pending.later_rows)

    def log(self, values: Row) -> None:
        if not all(map(str.isascii, values)):  # A lone surrogate could not be written anywhere.
            values = {k.encode(errors="backslashreplace").decode(): v for k, v in values.items()}
        row = self._state.stamp | values
        if pending := self._state.pending:
            pending.later_rows.append(row)
        else:
            self._file.write(row)
        for observer in self._observers:
            observer.on_metrics(self._state, row)

    def log_evaluation(self, results: Row) -> None:
        """Log the pending evaluation's results at its own step, and then the rows that waited."""
        pending, self._state.checkpoint.pending = self._state.pending, None
        assert pending is not None
        if results:
            self.log(pending.stamp | results)
        self._write(pending.later_rows)

    def log_rates(self, after_seconds: float) -> None:
        """Log the rates and mean losses since they were last logged, if that is long enough ago."""
        progress, (seconds, step, updates) = self._state.progress, self._last_rates
        progress.seconds = self.seconds
        if (elapsed := progress.seconds - seconds) < after_seconds:
            return
        row = {f"train/{name}": total / self._counts[name] for name, total in self._totals.items()}
        row["rate/steps"] = round((progress.step - step) / elapsed, 1)
        row["rate/updates"] = round((progress.updates - updates) / elapsed, 1)
        spent = Counter(progress.spent) - self._spent_before
        for name, activities in _TIMES.items() if spent else ():
            row[f"time/{name}"] = round(sum(spent[each] for each in activities) / elapsed, 3)
        self._spent_before = Counter(progress.spent)
        self._last_rates = (progress.seconds, progress.step, progress.updates)
        self._totals.clear()
        self._counts.clear()
        self.log(row)
        self._file.flush()

    def add_losses(self, totals: Mapping[str, float], counts: Mapping[str, int]) -> None:
        self._totals.update(totals)
        self._counts.update(counts)

    def add_time(self, seconds: Mapping[str, float], share: float = 1.0) -> None:
        spent = self._state.progress.spent
        for activity, amount in seconds.items():
            spent[activity] = spent.get(activity, 0) + share * amount

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.add_time({activity: time.perf_counter() - started})

    def sync(self) -> None:
        """Put all rows on the disk, and note their length for the next checkpoint."""
        self._state.progress.metrics_bytes = self._file.sync()

    def _write(self, rows: list[Row]) -> None:
        for row in rows:
            self._file.write(row)
        self._file.flush()
