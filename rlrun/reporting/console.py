"""What the user sees: a live bar on a terminal, plain lines elsewhere. train.log gets the lines."""

import sys
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

_SECONDS_BETWEEN_LINES = 5


class Console:
    def __init__(self, log: Path) -> None:
        self._log, self._last_line = log, time.monotonic()
        self._said: set[str] = set()
        self._bar: Any = None
        if sys.stdout.isatty():
            from rich.progress import BarColumn, Progress

            self._bar = Progress(
                BarColumn(bar_width=16), "{task.description}", auto_refresh=False, transient=True
            )
            self._task = self._bar.add_task("starting", total=None)
            self._bar.start()

    def say(self, message: str) -> None:
        self.log(message)
        with suppress(OSError):  # A closed terminal or pipe must not cost the run.
            if self._bar:
                self._bar.console.print(message, markup=False, highlight=False, soft_wrap=True)
            else:
                print(message, flush=True)

    def say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.say(message)

    def log(self, message: str) -> None:
        with suppress(OSError), self._log.open("a", -1, "utf-8", "backslashreplace") as file:
            file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n")

    def show(self, step: int, steps: int, rate: float, mean_return: float | None) -> None:
        parts = [f"{step:,}/{steps:,} steps"]
        if rate:
            parts += [f"{rate:,.0f}/s", f"{timedelta(seconds=round((steps - step) / rate))} left"]
        if mean_return is not None:
            parts.append(f"return {mean_return:.5g}")
        line = ", ".join(parts)
        if self._bar:
            with suppress(OSError):
                self._bar.update(self._task, completed=step, total=steps, description=line)
                self._bar.refresh()
        elif time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.say(line)

    def close(self) -> None:
        if self._bar:
            with suppress(OSError):
                self._bar.stop()
