"""Recording GIFs in a disposable process, for which training never waits."""

import functools
from concurrent.futures import Future
from pathlib import Path

from rlrun.backends.handles import Handle
from rlrun.backends.processes import ProcessHandle
from rlrun.config.schedule import is_due
from rlrun.envs.opening import index_of
from rlrun.envs.task import Task, for_evaluation
from rlrun.training.duties import Duty
from rlrun.training.loop import Loop
from rlrun.workers.evaluator import Evaluator, Film, Scores


class Recording(Duty):
    _recorder: Handle[Evaluator] | None = None  # While a GIF is being recorded.

    def on_round(self, run: Loop) -> None:
        progress, every = run.progress, 0 if run.config.env_exclusive else run.config.gif.every
        if not run.is_ending and is_due(every, progress.filmed_step, progress.step):
            progress.filmed_step = progress.step
            if not self._recorder:
                self._start(run)

    def on_end(self, run: Loop) -> None:
        self._finish(run)
        if not run.folder.gif(run.config, run.progress.step).exists():
            self._start(run)
            self._finish(run)

    def close(self) -> None:
        if recorder := self._recorder:
            self._recorder = None
            recorder.stop()

    def _start(self, run: Loop) -> None:
        gif, path = run.config.gif, run.folder.gif(run.config, run.progress.step)
        humble = functools.partial(ProcessHandle, niceness=19)
        task = Task(for_evaluation(run.config_at(run.progress.step)), run.task.spec)
        arguments = (task, gif.episodes, True, index_of(run.config, "recorder"))
        self._recorder = run.supervisor.spawn(humble, "The recorder", Evaluator, *arguments)
        film, step = (
            Film(gif.width, gif.caption, None, gif.seconds / gif.episodes),
            run.progress.step,
        )
        own = (path, film, run.config.seed, run.config.eval.sample)
        call = self._recorder.submit(Evaluator.record, [(step, run.weights)], *own)
        call.add_done_callback(functools.partial(self._report, run, path, step))

    def _finish(self, run: Loop) -> None:
        while self._recorder:
            run.stop_request.raise_if_made()
            run.supervisor.wait()

    def _report(self, run: Loop, path: Path, step: int, call: Future[Scores]) -> None:
        self.close()
        if call.cancelled():
            return
        if error := call.exception():
            *traceback, cause = str(error).removeprefix("The recorder failed: ").splitlines()
            if traceback:
                run.console.log(str(error))
            run.console.say_once(f"No GIF was recorded. {cause}")
        else:
            run.console.say(" ".join([f"Recorded {path.resolve()}", *call.result().notices]))
            for duty in run.duties:
                duty.on_gif(run, path, step)
