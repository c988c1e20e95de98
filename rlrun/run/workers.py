"""What starts a run's workers, watches them, and decides whether a lost one is replaced."""

from collections import Counter
from concurrent.futures import Future
from typing import Protocol

from rlrun.backends.handles import InlineHandle, Result, WorkerLost
from rlrun.backends.processes import ProcessHandle
from rlrun.backends.supervisor import Backend, Supervisor
from rlrun.errors import RunError
from rlrun.run.state import RunState
from rlrun.system.signals import StopRequest

_TRIES_AT_ONE_ROUND = 4  # A fault that returns at the same place will not go away.


class TooManyRestarts(RunError):
    """Workers were lost at various points, so the next command may well get further."""


class Wait(Protocol):
    """Waits for a worker's result, and keeps the actors and the display going meanwhile.

    If the wait is `interruptible`, a stop signal raises Interrupted.
    """

    def __call__(self, call: Future[Result], interruptible: bool = True) -> Result: ...


class Workers(Supervisor):
    """The supervisor of one run. `backend` places its learner and its evaluators."""

    def __init__(self, state: RunState, stop_request: StopRequest) -> None:
        super().__init__(state.config.actors.timeout)
        self.backend: Backend = InlineHandle if state.config.runtime == "inline" else ProcessHandle
        self.stop_request, self._state = stop_request, state
        self._restarts: Counter[tuple[str, int]] = Counter()

    def allow_restart(self, worker: str, loss: WorkerLost, round_: int) -> None:
        """Count and report a restart, or raise if there have been too many."""
        count, limit = self._restarts.total(), self._state.config.max_restarts
        if count >= limit:
            raise TooManyRestarts(
                f"{loss}, and the run has used its {limit} restarts (max_restarts)."
            )
        if self._restarts[worker, round_] + 1 >= _TRIES_AT_ONE_ROUND:
            raise RunError(f"{loss}, {_TRIES_AT_ONE_ROUND} times at the same point of the run.")
        self._restarts[worker, round_] += 1
        self._state.progress.restarts += 1
        self._state.console.say(f"{loss}. Restarting it ({count + 1} of {limit} restarts).")
