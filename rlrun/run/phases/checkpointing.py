"""Saving the run when that is due, at its end, and when it is interrupted."""

from collections.abc import Callable
from dataclasses import replace

from rlrun.config.schedule import is_due
from rlrun.config.schema import Config
from rlrun.run.metrics_log import MetricsLog
from rlrun.run.state import RunState


class Checkpointing:
    def __init__(self, state: RunState, log: MetricsLog, fetch_learner: Callable[[], None]) -> None:
        self._state, self._log, self._fetch_learner = state, log, fetch_learner

    def start(self) -> None:
        """Take the present state as saved."""
        self._saved, self._saved_moment = replace(self._state.progress), self._moment()

    def save_if_due(self) -> None:
        state, saved = self._state, self._saved
        settings, now = state.config.checkpoint, state.progress
        is_overdue = now.seconds - saved.seconds >= settings.seconds
        may_end_here = state.is_ending or (state.pending and state.pending.may_end_run)
        if may_end_here or is_overdue or is_due(settings.every, saved.step, now.step):
            self.save()

    def save(self) -> None:
        """Save the run, unless nothing is new or an evaluation may yet end it earlier."""
        if self._state.is_provisional or self._moment() == self._saved_moment:
            return
        with self._log.timing("checkpoints"):
            self._write()
        self.start()
        self._state.console.log(f"Saved checkpoints/{self._state.progress.step}")

    def save_config(self, config: Config) -> None:
        """Change the run's settings, in a checkpoint and in config.yaml."""
        self._state.set_config(config)
        self._write()
        self._state.folder.write_config(config)

    def _write(self) -> None:
        state = self._state
        self._fetch_learner()
        state.checkpoint.versions = state.exchange.versions
        state.folder.write_changes(state.checkpoint.changes)
        state.write_policy()
        self._log.log_rates(after_seconds=0)
        self._log.sync()
        state.write_checkpoint()

    def _moment(self) -> tuple[int, ...]:
        """Return numbers that change with anything that a checkpoint should hold."""
        now, events = self._state.progress, self._state.checkpoint.callbacks.undelivered
        return now.step, now.stopped, now.evaluated_step, bool(self._state.pending), len(events)
