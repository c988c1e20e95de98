"""Recording GIFs in a disposable process, for which training never waits."""

import functools
from concurrent.futures import Future
from pathlib import Path

from rlrun.backends.handles import Handle
from rlrun.backends.processes import ProcessHandle
from rlrun.config.schedule import is_due
from rlrun.envs.opening import index_of
from rlrun.envs.task import Task, for_evaluation
from rlrun.reporting.sinks import Ending
from rlrun.run.observers import Observer, RunView
from rlrun.run.workers import Workers
from rlrun.workers.evaluator import Evaluator, Scores, VideoFormat


class Videos(Observer):
    """Records the policy every `gif.every` steps and at the end, and tells the `observers`."""

    def __init__(self, workers: Workers, observers: list[Observer]) -> None:
        self._workers, self._observers = workers, observers
        self._recorder: Handle[Evaluator] | None = None  # While a GIF is being recorded.

    def on_start(self, run: RunView) -> None:
        self._last_step = run.progress.step

    def on_round(self, run: RunView) -> None:
        every = 0 if run.config.env_exclusive else run.config.gif.every
        if not run.is_ending and is_due(every, self._last_step, run.progress.step):
            self._last_step = run.progress.step
            if not self._recorder:
                self._begin(run)

    def on_end(self, run: RunView) -> None:
        self._wait()
        if not run.folder.gif(run.config.env, run.progress.step).exists():
            self._begin(run)
            self._wait()

    def close(self, run: RunView, ending: Ending) -> None:
        self._stop()

    def _begin(self, run: RunView) -> None:
        config, gif, step = run.config, run.config.gif, run.progress.step
        in_background = functools.partial(ProcessHandle, niceness=19)
        task = Task(for_evaluation(run.config_at(step)), run.spec)
        arguments = (task, gif.episodes, True, index_of(config, "recorder"))
        self._recorder = self._workers.spawn(in_background, "The recorder", Evaluator, *arguments)
        path = run.folder.gif(config.env, step)
        video = VideoFormat(gif.width, gif.caption, episode_seconds=gif.seconds / gif.episodes)
        own = (path, video, config.seed, config.eval.sample)
        call = self._recorder.submit(Evaluator.record, [(step, run.weights)], *own)
        call.add_done_callback(functools.partial(self._report, run, path, step))

    def _wait(self) -> None:
        while self._recorder:
            self._workers.stop_request.raise_if_made()
            self._workers.wait()

    def _stop(self) -> None:
        if recorder := self._recorder:
            self._recorder = None
            recorder.stop()

    def _report(self, run: RunView, path: Path, step: int, call: Future[Scores]) -> None:
        self._stop()
        if call.cancelled():
            return
        if error := call.exception():
            *traceback, cause = str(error).removeprefix("The recorder failed: ").splitlines()
            if traceback:
                run.console.log(str(error))
            run.console.say_once(f"No GIF was recorded. {cause}")
        else:
            run.console.say(" ".join([f"Recorded {path.resolve()}", *call.result().notices]))
            for observer in self._observers:
                observer.on_video(run, path, step)
