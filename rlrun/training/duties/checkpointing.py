"""Saving the run when that is due, at its end, and when it is interrupted."""

from contextlib import ExitStack
from dataclasses import replace

from rlrun.config.schedule import is_due
from rlrun.store import checkpoints
from rlrun.training.duties import Duty
from rlrun.training.loop import Loop


class Checkpointing(Duty):
    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        self._saved, self._moment = replace(run.progress), _moment(run)

    def on_round(self, run: Loop) -> None:
        settings, now, saved = run.config.checkpoint, run.progress, self._saved
        overdue = now.seconds - saved.seconds >= settings.seconds
        may_end_here = run.is_ending or (run.state.pending and run.state.pending.may_end_run)
        if may_end_here or overdue or is_due(settings.every, saved.step, now.step):
            self._save(run)

    def on_interrupt(self, run: Loop, reason: BaseException) -> None:
        self._save(run)

    def _save(self, run: Loop) -> None:
        if run.is_provisional or _moment(run) == self._moment:
            return
        with run.meter.timing("checkpoints"):
            run.complete_state()
            checkpoints.save(run.folder, run.state, run.exchange.rings, run.config)
        self._saved, self._moment = replace(run.progress), _moment(run)
        run.console.log(f"Saved checkpoints/{run.progress.step}")


def _moment(run: Loop) -> tuple[int, ...]:
    """It changes with anything that a checkpoint should hold."""
    progress, state = run.progress, run.state
    within_step = (progress.evaluated_step, bool(state.pending), len(state.hooks.owed))
    return progress.step, progress.stopped, *within_step
