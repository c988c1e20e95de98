"""Keeping each tracker up to date from a process of its own, for which training never waits."""

import time
from concurrent.futures import Future

from rlrun.backends.handles import Handle, WorkerLost
from rlrun.backends.processes import ProcessHandle
from rlrun.reporting.sinks import Ending
from rlrun.run.observers import Observer, RunView
from rlrun.run.workers import Workers
from rlrun.store.metrics import Row
from rlrun.trees import to_tree
from rlrun.workers.tracker import Tracker, has_everything

SECONDS_TO_FINISH, SECONDS_TO_STOP = 30.0, 5.0
_MOST_RESTARTS = 3


class Tracking(Observer):
    """The tracker reads the run's folder, so one that falls behind loses nothing."""

    def __init__(self, workers: Workers, name: str) -> None:
        self._workers, self._name, self._restarts = workers, name, 0
        self._worker: Handle[Tracker] | None = None
        self._call: Future[None] | None = None

    def on_start(self, run: RunView) -> None:
        """Start a new tracker. A lost learner needs one too, since the metrics are rewound."""
        if self._worker:
            self._worker.stop()
        arguments = (self._name, run.folder, to_tree(run.config), run.progress.step)
        name = f"The tracker {self._name}"
        self._worker = self._workers.spawn(ProcessHandle, name, Tracker, *arguments)
        self._call, self._has_failed = None, False

    def on_metrics(self, run: RunView, row: Row) -> None:
        if "rate/steps" in row and (worker := self._free_worker(run)):
            self._call = worker.submit(Tracker.catch_up)

    def on_end(self, run: RunView) -> None:
        """Start the tracker for a run that an earlier launch had finished without it."""
        if not self._worker and not has_everything(run.folder, self._name):
            self.on_start(run)

    def close(self, run: RunView, ending: Ending) -> None:
        """Give the tracker a little time to take in the remaining rows."""
        if not self._worker:
            return
        allowed = SECONDS_TO_FINISH if ending == "finished" else SECONDS_TO_STOP
        deadline, signals = time.monotonic() + allowed, self._workers.stop_request.received
        earlier_signals = len(signals)

        def wait() -> Handle[Tracker] | None:
            while self._worker and self._worker.busy:
                if time.monotonic() >= deadline or len(signals) > earlier_signals:
                    break
                self._workers.wait()
            return self._free_worker(run)

        try:
            while worker := wait():
                self._call = worker.submit(Tracker.finish, ending)
                if wait() is worker:  # Otherwise it was lost, and may have been replaced.
                    return
            if not self._has_failed:
                run.console.say(f"The tracker {self._name} is behind. metrics.jsonl has every row.")
        finally:
            self._worker.stop()

    def _free_worker(self, run: RunView) -> Handle[Tracker] | None:
        """Return the worker if it can take a call, after replacing it if it was lost."""
        if not self._worker or self._has_failed or self._worker.busy:
            return None
        error = self._call and self._call.exception()
        if isinstance(error, WorkerLost) and self._restarts < _MOST_RESTARTS:
            self._restarts += 1
            run.console.say(f"{error}. Restarting it.")
            self.on_start(run)
        elif error:
            self._has_failed = True
            run.console.log(str(error))
            cause = str(error).splitlines()[-1]
            run.console.say(f"The tracker {self._name} failed, and the run goes on. {cause}")
        return None if self._has_failed else self._worker
