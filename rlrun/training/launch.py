"""Starting a run or carrying one on, and seeing it through to its end."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rlrun.backends.handles import InlineWorker, Waiter, Worker, WorkerLost
from rlrun.backends.processes import ProcessWorker
from rlrun.config.configuration import to_config
from rlrun.config.fields import Tree, flatten, merge
from rlrun.config.schema import Config
from rlrun.core import machine, storage, userfiles
from rlrun.core.errors import InputError, RunError, Stopped
from rlrun.core.signals import heeding_stops
from rlrun.reporting.console import Console
from rlrun.store import checkpoints
from rlrun.store.checkpoints import Checkpoint, Progress
from rlrun.store.folder import POLICY, PathLike, RunFolder
from rlrun.training.advice import account_for_time
from rlrun.training.changes import apply_changes, check_changeable, check_same
from rlrun.training.loop import Orchestrator, Surroundings
from rlrun.training.plan import Factory, Plan, plan_new, plan_resolved, schedule_of
from rlrun.training.recording import Filming
from rlrun.training.restarts import Restarts
from rlrun.training.start import refill, start_fresh, start_from
from rlrun.workers.exchange import Exchange


@dataclass(frozen=True)
class Run:
    """A finished run. It can be used wherever a path to it can."""

    path: Path
    steps: int
    score: float | None  # The mean return of its last evaluation.
    best_score: float | None

    def __fspath__(self) -> str:
        return str(self.path)


@machine.one_thread()
def train(settings: Tree, factory: Factory = None) -> Run:
    plan = plan_new(settings, factory)
    if plan.config.run_dir and (folder := RunFolder(Path(plan.config.run_dir))).holds_run:
        with folder.locked():
            stored = to_config(folder.read_settings())
            check_same(stored, plan.config, settings)
            return _carry_on(folder, None, stored, stored, factory)
    state, exchange = start_fresh(plan)
    folder = RunFolder.create(plan.config)
    with folder.locked():
        if folder.holds_run:
            raise InputError(f"Another process has just trained in {folder.path}.")
        loaded = (
            [f"Loaded {state.progress.loaded_steps:,} steps."] if plan.config.replay.load else []
        )
        return _conduct(folder, plan, state, exchange, plan.notices + loaded)


@machine.one_thread()
def resume(run: PathLike, changes: Tree, factory: Factory = None) -> Run:
    folder, named = RunFolder.find(run)
    with folder.locked():
        stored = folder.read_settings()
        wanted = merge(stored, changes)
        userfiles.announce(*map(flatten(wanted).get, ("env", "algo.name", "algo.encoder")))
        return _carry_on(folder, named, to_config(stored), to_config(wanted), factory)


def _carry_on(
    folder: RunFolder, named: Path | None, stored: Config, wanted: Config, factory: Factory
) -> Run:
    check_changeable(stored, wanted)
    state, problems = (checkpoints.load(named), []) if named else checkpoints.load_newest(folder)
    plan = plan_resolved(wanted, factory)
    if state is None:  # It was killed before its first checkpoint.
        return _conduct(folder, plan, *start_fresh(plan), plan.notices)
    notices = [*plan.notices, *problems, *apply_changes(state.progress, stored, plan.config)]
    exchange = start_from(plan, state)
    if _is_finished(state.progress, plan.config):
        notices.append("This run is already finished. To extend it: rlrun resume RUN steps=MORE")
    else:
        notices.append(f"Resuming from {state.path}, at step {state.progress.step:,}.")
    if aside := checkpoints.rewind(folder, state):
        notices.append(f"Newer checkpoints were moved to {aside}.")
    return _conduct(folder, plan, state, exchange, notices)


def _is_finished(progress: Progress, config: Config) -> bool:
    at_end = progress.round >= schedule_of(config).rounds
    return progress.solved or (at_end and progress.evaluated_step == progress.step)


def _conduct(
    folder: RunFolder, plan: Plan, state: Checkpoint, exchange: Exchange, notices: list[str]
) -> Run:
    config, carry_on = plan.config, f"To carry on: rlrun resume {shlex.quote(str(folder.path))}"
    with ExitStack() as stack:
        stop = stack.enter_context(heeding_stops())
        folder.remove_partial_files()
        folder.write_config(config)
        folder.record_launch()
        console = stack.enter_context(closing(Console(folder.path / "train.log")))
        filming = Filming(plan.task, console)
        stack.callback(filming.stop)
        for line in (f"Training {config.algo.name} on {config.env} in {folder.path}", *notices):
            console.say(line)
        try:
            with _actor_placement(config) as place:
                restarts = Restarts(config.max_restarts, console)
                around = Surroundings(plan.task, folder, console, stop, restarts, filming, place)
                state = _train_to_end(around, state, exchange)
            _film_final_policy(around, state)
        except Stopped as stopped:
            console.say(f"The run was {stopped}. {carry_on}")
            raise
        except (RunError, OSError) as error:
            console.log(str(error))
            raise RunError(f"{error}\nThe last checkpoint is whole. {carry_on}") from None
        progress = state.progress
        console.say(account_for_time(progress.spent, around.task))
        done = f"Finished {progress.step:,} steps in {progress.seconds:.0f} s"
        score = "" if progress.score is None else f", with return {progress.score:.5g}"
        console.say(f"{done}{score}: {folder.path}")
        return Run(folder.path, progress.step, progress.score, progress.best_score)


def _train_to_end(around: Surroundings, state: Checkpoint, exchange: Exchange) -> Checkpoint:
    folder, config = around.folder, around.task.config
    if not _is_finished(state.progress, config):  # Fresh, or with changes to record.
        kept_rows = schedule_of(config).kept_rows
        checkpoints.save(folder, state, exchange.rings, kept_rows, config.checkpoint.keep)
        storage.write_bytes(folder.path / POLICY, state.policy)
    while not _is_finished(state.progress, config):
        try:
            Orchestrator(around, state, exchange).run()
        except WorkerLost as loss:  # The learner, and with it all that it learned since the save.
            if around.stop.signal_number:
                raise Stopped(around.stop.signal_number) from None
            around.restarts.allow("learner", loss, state.progress.round)
            assert state.path is not None
            state = checkpoints.load(state.path)
            checkpoints.rewind(folder, state)
            refill(exchange, state)
    return state


def _film_final_policy(around: Surroundings, state: Checkpoint) -> None:
    config, filming, waiter = around.task.config, around.filming, Waiter()
    path = around.folder.gif(config, state.progress.step)
    wanted = config.gif.enabled and not path.exists()
    while filming.workers or wanted:
        if around.stop.signal_number:
            raise Stopped(around.stop.signal_number)
        if not filming.workers:
            wanted = False
            filming.start(storage.decode("policy", state.policy, path)[0], path)
        waiter.wait(filming.workers)
        filming.check()


@contextmanager
def _actor_placement(config: Config) -> Iterator[Callable[..., Worker]]:
    if config.runtime == "ray":
        from rlrun.backends.ray_cluster import cluster

        with cluster(config) as place:
            yield place
    else:
        yield InlineWorker if config.runtime == "inline" else ProcessWorker
