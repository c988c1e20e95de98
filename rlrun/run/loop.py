"""The training loop, which walks the schedule of rounds and calls each phase by name.

Workers do the work, usually in processes of their own: actors collect rounds, the learner updates,
and evaluators play. The loop only decides what happens next, and waits for them.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack

from rlrun.backends.handles import Result, WorkerLost
from rlrun.compile.gpu import Gpu
from rlrun.errors import Stopped
from rlrun.run.metrics_log import MetricsLog
from rlrun.run.observers import Observer
from rlrun.run.phases.callback_calls import CallbackCalls
from rlrun.run.phases.checkpointing import Checkpointing
from rlrun.run.phases.compilation import Compilation
from rlrun.run.phases.evaluation import Evaluation
from rlrun.run.phases.learning import Learning
from rlrun.run.phases.self_play import SelfPlay
from rlrun.run.rounds import Rounds
from rlrun.run.state import Interrupted, RunState
from rlrun.run.workers import Workers
from rlrun.store import checkpoints
from rlrun.store.metrics import Row
from rlrun.workers.actor import Report

_SECONDS_BETWEEN_RATES = 1.0


class TrainingLoop:
    """Takes a run from its present state to its end."""

    def __init__(
        self,
        state: RunState,
        workers: Workers,
        rounds: Rounds,
        log: MetricsLog,
        callbacks: CallbackCalls,
        observers: list[Observer],
        gpu: Gpu | None,
    ) -> None:
        self.state, self.workers, self.rounds, self.log = state, workers, rounds, log
        self.callbacks, self.observers, wait = callbacks, observers, self._wait_for
        self.learning = Learning(state, workers, log, wait, gpu)
        self.self_play = SelfPlay(state, log)
        self.checkpointing = Checkpointing(state, log, self.learning.fetch_state)
        self.compilation = Compilation(state, log, wait, self.checkpointing.save_config, gpu)
        self.evaluation = Evaluation(
            state, workers, log, wait, rounds.stop, callbacks.need_evaluations_at_once
        )

    def run(self) -> None:
        """Train to the end. If the learner is lost, start again from the last checkpoint."""
        while True:
            try:
                with ExitStack() as cleanup:
                    return self._run_or_save(cleanup)
            except WorkerLost as loss:
                self._go_back(loss)

    def _run_rounds(self) -> None:
        while True:
            # Between rounds the state is consistent, so this is where it is evaluated and saved.
            self.callbacks.deliver()
            while results := self.evaluation.advance():
                self._report_evaluation(results)
                self.callbacks.deliver()
            for observer in self.observers:
                observer.on_round(self.state)
            self.checkpointing.save_if_due()
            self.compilation.finish_if_due()
            if self.state.is_ending:
                return

            reports = self._next_round()  # Its rows are now in the replay.
            self.learning.step(reports)  # It makes the updates and publishes new weights.
            self.self_play.follow(reports)
            self._report_episodes(reports)

    def _run_or_save(self, cleanup: ExitStack) -> None:
        """Run the rounds. A signal, or a failure of an actor or a callback, saves the run first."""
        try:
            self._start(cleanup)
            self._run_rounds()
        except Interrupted as interruption:
            # A pending evaluation may show that the run was solved before an actor failed.
            is_signal = isinstance(interruption.reason, Stopped)
            if not is_signal and (results := self.evaluation.finish_before_failing()):
                self._report_evaluation(results)
            self.checkpointing.save()
            if interruption.even_if_solved or not self.state.progress.solved:
                raise interruption.reason from None

    def _start(self, cleanup: ExitStack) -> None:
        self._starting_since: float | None = time.monotonic()  # Until the first round is in.
        cleanup.enter_context(self.log.opened())
        self.log.reset_clock()
        with self.log.timing("start-up"):
            learner = self.learning.start()
            cleanup.callback(learner.stop)
            self.compilation.start(learner)
            cleanup.callback(self.rounds.stop)
            self.rounds.start()
            for observer in self.observers:
                observer.on_start(self.state)
            cleanup.callback(self.evaluation.stop)
            self.evaluation.start()
            cleanup.callback(self.rounds.dismiss)  # So that actors close while evaluators do.
            self.checkpointing.start()
            self.compilation.await_trace()

    def _next_round(self) -> list[Report]:
        with self.log.timing("start-up" if self._starting_since else "waiting"):
            # A round that is ready goes to the learner first. The actors go on during its step.
            if self.workers.stop_request.signal_number or not self.rounds.is_ready:
                self._wait_until(lambda: self.rounds.is_ready)
            reports = self.rounds.take()
        if self._starting_since:  # Actors build their environments during their first round.
            self.workers.note_start(time.monotonic() - self._starting_since)
            self._starting_since = None
        return reports

    def _report_episodes(self, reports: list[Report]) -> None:
        episodes = [episode for report in reports for episode in report.episodes]
        for episode in episodes:
            self.log.log({f"episode/{name}": value for name, value in episode.items()})
        for report in reports:
            self.log.add_time(report.seconds, share=1 / len(reports))
            for notice in report.notices:
                self.state.console.say_once(notice)
            if report.inexactness:
                self.state.lose_exactness(report.inexactness)
        self.evaluation.note_training_episodes(episodes)
        for observer in self.observers:
            observer.on_episodes(self.state, episodes)

    def _report_evaluation(self, results: Row) -> None:
        for observer in self.observers:
            observer.on_evaluation(self.state, results)

    def _last_round_for_actors(self) -> int:
        """Return the last round that actors may begin for now."""
        state = self.state
        last = state.progress.round + state.config.actors.lag
        # Callbacks that have not yet run at this step may still use `call_envs` for that round.
        if self.callbacks.is_first_delivery_due or self.evaluation.is_being_awaited:
            last -= 1
        # After the warm-up, actors must know whether they too run compiled.
        if self.compilation.is_under_way:
            last = min(last, state.schedule.warmup_rounds - 1)
        return min(last, state.schedule.rounds - 1)

    def _wait_for(self, call: Future[Result], interruptible: bool = True) -> Result:
        self._wait_until(call.done, interruptible)
        return call.result()

    def _wait_until(self, condition: Callable[[], bool], interruptible: bool = True) -> None:
        """Sleep until `condition` holds, and meanwhile keep the actors and the display going."""
        last_round = self._last_round_for_actors()
        while True:
            if not (signal_number := self.workers.stop_request.signal_number):
                self.rounds.advance(last_round, self.compilation.actors_may_compile)
            elif interruptible:
                raise Interrupted(Stopped(signal_number))
            self.log.log_rates(after_seconds=_SECONDS_BETWEEN_RATES)
            if condition():
                return
            self.workers.wait()

    def _go_back(self, loss: WorkerLost) -> None:
        """Return to the last checkpoint, since what was learned after it went with the learner."""
        state = self.state
        self.workers.stop_request.raise_if_made()
        self.workers.allow_restart("learner", loss, state.progress.round)
        state.restore_checkpoint()
        checkpoints.rewind(state.folder, state.checkpoint)
        state.checkpoint.refill(state.exchange.rings)
        state.check_user_files()
