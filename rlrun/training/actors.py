"""Keeping the actors at work, and replacing those that are lost."""

from collections import deque
from collections.abc import Callable

from rlrun.backends.handles import Worker, WorkerLost
from rlrun.core.errors import RunError
from rlrun.store.actor_state import ActorState
from rlrun.workers.actor import Report


class Collector:
    """One actor's place. It outlives the worker that fills it."""

    def __init__(
        self,
        hire: Callable[[ActorState], Worker],
        on_loss: Callable[[WorkerLost, int], None],
        state: ActorState,
        round_: int,
    ) -> None:
        self._hire, self._on_loss = hire, on_loss
        self._state, self._round = state, round_  # After its latest round, and the one to come.
        self.reports: deque[Report | RunError] = deque()  # Those that the learner has yet to take.
        self._failed = False
        self.worker = hire(state)

    def advance(self, last_allowed: int) -> None:
        """Take in what the actor has finished, and start its next round if the schedule allows."""
        while not self._failed:
            if self.worker.done:
                self._receive()
            elif not self.worker.busy and self._round <= last_allowed:
                self.worker.send("step", self._round)
            else:
                return

    def _receive(self) -> None:
        try:
            report = self.worker.result()
        except WorkerLost as loss:
            self.worker.stop()
            try:
                self._on_loss(loss, self._round)
            except RunError as error:
                return self._fail(error)
            self.worker = self._hire(self._state)  # It redoes the round, with the same result.
        except RunError as error:
            self._fail(error)
        else:
            self._state, self._round = self._state.then(report.state), self._round + 1
            self.reports.append(report._replace(state=self._state))

    def _fail(self, error: RunError) -> None:
        # In its turn, so that the rounds before it are learned from and saved.
        self._failed = True
        self.reports.append(error)
