"""Where a run's rounds come from: actors that step environments, or a data set."""

from collections import deque
from concurrent.futures import Future
from typing import Any

from rlrun.backends.handles import Handle, WorkerLost
from rlrun.backends.supervisor import Backend
from rlrun.errors import RunError
from rlrun.run.state import Interrupted, RunState
from rlrun.run.workers import Workers
from rlrun.workers.actor import Actor, Report
from rlrun.workers.code_bundle import CodeBundle
from rlrun.workers.remote_actor import RemoteActor


class Rounds:
    """The rounds of an offline run. Its rows were loaded at the start, so each round is empty."""

    @property
    def is_ready(self) -> bool:
        """Whether the next round has been collected."""
        return True

    def start(self) -> None:
        """Start collecting from the run's present state."""

    def advance(self, last_round: int, compiled: bool) -> None:
        """Receive what has been collected, and begin further rounds up to `last_round`."""

    def take(self) -> list[Report]:
        """Return each actor's report of the next round, whose rows are now in the replay."""
        return []

    def dismiss(self) -> None:
        """Have the workers begin to close, so that they do so side by side."""

    def stop(self) -> None:
        """Wait until the workers have closed."""


class ActorRounds(Rounds):
    """The rounds that actors collect."""

    def __init__(self, state: RunState, workers: Workers, backend: Backend) -> None:
        self._state, self._workers, self._backend = state, workers, backend
        self._slots: list[_ActorSlot] = []

    @property
    def is_ready(self) -> bool:
        return all(slot.reports for slot in self._slots)

    def start(self) -> None:
        self._slots = []
        for index in range(self._state.config.actors.count):
            self._slots.append(_ActorSlot(self._state, self._workers, self._backend, index))

    def advance(self, last_round: int, compiled: bool) -> None:
        for slot in self._slots:
            slot.advance(last_round, compiled)

    def take(self) -> list[Report]:
        reports = []
        for slot in self._slots:
            if isinstance(report := slot.reports.popleft(), RunError):
                raise Interrupted(report)
            reports.append(report)
        return reports

    def dismiss(self) -> None:
        for slot in self._slots:
            slot.worker.dismiss()

    def stop(self) -> None:
        self.dismiss()
        for slot in self._slots:
            slot.worker.stop()


class _ActorSlot:
    """Keeps one actor at work, and replaces its worker when that is lost."""

    def __init__(self, state: RunState, workers: Workers, backend: Backend, index: int) -> None:
        self._state, self._workers, self._backend, self._index = state, workers, backend, index
        self._is_remote = state.config.runtime == "ray"
        # The actor's state after its latest round, which may be ahead of the learner.
        self._latest, self._round = state.checkpoint.actors[index], state.progress.round
        # A failure joins the queue, so that the rounds before it are learned from and saved.
        self.reports: deque[Report | RunError] = deque()
        self._call: Future[Report] | None = None
        self.worker, self._has_failed = self._spawn(), False

    def advance(self, last_round: int, compiled: bool) -> None:
        while not self._has_failed:
            if self._call is None and self._round <= last_round:
                self._call = self._start_round(compiled)
            elif self._call is not None and self._call.done():
                try:
                    self._receive(self._call)
                except RunError as error:
                    self._has_failed = True
                    self.reports.append(error)
            else:
                return

    def _spawn(self) -> Handle[Any]:
        state, spawn, name = self._state, self._workers.spawn, f"Actor {self._index}"
        env_calls = state.checkpoint.callbacks.env_calls_of(0, self._round)
        own = (state.schedule, self._index, self._latest, env_calls)
        if self._is_remote:
            return spawn(self._backend, name, RemoteActor, CodeBundle.pack(state.task), *own)
        return spawn(self._backend, name, Actor, state.exchange, state.task, *own)

    def _start_round(self, compiled: bool) -> Future[Report]:
        round_, schedule, checkpoint = self._round, self._state.schedule, self._state.checkpoint
        compiled &= not schedule.is_warmup(round_)  # The warm-up does not wait for the compiler.
        env_calls = checkpoint.callbacks.env_calls_of(round_, round_ + 1)
        # What a callback sets reaches the actors when its environment calls do.
        values = checkpoint.values_at((round_ - schedule.actors.lag) * schedule.round_steps)
        pool = checkpoint.pool
        opponent = pool.opponent(self._state.config, round_).weights if pool else None
        own = (compiled, env_calls, values, opponent)
        if self._is_remote:
            weights = self._state.exchange.weights(schedule.version(round_))
            return self.worker.submit(RemoteActor.step, round_, weights, *own)
        return self.worker.submit(Actor.step, round_, *own)

    def _receive(self, call: Future[Report]) -> None:
        self._call = None
        try:
            report = call.result()
        except WorkerLost as loss:
            self.worker.stop()
            self._workers.allow_restart(f"actor {self._index}", loss, self._round)
            self._state.check_user_files()
            self.worker = self._spawn()  # It redoes the round, with the same result.
            return
        if report.rows:
            self._state.exchange.write(*report.rows)
        self._latest, self._round = self._latest.then(report.state), self._round + 1
        self.reports.append(report._replace(state=self._latest, rows=None))
