"""Recording GIFs in a disposable process, for which training never waits."""

from pathlib import Path

from rlrun.backends.processes import ProcessWorker
from rlrun.core.errors import RunError
from rlrun.core.spec import Arrays
from rlrun.envs.environment import Task
from rlrun.reporting.console import Console
from rlrun.workers.evaluator import Evaluator


class Filming:
    def __init__(self, task: Task, console: Console) -> None:
        self._task, self._console = task, console
        self._path = Path()
        self.workers: list[ProcessWorker] = []  # One while a GIF is being recorded.

    def start(self, weights: Arrays, path: Path) -> None:
        config, self._path = self._task.config, path
        worker = ProcessWorker(
            "The GIF recorder", config.actors.timeout, Evaluator, self._task, True
        )
        self.workers = [worker]
        worker.lower_priority()
        worker.send("film", weights, path, config.gif.width, config.gif.seconds, 1, config.seed)

    def check(self) -> None:
        if self.workers and self.workers[0].done:
            try:
                self.workers[0].result()
                self._console.say(f"Recorded {self._path}")
            except RunError as error:
                lines = str(error).splitlines()
                if len(lines) > 1:
                    self._console.log(str(error))
                self._console.say_once(
                    f"No GIF was recorded. {lines[-1].removeprefix('The GIF recorder failed: ')}"
                )
            self.stop()

    def stop(self) -> None:
        while self.workers:
            self.workers.pop().stop()
