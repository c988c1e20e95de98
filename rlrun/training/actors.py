"""Keeping an actor at work, and replacing it when it is lost."""

from collections import deque
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from rlrun.backends.handles import Handle, WorkerLost
from rlrun.core.errors import RunError
from rlrun.workers.actor import Actor, Report
from rlrun.workers.code_bundle import CodeBundle
from rlrun.workers.remote_actor import RemoteActor

if TYPE_CHECKING:
    from rlrun.training.loop import Loop


class ActorSlot:
    """One actor's place in a run. It outlives the worker that fills it."""

    def __init__(self, run: "Loop", index: int) -> None:
        self._run, self._index, self._is_remote = run, index, run.config.runtime == "ray"
        # The state after its latest round, which may be ahead of the learner, and the next round.
        self._state, self._round = run.state.actors[index], run.progress.round
        # A failure waits its turn, so that the rounds before it are learned from and saved.
        self.reports: deque[Report | RunError] = deque()
        self._call: Future[Report] | None = None
        self._worker, self._failed = self._spawn(), False

    def advance(self, last_allowed: int) -> None:
        """Take in what the actor has finished, and start its next round if the schedule allows."""
        while not self._failed:
            if self._call is None and self._round <= last_allowed:
                self._call = self._start_round()
            elif self._call is not None and self._call.done():
                try:
                    self._receive(self._call)
                except RunError as error:
                    self._failed = True
                    self.reports.append(error)
            else:
                return

    def dismiss(self) -> None:
        self._worker.dismiss()

    def stop(self) -> None:
        self._worker.stop()

    def _spawn(self) -> Handle[Any]:
        run, spawn = self._run, self._run.supervisor.spawn
        backend, name = run.actor_backend, f"Actor {self._index}"
        own = (self._index, self._state, run.state.hooks.orders_of(0, self._round))
        if self._is_remote:
            return spawn(backend, name, RemoteActor, CodeBundle.pack(run.task), run.schedule, *own)
        return spawn(backend, name, Actor, run.exchange, run.task, run.schedule, *own)

    def _start_round(self) -> Future[Report]:
        # The warm-up does not wait for the compiler.
        compiled = self._run.is_compiled and not self._run.schedule.is_warmup(self._round)
        orders = self._run.state.hooks.orders_of(self._round, self._round + 1)
        schedule = self._run.schedule
        # What a callback sets reaches the actors when its orders do.
        values = self._run.state.values_at(
            (self._round - schedule.actors.lag) * schedule.round_steps
        )
        if self._is_remote:
            weights = self._run.exchange.weights(schedule.version(self._round))
            own = (weights, compiled, orders, values)
            return self._worker.submit(RemoteActor.step, self._round, *own)
        return self._worker.submit(Actor.step, self._round, compiled, orders, values)

    def _receive(self, call: Future[Report]) -> None:
        self._call = None
        try:
            report = call.result()
        except WorkerLost as loss:
            self._worker.stop()
            self._run.restarts.allow(f"actor {self._index}", loss, self._round)
            self._run.check_sources()
            self._worker = self._spawn()  # It redoes the round, with the same result.
            return
        if report.rows:
            self._run.exchange.write(*report.rows)
        self._state, self._round = self._state.then(report.state), self._round + 1
        self.reports.append(report._replace(state=self._state, rows=None))
