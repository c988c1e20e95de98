"""All that a run does besides collecting and learning."""

from __future__ import annotations

import math
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from rlrun.store.metrics import Row

if TYPE_CHECKING:
    from rlrun.training.loop import Loop


class Duty:
    """The loop calls these in the orchestrator, for each duty in turn."""

    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        """The workers were spawned, at a launch or after the learner was lost.

        `cleanup` unwinds when they are stopped, for whatever reason.
        """

    def last_round(self, run: Loop) -> float:
        """The last that actors may begin for now, if the lag allows it."""
        return math.inf

    def on_episodes(self, run: Loop, episodes: list[Row]) -> None:
        """Those of the round whose turn has just ended."""

    def on_evaluation(self, run: Loop, results: Row) -> None:
        """An evaluation's row was written."""

    def on_gif(self, run: Loop, path: Path, step: int) -> None:
        """A GIF was recorded."""

    def on_round(self, run: Loop) -> None:
        """Before each turn, and after the last. `run.state` is whole here."""

    def on_metrics(self, run: Loop, row: Row) -> None:
        """Each row of metrics.jsonl. Rows depend on timing, so this is only for watching."""

    def on_interrupt(self, run: Loop, reason: BaseException) -> None:
        """A signal or an actor's failure is ending the run. `run.state` is whole here."""

    def on_end(self, run: Loop) -> None:
        """The run is finished, and its workers are gone."""
