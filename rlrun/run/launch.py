"""Starting a run or carrying one on, and seeing it through to its end."""

import math
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rlrun import algos
from rlrun.backends import ray_cluster
from rlrun.config import relocation
from rlrun.config.compare import check_resumable, check_same, check_unedited, with_gained_keys
from rlrun.config.recipes import code_in, objects_in, with_objects
from rlrun.config.request import Composition
from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config
from rlrun.errors import InputError, MachineError, RunError, Stopped, summarize
from rlrun.formats import storage
from rlrun.reporting.console import Console
from rlrun.reporting.sinks import SINKS, Ending
from rlrun.run.advice import account_for_time
from rlrun.run.callbacks import check_states_fit
from rlrun.run.loop import TrainingLoop
from rlrun.run.metrics_log import MetricsLog
from rlrun.run.no_learning import explain_no_learning
from rlrun.run.observers import Observer
from rlrun.run.observers.progress import ProgressLine
from rlrun.run.observers.tensorboard import TensorBoard
from rlrun.run.observers.tracking import Tracking
from rlrun.run.observers.videos import Videos
from rlrun.run.phases.callback_calls import CallbackCalls
from rlrun.run.retuning import retune
from rlrun.run.rounds import ActorRounds, Rounds
from rlrun.run.setup.plan import Plan, make_plan, on_tried_gpu
from rlrun.run.setup.start import apply_changes, start_fresh, start_from
from rlrun.run.state import RunState
from rlrun.run.workers import TooManyRestarts, Workers
from rlrun.state import own_globals
from rlrun.store import checkpoints, code_copy, demonstrations, provenance, teachers
from rlrun.store.checkpoints import Checkpoint
from rlrun.store.folder import PathLike, RunFolder
from rlrun.store.names import CONFIG, LOG, POLICY
from rlrun.store.salvage import blank_damaged_rows
from rlrun.store.standing import BEGAN, FAILED, FINISHED, STOPPED
from rlrun.system import machine, usercode
from rlrun.system.signals import heeding_stops
from rlrun.trees import Tree, differences, flatten, merge, to_tree
from rlrun.workers.exchange import Exchange

_MEND_FIRST = (
    "A resume repeats the same steps, so it will fail in the same way until the cause is mended. "
    "To carry on after that"
)


@dataclass(frozen=True)
class Run:
    """A finished run. It can be used wherever a path to it can."""

    path: Path
    steps: int
    score: float | None  # The mean return of its last evaluation.
    best_score: float | None  # Of `eval.metric`, which is the mean return by default.
    # The objects that were given for its settings, for `resume` and `load_policy`.
    _code: Tree = field(default_factory=dict, repr=False, compare=False)

    def __fspath__(self) -> str:
        return str(self.path)


@machine.one_thread()
def train(
    composition: Composition,
    admit: Callable[[Plan], int | None] = lambda _: None,
    observers: Sequence[Observer] = (),
) -> Run:
    """Start a run, or carry on the one that its folder holds.

    `admit` is given the plan before anything is written. It may make the run wait, and
    may give it the index of a GPU.
    """
    with composition.setting_variables():
        plan = make_plan(composition.config)
        gpu_index = admit(plan)
        if plan.config.run_dir and (folder := RunFolder(Path(plan.config.run_dir))).holds_run:
            with folder.locked():
                stored = _read_config(folder, objects_in(plan.config))
                check_same(stored, plan.config, composition.config)
                return _carry_on(folder, None, stored, stored, observers, gpu_index=gpu_index)
        plan = on_tried_gpu(plan, composition.config, gpu_index)
        state, exchange = start_fresh(plan)
        folder, notices = RunFolder.create(plan.config), composition.notices + plan.notices
        with folder.locked():
            if folder.holds_run:
                raise InputError(f"Another process has just trained in {folder.path}.")
            return _launch(folder, plan, state, exchange, notices, observers)


@machine.one_thread()
def resume(run: PathLike, changes: Tree, given: Tree | None = None) -> Run:
    """Carry a run on with these `changes`.

    `given` has the Python objects that it was trained with.
    """
    folder, checkpoint = RunFolder.find(run)
    changes = dict(changes)
    with folder.locked():
        salvages = changes.pop("salvage", False)
        if not isinstance(salvages, bool):
            raise InputError(f"salvage={salvages} is not valid: it should be true or false.")
        settings = merge(with_objects(code_copy.usable_settings(folder), given or {}), changes)
        if isinstance(given_eval := changes.get("eval"), dict):  # An empty mapping clears one.
            settings["eval"] = settings["eval"] | {k: v for k, v in given_eval.items() if v == {}}
        wanted = algos.to_config(settings)
        stored = _read_config(folder, objects_in(wanted))
        return _carry_on(folder, checkpoint, stored, wanted, (), salvages, typed=flatten(changes))


def _read_config(folder: RunFolder, objects: Tree) -> Config:
    return algos.to_config(with_objects(code_copy.usable_settings(folder), objects))


def _carry_on(
    folder: RunFolder,
    path: Path | None,
    stored: Config,
    wanted: Config,
    observers: Sequence[Observer],
    salvages: bool = False,
    gpu_index: int | None = None,
    typed: Collection[str] = (),
) -> Run:
    check_resumable(stored, wanted)
    lost_rows = 0
    if salvages and (path := path or next(reversed(checkpoints.saved(folder)), None)):
        lost_rows = blank_damaged_rows(path, stored)
    state, problems = (checkpoints.load(path), []) if path else checkpoints.load_newest(folder)
    if state is None:  # It was killed before its first checkpoint.
        plan = on_tried_gpu(make_plan(wanted), wanted, gpu_index)
        return _launch(folder, plan, *start_fresh(plan), plan.notices, observers)
    if saved := state.made_with.get("settings"):
        saved = relocation.placed_like(with_gained_keys(saved, stored.algo), to_tree(stored))
    check_unedited(saved, stored, folder.read_changes(), folder.path / CONFIG)
    plan = on_tried_gpu(make_plan(wanted, state.spec), wanted, gpu_index)
    check_states_fit(plan.callbacks, state.callbacks.states)
    retune(state, saved or stored, plan.config, typed)
    notices = [*plan.notices, *problems, *apply_changes(state, saved or stored, plan.config)]
    if lost_rows:
        notices.append(f"Without {lost_rows:,} rows of its replay, the run is no longer exact.")
    exchange = start_from(plan, state, folder)
    if _is_finished(state, plan.config):
        notices.append("This run is already finished. To extend it: rlrun resume RUN steps=MORE")
    else:
        notices.append(f"Resuming from {state.path}, at step {state.progress.step:,}.")
    if aside := checkpoints.rewind(folder, state):
        notices.append(f"Newer checkpoints were moved to {aside}.")
    is_over = _is_finished(state, plan.config) and not (aside or differences(stored, plan.config))
    return _launch(folder, plan, state, exchange, notices, observers, is_over)


def _is_finished(state: Checkpoint, config: Config) -> bool:
    progress = state.progress
    is_scored = progress.evaluated_step == progress.step or not config.eval.enabled
    is_at_end = progress.stopped or progress.round >= Schedule.of(config).rounds
    is_over = progress.solved or (is_at_end and is_scored and not state.pending)
    return is_over and not state.callbacks.undelivered


def _launch(
    home: RunFolder,
    plan: Plan,
    checkpoint: Checkpoint,
    exchange: Exchange,
    notices: list[str],
    observers: Sequence[Observer],
    is_over: bool = False,
) -> Run:
    """Train in this folder. A run that `is_over` only gets what it lacks, such as its last GIF."""
    config, checkpoint.made_with = plan.config, provenance.describe(plan.config)
    with (
        home.pinned() as folder,
        heeding_stops() as stop_request,
        closing(Console(Path(os.devnull) if is_over else folder.path / LOG)) as console,
    ):
        checkpoint.path = checkpoint.path and folder.path / checkpoint.path.relative_to(home.path)
        folder.remove_partial_files()
        if not is_over:
            folder.write_changes(checkpoint.changes)  # First, since it vouches for the config.
            notices = [*notices, *code_copy.keep(folder, config)]
            teachers.keep(folder, config)
            folder.write_config(config)
            folder.record_launch()
        for line in (f"{BEGAN}{config.algo.name} on {config.env} in {home.path}", *notices):
            console.say(line)
        state = RunState(plan.task, folder, checkpoint, exchange, console)
        _train_and_observe(plan, state, Workers(state, stop_request), observers)
        progress, path = state.progress, folder.location
        console.say(account_for_time(progress.spent, state.config))
        if explanation := explain_no_learning(state):
            console.say(explanation)
        done = f"{FINISHED}{progress.step:,} steps in {progress.seconds:.0f} s"
        score = "" if progress.score is None else f", with return {progress.score:.5g}"
        console.say(f"{done}{score}: {path}")
        # An infinite best score only says that the scoring has changed since the last evaluation.
        best = None if progress.best_score in (math.inf, -math.inf) else progress.best_score
        return Run(path, progress.step, progress.score, best, objects_in(config))


def _train_and_observe(
    plan: Plan, state: RunState, workers: Workers, given: Sequence[Observer]
) -> None:
    config, folder, observers = state.config, state.folder, list[Observer]()
    log = MetricsLog(state, observers)
    callbacks = CallbackCalls(state, log, plan.callbacks, plan.methods)
    # In this order, callbacks find the last GIF at the end, and trackers get what they log.
    if config.gif.enabled:
        observers.append(Videos(workers, observers))
    observers += [callbacks, *given]
    observers += [Tracking(workers, k) for k in dict.fromkeys(config.trackers) if k in SINKS]
    if "tensorboard" in config.trackers:
        observers.append(TensorBoard())
    observers.append(ProgressLine())
    ending: Ending = "failed"
    try:
        if not _is_finished(state.checkpoint, config):
            if state.exchange.dataset and not config.offline:
                demonstrations.save(folder, state.exchange.dataset)
            state.write_checkpoint()  # It is fresh, or has a resume's changes.
            storage.write_bytes(folder.path / POLICY, state.checkpoint.policy)
            with own_globals.one_run(), _rounds(state, workers) as rounds:
                TrainingLoop(state, workers, rounds, log, callbacks, observers, plan.gpu).run()
        for observer in observers:
            observer.on_end(state)
        ending = "finished"
    except Stopped as stopped:
        ending = "stopped"
        state.console.say(f"{STOPPED}{stopped}. To carry on: {_resuming(folder, config)}")
        raise
    except (RunError, OSError) as error:
        text = str(error).replace(str(folder.path), str(folder.location))
        state.console.log(FAILED + text)
        is_machines = isinstance(error, MachineError | OSError)
        may_pass = is_machines or isinstance(error, TooManyRestarts)
        advice = f"{'To carry on' if may_pass else _MEND_FIRST}: {_resuming(folder, config)}"
        kind = MachineError if is_machines else RunError
        raise kind(f"{text}\nThe last checkpoint is whole. {advice}") from None
    except Exception as error:
        state.console.log(FAILED + summarize(error))
        raise
    finally:
        for observer in observers:
            observer.close(state, ending)


@contextmanager
def _rounds(state: RunState, workers: Workers) -> Iterator[Rounds]:
    config = state.config
    if config.offline:
        yield Rounds()
    elif config.runtime == "ray":
        with ray_cluster.cluster(config.ray_address, config.actors.count) as backend:
            yield ActorRounds(state, workers, backend)
    else:
        yield ActorRounds(state, workers, workers.backend)


def _resuming(folder: RunFolder, config: Config) -> str:
    """Spell the command that resumes the run, or the call if only Python has some of its code."""
    path = str(folder.location)
    keys = dict.fromkeys(
        re.sub(r"\.(name|\d.*)", "", key)
        for key, name in code_in(config).items()
        if name.startswith(usercode.IN_MEMORY)
    )
    if not keys:
        return f"rlrun resume {shlex.quote(path)}"
    return f"rlrun.resume({path!r}, ...) in Python, with the same {' and '.join(keys)}"
