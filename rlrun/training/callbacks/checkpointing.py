"""Saving the run when that is due, at its end, and when it is interrupted."""

from contextlib import ExitStack
from dataclasses import replace

from rlrun.config.schedule import is_due
from rlrun.store import checkpoints
from rlrun.training.callbacks import Callback
from rlrun.training.loop import Loop


class Checkpointing(Callback):
    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        self._saved = replace(run.progress)

    def on_round(self, run: Loop) -> None:
        settings, now, saved = run.config.checkpoint, run.progress, self._saved
        overdue = now.seconds - saved.seconds >= settings.seconds
        if run.is_ending or overdue or is_due(settings.every, saved.step, now.step):
            self._save(run)

    def on_interrupt(self, run: Loop) -> None:
        self._save(run)

    def _save(self, run: Loop) -> None:
        now, saved = run.progress, self._saved
        if (now.step, now.evaluated_step) == (saved.step, saved.evaluated_step):
            return
        with run.meter.timing("checkpoints"):
            run.complete_state()
            checkpoints.save(run.folder, run.state, run.exchange.rings, run.config)
        self._saved = replace(now)
        run.console.log(f"Saved {run.state.path}")
