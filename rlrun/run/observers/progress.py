"""The console's progress line."""

from collections import deque
from statistics import fmean

from rlrun.run.observers import Observer, RunView
from rlrun.store.metrics import Row


class ProgressLine(Observer):
    _unseen: set[str] | None = None  # Keys of `log.info`, once an episode has ended.

    def on_start(self, run: RunView) -> None:
        self._marks = deque([(run.progress.seconds, run.progress.step)], maxlen=10)
        self._returns: deque[float] = deque(maxlen=20)

    def on_metrics(self, run: RunView, row: Row) -> None:
        if "episode/return" in row:
            self._returns.append(row["episode/return"])
        if "rate/steps" not in row:
            return
        seconds, step = run.progress.seconds, run.progress.step
        if step == self._marks[0][1]:
            self._marks.clear()  # Start-up is no guide to the time left.
        self._marks.append((seconds, step))
        since, first_step = self._marks[0]
        rate = (step - first_step) / max(seconds - since, 1e-9)
        steps = run.schedule.rounds * run.schedule.round_steps
        run.console.show(step, steps, rate, fmean(self._returns) if self._returns else None)

    def on_episodes(self, run: RunView, episodes: list[Row]) -> None:
        if episodes and self._unseen is None:
            self._unseen = set(run.config.log.info)
        if self._unseen:
            names = {name for episode in episodes for name in episode}
            names |= {name.split("/", 2)[-1] for name in names if name.startswith("agents/")}
            self._unseen -= names | ({"is_success"} if "success" in names else set())

    def on_end(self, run: RunView) -> None:
        for key in sorted(self._unseen or ()):
            run.console.say(f"log.info names {key}, and no episode's info had such a number.")
