"""All that a run does besides collecting and learning."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

from rlrun.store.metrics import Row

if TYPE_CHECKING:
    from rlrun.training.loop import Loop


class Callback:
    """The loop calls these in the orchestrator, for each callback in turn."""

    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        """The workers were spawned, at a launch or after the learner was lost.

        `cleanup` unwinds when they are stopped, for whatever reason.
        """

    def on_round(self, run: Loop) -> None:
        """Before each turn, and after the last. `run.state` is whole here."""

    def on_metrics(self, run: Loop, row: Row) -> None:
        """Each row of metrics.jsonl. Rows depend on timing, so this is only for watching."""

    def on_interrupt(self, run: Loop, reason: BaseException) -> None:
        """A signal or an actor's failure is ending the run. `run.state` is whole here."""

    def on_end(self, run: Loop) -> None:
        """The run is finished, and its workers are gone."""
