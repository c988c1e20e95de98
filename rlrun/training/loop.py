"""The one loop of rounds. It walks the schedule; workers do the work, and duties the rest."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from rlrun.backends.handles import InlineHandle, Result, WorkerLost
from rlrun.backends.processes import ProcessHandle
from rlrun.backends.supervisor import Backend, Supervisor
from rlrun.compile.gpu import Gpu
from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config
from rlrun.core import storage
from rlrun.core.errors import RunError, Stopped
from rlrun.core.signals import StopRequest
from rlrun.core.spec import Arrays
from rlrun.envs.task import Task
from rlrun.policy.policy import encode_policy
from rlrun.replay.rings import Window
from rlrun.reporting.console import Console
from rlrun.store import checkpoints, provenance
from rlrun.store.checkpoints import Checkpoint, Progress
from rlrun.store.folder import POLICY, RunFolder
from rlrun.store.metrics import MetricsFile, Row
from rlrun.training.actors import ActorSlot
from rlrun.training.duties import Duty
from rlrun.training.meter import Meter
from rlrun.training.restarts import Restarts
from rlrun.training.start import refill, restore_versions
from rlrun.workers.actor import Report
from rlrun.workers.exchange import Exchange
from rlrun.workers.learner import Learner

_SECONDS_BETWEEN_ROWS = 1.0


class Interrupted(Exception):
    """Unwinds to where the run can be saved, and then ends it with `reason`."""

    def __init__(self, reason: BaseException, even_if_solved: bool = False) -> None:
        self.reason, self.even_if_solved = reason, even_if_solved


@dataclass
class Loop:
    """Takes a run from `state` to its end. Duties get it as their `run`."""

    task: Task
    folder: RunFolder
    state: Checkpoint  # As of the latest whole turn.
    exchange: Exchange
    console: Console
    stop_request: StopRequest
    duties: Sequence[Duty]
    gpu: Gpu | None

    def __post_init__(self) -> None:
        config = self.config
        self.schedule = Schedule.of(config, self.progress.loaded_steps)
        self.backend: Backend = InlineHandle if config.runtime == "inline" else ProcessHandle
        self.supervisor = Supervisor(config.actors.timeout)
        self.restarts = Restarts(config.max_restarts, self.console)
        self.meter = Meter(self.progress)
        self.is_compiled = False
        self._earlier_restarts = self.progress.restarts

    @property
    def config(self) -> Config:
        return self.task.config

    def config_at(self, step: int) -> Config:
        """Return the settings with the values that callbacks had set by this step."""
        return self.config.retuned(self.state.values_at(step))

    @property
    def progress(self) -> Progress:
        return self.state.progress

    @property
    def weights(self) -> Arrays:
        return self.exchange.weights(self.progress.round)

    @property
    def is_ending(self) -> bool:
        progress = self.progress
        return progress.solved or progress.stopped or progress.round >= self.schedule.rounds

    def train(self, actor_backend: Backend | None) -> None:
        self.actor_backend = actor_backend or self.backend
        while True:
            try:
                with ExitStack() as cleanup:
                    return self._run_rounds(cleanup)
            except WorkerLost as loss:  # The learner, and all that it learned since the last save.
                self._go_back(loss)

    @property
    def is_provisional(self) -> bool:
        """Whether an evaluation that is being played may yet end the run at an earlier step."""
        pending = self.state.pending
        return bool(pending and pending.may_end_run and pending.step < self.progress.step)

    @property
    def stamp(self) -> Row:
        progress = self.progress
        return {
            "step": progress.step,
            "updates": progress.updates,
            "seconds": round(progress.seconds, 3),
        }

    def log(self, values: Row) -> None:
        if not all(map(str.isascii, values)):  # A lone surrogate could not be written anywhere.
            values = {k.encode(errors="backslashreplace").decode(): v for k, v in values.items()}
        row = self.stamp | values
        if self.state.pending:
            self.state.pending.later_rows.append(row)
        else:
            self._metrics.write(row)
        for duty in self.duties:
            duty.on_metrics(self, row)

    def lose_exactness(self, cause: str) -> None:
        self.progress.exact = False
        self.console.say_once(
            f"{cause} The run is no longer exact: it differs from an undisturbed one."
        )

    def check_sources(self) -> None:
        """Before a worker is replaced, since the new one imports the files as they now are."""
        for change in provenance.changes(
            self.state.made_with, now := provenance.describe(self.config)
        ):
            if " file " in change:
                self.lose_exactness(f"Since the run began, {change}.")
                self.state.made_with["sources"] = now["sources"]

    def change_config(self, config: Config) -> None:
        self.task = replace(self.task, config=config)
        self.state.made_with["settings"] = provenance.describe(config)["settings"]
        self.complete_state()
        checkpoints.save(self.folder, self.state, self.exchange.rings, config)
        self.folder.write_config(config)

    def stop_actors(self) -> None:
        for actor in self._actors:
            actor.dismiss()
        for actor in self._actors:
            actor.stop()

    def close_evaluation(self, values: Row) -> None:
        """Log the pending evaluation's results at its own step, and then the rows that waited."""
        pending, self.state.pending = self.state.pending, None
        assert pending is not None
        if values:
            self.log(pending.stamp | values)
        for row in pending.later_rows:
            self._metrics.write(row)
        self._metrics.flush()

    def return_to_checkpoint(self) -> None:
        """To end there. The workers are not told, and the time that has passed stays spent."""
        assert self.state.path is not None
        spent = self.progress.spent
        self.state = checkpoints.load(self.state.path)
        self.progress.seconds, self.progress.spent = self.meter.seconds, spent
        self.meter, self._learned_round = Meter(self.progress), self.progress.round
        restore_versions(self.exchange, self.state)

    def result(self, call: Future[Result], interruptible: bool = True) -> Result:
        """Wait for a worker, and keep the actors and the display going meanwhile."""
        self._wait_until(call.done, interruptible)
        return call.result()

    def encode_policy(self, weights: Arrays, step: int) -> bytes:
        config = self.config_at(step)
        return encode_policy(config, self.task.spec, weights, step, self.state.examples)

    def write_policy(self) -> None:
        self.state.policy = self.encode_policy(self.weights, self.progress.step)
        storage.write_bytes(self.folder.path / POLICY, self.state.policy)

    def complete_state(self) -> None:
        """Gather what `state` is not told every turn, so that it can be saved."""
        if self._learned_round != self.progress.round:
            call = self.learner.submit(Learner.state, self.progress.round)
            self.state.learner = self.result(call, interruptible=False)
            self._learned_round = self.progress.round
        self.state.versions = self.exchange.versions
        self.folder.write_changes(self.state.changes)
        self.write_policy()
        self._log_rates(after_seconds=0)
        self.progress.metrics_bytes = self._metrics.sync()
        self.progress.restarts = self._earlier_restarts + self.restarts.count

    @contextmanager
    def amending(self) -> Iterator[None]:
        """To `log` once the run has ended. Its last checkpoint then takes in what has changed."""
        with closing(MetricsFile(self.folder.path, self.progress.metrics_bytes)) as self._metrics:
            yield
            self.progress.metrics_bytes = self._metrics.sync()
        checkpoints.save(self.folder, self.state, self.exchange.rings, self.config)

    def _run_rounds(self, cleanup: ExitStack) -> None:
        try:
            started = time.monotonic()
            self._start(cleanup)
            activity = "start-up"  # Actors are built during their first round.
            while True:
                for duty in self.duties:
                    duty.on_round(self)
                if self.is_ending:
                    return
                with self.meter.timing(activity):
                    reports = self._gather_round()
                if activity == "start-up":
                    self.supervisor.note_start(time.monotonic() - started)
                self._take_turn(reports)
                activity = "waiting"
        except Interrupted as interruption:
            for duty in self.duties:
                duty.on_interrupt(self, interruption.reason)
            if interruption.even_if_solved or not self.progress.solved:
                raise interruption.reason from None

    def _start(self, cleanup: ExitStack) -> None:
        metrics = MetricsFile(self.folder.path, self.progress.metrics_bytes)
        self._metrics = cleanup.enter_context(closing(metrics))
        self.meter = Meter(self.progress)
        cleanup.callback(self._show_waiting_rows)
        self._learned_round = self.progress.round  # As of which `state.learner` is.
        self._ordered_round = 0  # The first whose orders this learner has not had.
        with self.meter.timing("start-up"):
            self._learners_values = self.state.values_at(self.progress.step)
            task = replace(self.task, config=self.config_at(self.progress.step))
            shared = (self.exchange, task, self.schedule)
            self.learner = self.supervisor.spawn(
                self.backend, "The learner", Learner, *shared, self.state.learner, self.gpu
            )
            cleanup.callback(self.learner.stop)
            self._actors: list[ActorSlot] = []
            cleanup.callback(self.stop_actors)
            for index in range(0 if self.config.offline else self.config.actors.count):
                self._actors.append(ActorSlot(self, index))
            for duty in self.duties:
                duty.on_start(self, cleanup)
            for actor in self._actors:  # So that they close while the duties' workers do.
                cleanup.callback(actor.dismiss)

    def _show_waiting_rows(self) -> None:
        """In the metrics of a run that has stopped. A resume drops them, and writes them again."""
        if self.state.pending and not self.is_provisional:
            with suppress(OSError):
                for row in self.state.pending.later_rows:
                    self._metrics.write(row)

    def _gather_round(self) -> list[Report]:
        def is_collected() -> bool:
            return all(actor.reports for actor in self._actors)

        # If the learner is what the run waits for, it should get its call before the actors do.
        if self.stop_request.signal_number or not is_collected():
            self._wait_until(is_collected)
        reports = []
        for actor in self._actors:
            if isinstance(report := actor.reports.popleft(), RunError):
                raise Interrupted(report)
            reports.append(report)
        return reports

    def _take_turn(self, reports: list[Report]) -> None:
        state, progress = self.state, self.progress
        actors = [report.state for report in reports] or state.actors  # Offline, none reports.
        heads = np.concatenate([actor.heads for actor in actors])
        carry = np.concatenate([actor.carry for actor in state.actors])
        orders = state.hooks.orders_of(self._ordered_round, progress.round + 1)
        if orders and self.config.replay.her:
            self.result(self.learner.submit(Learner.obey, orders), interruptible=False)
        self._ordered_round = progress.round + 1
        self._retune_learner()
        new = Window(state.heads, heads)
        turn = self.result(self.learner.submit(Learner.step, progress.round, new, carry), False)
        state.examples = state.examples or self.exchange.examples(self.task.spec, new)
        state.actors = actors
        progress.round += 1
        progress.step += self.schedule.round_steps
        progress.updates += turn.updates
        self.meter.record(reports, turn)
        if turn.alteration:
            self.console.say_once(
                f"The update runs uncompiled, since {turn.alteration} has changed."
            )
        for report in reports:
            for episode in report.episodes:
                self.log({f"episode/{name}": value for name, value in episode.items()})
            for notice in report.notices:
                self.console.say_once(notice)
            if report.loss:
                self.lose_exactness(report.loss)
        for duty in self.duties:
            duty.on_episodes(self, [each for report in reports for each in report.episodes])

    def _retune_learner(self) -> None:
        if (values := self.state.values_at(self.progress.step)) != self._learners_values:
            self._learners_values = values
            call = self.learner.submit(Learner.retune, self.progress.round, values)
            if problem := self.result(call, interruptible=False):
                self.lose_exactness(f"The update runs uncompiled from now on: {problem}.")

    def _wait_until(self, condition: Callable[[], bool], interruptible: bool = True) -> None:
        last_allowed = min(self.progress.round + self.config.actors.lag, self.schedule.rounds - 1)
        last_allowed = int(min(last_allowed, *(duty.last_round(self) for duty in self.duties)))
        while True:
            if not (signal_number := self.stop_request.signal_number):
                for actor in self._actors:
                    actor.advance(last_allowed)
            elif interruptible:
                raise Interrupted(Stopped(signal_number))
            self._log_rates(_SECONDS_BETWEEN_ROWS)
            if condition():
                return
            self.supervisor.wait()

    def _log_rates(self, after_seconds: float) -> None:
        if row := self.meter.take_row(after_seconds):
            self.log(row)
            self._metrics.flush()

    def _go_back(self, loss: WorkerLost) -> None:
        """To the last checkpoint."""
        self.stop_request.raise_if_made()
        self.restarts.allow("learner", loss, self.progress.round)
        assert self.state.path is not None
        self.state = checkpoints.load(self.state.path)
        checkpoints.rewind(self.folder, self.state)
        refill(self.exchange, self.state)
        self.check_sources()
