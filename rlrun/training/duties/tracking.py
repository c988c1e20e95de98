"""Keeping each tracker up to date from a process of its own, for which training never waits."""

import time
from concurrent.futures import Future
from contextlib import ExitStack

from rlrun.backends.handles import Handle, WorkerLost
from rlrun.backends.processes import ProcessHandle
from rlrun.core.trees import to_tree
from rlrun.reporting.sinks import Ending
from rlrun.store.metrics import Row
from rlrun.training.duties import Duty
from rlrun.training.loop import Loop
from rlrun.workers.tracker import Tracker, has_everything

SECONDS_TO_FINISH, SECONDS_TO_STOP = 30.0, 5.0
_MOST_RESTARTS = 3


class Tracking(Duty):
    """The tracker reads the run's folder, so one that falls behind loses nothing."""

    def __init__(self, name: str) -> None:
        self._name, self._restarts = name, 0
        self._run: Loop | None = None
        self._worker: Handle[Tracker]
        self._call: Future[None] | None = None

    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        """After a lost learner too, since the metrics are then rewound."""
        if self._run:
            self._worker.stop()
        arguments = (self._name, run.folder, to_tree(run.config), run.progress.step)
        name = f"The tracker {self._name}"
        self._worker = run.supervisor.spawn(ProcessHandle, name, Tracker, *arguments)
        self._run, self._call, self._has_failed = run, None, False

    def on_metrics(self, run: Loop, row: Row) -> None:
        if "rate/steps" in row and self._is_free():
            self._call = self._worker.submit(Tracker.catch_up)

    def on_end(self, run: Loop) -> None:
        if not self._run and not has_everything(run.folder, self._name):  # It was finished before.
            self.on_start(run, ExitStack())

    def finish(self, ending: Ending) -> None:
        """It gets a little time to take in the rest."""
        if not (run := self._run):
            return
        deadline = time.monotonic() + (
            SECONDS_TO_FINISH if ending == "finished" else SECONDS_TO_STOP
        )
        signals = len(run.stop_request.received)

        def wait() -> bool:
            while self._worker.busy and time.monotonic() < deadline:
                if len(run.stop_request.received) > signals:
                    break
                run.supervisor.wait()
            return self._is_free()

        try:
            while wait():
                self._call = call = self._worker.submit(Tracker.finish, ending)
                if wait() and self._call is call:  # Or else it was lost, and has been replaced.
                    return
            if not self._has_failed:
                run.console.say(f"The tracker {self._name} is behind. metrics.jsonl has every row.")
        finally:
            self._worker.stop()

    def _is_free(self) -> bool:
        if not self._run or self._has_failed or self._worker.busy:
            return False
        error = self._call and self._call.exception()
        if isinstance(error, WorkerLost) and self._restarts < _MOST_RESTARTS:
            self._restarts += 1
            self._run.console.say(f"{error}. Restarting it.")
            self.on_start(self._run, ExitStack())
        elif error:
            self._has_failed = True
            self._run.console.log(str(error))
            cause = str(error).splitlines()[-1]
            self._run.console.say(f"The tracker {self._name} failed, and the run goes on. {cause}")
        return not self._has_failed
