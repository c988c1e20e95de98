"""The state of a run between two rounds, which the loop's phases read and change."""

from dataclasses import replace

from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config
from rlrun.data.spec import Arrays, Spec
from rlrun.envs.task import Task
from rlrun.formats import storage
from rlrun.policy.policy import encode_policy
from rlrun.reporting.console import Console
from rlrun.store import checkpoints, provenance
from rlrun.store.checkpoints import Checkpoint, PendingEvaluation, Progress
from rlrun.store.folder import RunFolder
from rlrun.store.metrics import Row
from rlrun.store.names import POLICY
from rlrun.workers.exchange import Exchange


class Interrupted(Exception):
    """Unwinds to where the run can be saved, and then ends the run with `reason`."""

    def __init__(self, reason: BaseException, even_if_solved: bool = False) -> None:
        self.reason, self.even_if_solved = reason, even_if_solved


class RunState:
    """Holds a run's settings, its next checkpoint and its shared memory. It knows no worker."""

    def __init__(
        self,
        task: Task,
        folder: RunFolder,
        checkpoint: Checkpoint,
        exchange: Exchange,
        console: Console,
    ) -> None:
        self.task, self.folder, self.exchange, self.console = task, folder, exchange, console
        self.checkpoint = checkpoint
        self.schedule = Schedule.of(task.config, checkpoint.progress.loaded_steps)
        # The learner's state is large, so it is fetched only to be saved. This is its round.
        self.learner_round = checkpoint.progress.round

    @property
    def config(self) -> Config:
        return self.task.config

    @property
    def spec(self) -> Spec:
        return self.task.spec

    @property
    def progress(self) -> Progress:
        return self.checkpoint.progress

    @property
    def pending(self) -> PendingEvaluation | None:
        return self.checkpoint.pending

    @property
    def weights(self) -> Arrays:
        return self.exchange.weights(self.progress.round)

    @property
    def stamp(self) -> Row:
        """The columns that begin every row of the metrics."""
        now = self.progress
        return {"step": now.step, "updates": now.updates, "seconds": round(now.seconds, 3)}

    @property
    def is_ending(self) -> bool:
        progress = self.progress
        return progress.solved or progress.stopped or progress.round >= self.schedule.rounds

    @property
    def is_provisional(self) -> bool:
        """Whether an evaluation that is being played may yet end the run at an earlier step."""
        pending = self.pending
        return bool(pending and pending.may_end_run and pending.step < self.progress.step)

    def config_at(self, step: int) -> Config:
        """Return the settings with the values that callbacks had set by this step."""
        return self.config.retuned(self.checkpoint.values_at(step))

    def set_config(self, config: Config) -> None:
        self.task = replace(self.task, config=config)
        self.checkpoint.made_with["settings"] = provenance.describe(config)["settings"]

    def encode_policy(self, weights: Arrays, step: int) -> bytes:
        examples = self.checkpoint.examples
        return encode_policy(self.config_at(step), self.spec, weights, step, examples)

    def write_policy(self) -> None:
        self.checkpoint.policy = self.encode_policy(self.weights, self.progress.step)
        storage.write_bytes(self.folder.path / POLICY, self.checkpoint.policy)

    def write_checkpoint(self) -> None:
        checkpoints.save(self.folder, self.checkpoint, self.exchange.rings, self.config)

    def restore_checkpoint(self) -> None:
        """Return to the last checkpoint and its weights. The replay is left as it is."""
        assert self.checkpoint.path is not None
        restarts, self.checkpoint = self.progress.restarts, checkpoints.load(self.checkpoint.path)
        self.progress.restarts, self.learner_round = restarts, self.progress.round
        self.checkpoint.versions = self.exchange.restore(self.checkpoint.versions)

    def lose_exactness(self, cause: str) -> None:
        self.progress.exact = False
        self.console.say_once(
            f"{cause} The run is no longer exact: it differs from an undisturbed one."
        )

    def check_user_files(self) -> None:
        """Report edits to the user's files, which a worker that is started now would import."""
        made_with, now = self.checkpoint.made_with, provenance.describe(self.config)
        for change in provenance.changes(made_with, now):
            if " file " in change:
                self.lose_exactness(f"Since the run began, {change}.")
                made_with["sources"] = now["sources"]
