"""Observers follow a run without changing it: the console, the trackers and the videos."""

from pathlib import Path
from typing import Protocol

from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config
from rlrun.data.spec import Arrays, Spec
from rlrun.reporting.console import Console
from rlrun.reporting.sinks import Ending
from rlrun.store.checkpoints import PendingEvaluation, Progress
from rlrun.store.folder import RunFolder
from rlrun.store.metrics import Row


class RunView(Protocol):
    """What an observer may read of a run."""

    @property
    def config(self) -> Config: ...
    @property
    def spec(self) -> Spec: ...
    @property
    def schedule(self) -> Schedule: ...
    @property
    def folder(self) -> RunFolder: ...
    @property
    def console(self) -> Console: ...
    @property
    def progress(self) -> Progress: ...
    @property
    def pending(self) -> PendingEvaluation | None: ...
    @property
    def weights(self) -> Arrays: ...
    @property
    def is_ending(self) -> bool: ...
    def config_at(self, step: int) -> Config: ...


class Observer:
    """Override any of these methods. They are called in the orchestrator's process."""

    def on_start(self, run: RunView) -> None:
        """The workers have been started, at a launch or after the learner was lost."""

    def on_round(self, run: RunView) -> None:
        """The run is between two rounds, or after its last."""

    def on_episodes(self, run: RunView, episodes: list[Row]) -> None:
        """The learner has learned from a round, in which these episodes ended."""

    def on_evaluation(self, run: RunView, results: Row) -> None:
        """An evaluation's results have been logged."""

    def on_metrics(self, run: RunView, row: Row) -> None:
        """A row of the metrics has been logged. Which rows there are depends on timing."""

    def on_video(self, run: RunView, path: Path, step: int) -> None:
        """A video of the policy at this step has been recorded."""

    def on_end(self, run: RunView) -> None:
        """The run has finished, and its workers are gone."""

    def close(self, run: RunView, ending: Ending) -> None:
        """The launch is over, whether the run finished, was stopped or failed."""
