"""Saving the run when that is due, at its end, and when it is interrupted."""

from contextlib import ExitStack
from dataclasses import replace

from rlrun.config.schedule import is_due
from rlrun.store import checkpoints
from rlrun.training.callbacks import Callback
from rlrun.training.loop import Loop


class Checkpointing(Callback):
    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        self._saved, self._was_pending = replace(run.progress), bool(run.state.pending)

    def on_round(self, run: Loop) -> None:
        settings, now, saved = run.config.checkpoint, run.progress, self._saved
        overdue = now.seconds - saved.seconds >= settings.seconds
        may_end_here = run.is_ending or (run.state.pending and run.state.pending.may_end_run)
        if may_end_here or overdue or is_due(settings.every, saved.step, now.step):
            self._save(run)

    def on_interrupt(self, run: Loop, reason: BaseException) -> None:
        self._save(run)

    def _save(self, run: Loop) -> None:
        now, saved, is_pending = run.progress, self._saved, bool(run.state.pending)
        is_same = (now.step, now.evaluated_step) == (saved.step, saved.evaluated_step)
        if run.is_provisional or (is_same and is_pending == self._was_pending):
            return
        with run.meter.timing("checkpoints"):
            run.complete_state()
            checkpoints.save(run.folder, run.state, run.exchange.rings, run.config)
        self._saved, self._was_pending = replace(now), is_pending
        run.console.log(f"Saved checkpoints/{now.step}")
