"""Turning workers' reports into metrics, the progress display, and an account of the time."""

import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean

from rlrun.core.config import Config
from rlrun.core.machine import cpu_allowance
from rlrun.runs.checkpoints import Progress
from rlrun.runs.metrics import Metrics
from rlrun.runtime.display import Display
from rlrun.workers.actor import Report
from rlrun.workers.learner import Turn

_SECONDS_BETWEEN_ROWS = 1.0


class Reporter:
    def __init__(self, progress: Progress, steps: int, metrics: Metrics, display: Display) -> None:
        self._progress, self._steps, self._metrics, self._display = (
            progress,
            steps,
            metrics,
            display,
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
        """Write a row of losses and rates and refresh the display, if it is time to."""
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
        self._display.show(
            progress.step, self._steps, rate, fmean(self._returns) if self._returns else None
        )


def account_for_time(spent: Mapping[str, float], config: Config) -> str:
    """Where the time went, and the setting most likely to save some."""

    def listed(*activities: str) -> str:
        return ", ".join(f"{name} {spent.get(name, 0):.1f} s" for name in activities)

    learner = ("start-up", "sampling", "update", "waiting", "evaluation", "checkpoints")
    collecting = (
        "inference" if spent.get("inference", 0) > spent.get("environment", 0) else "environment"
    )
    largest = max(learner, key=lambda name: spent.get(name, 0))
    spare_cpus = cpu_allowance() > config.actors.count + (config.actors.lag > 0)
    advice = {
        "start-up": "a second run loads the compiled update at once"
        if config.compile
        else "nothing, in a run this short",
        "sampling": "replay.compress=false"
        if config.replay.compress
        else "a lower algo.batch_size",
        "update": "smaller algo.hidden, or fewer updates"
        if config.compile
        else "compile=true, or smaller algo.hidden",
        "inference": "more actors.envs, which share each inference",
        "environment": "more actors.count"
        if spare_cpus
        else "more CPUs"
        if config.actors.lag
        else "actors.lag=1",
        "evaluation": "a larger eval.every, or fewer eval.episodes",
        "checkpoints": "a larger checkpoint.every",
    }[collecting if largest == "waiting" else largest]
    return (
        f"Time of the learner: {listed(*learner)}.\n"
        f"Time of each actor: {listed('environment', 'inference')}.\n"
        f"What would make it faster: {advice}."
    )
