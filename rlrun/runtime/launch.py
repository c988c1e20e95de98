"""Starting, carrying on and finishing a run."""

import gc
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rlrun.core import machine, storage, userfiles
from rlrun.core.config import Config
from rlrun.core.errors import InputError, RunError, Stopped
from rlrun.core.settings import Tree, flatten, merge, to_tree
from rlrun.runs import checkpoints
from rlrun.runs.checkpoints import Checkpoint, Progress
from rlrun.runs.configuration import to_config
from rlrun.runs.folder import POLICY, PathLike, RunFolder
from rlrun.runtime.display import Display
from rlrun.runtime.filming import Filming
from rlrun.runtime.orchestrator import Orchestrator, Surroundings
from rlrun.runtime.placement import InlineWorker, Waiter, Worker, WorkerLost
from rlrun.runtime.plan import Factory, Plan, plan_new, plan_resolved, schedule_of
from rlrun.runtime.processes import ProcessWorker
from rlrun.runtime.reporter import account_for_time
from rlrun.runtime.restarts import Restarts
from rlrun.runtime.signals import heeding_stops
from rlrun.runtime.start import start_fresh, start_from
from rlrun.workers.exchange import Exchange

# What `resume` may change. A change of the arithmetic changes the bits.
CHANGEABLE = (
    "steps",
    "env",
    "env_folder",
    "runtime",
    "ray_address",
    "max_restarts",
    "actors.timeout",
    "eval",
    "checkpoint",
    "gif",
)
ARITHMETIC = ("device", "threads", "compile")


@dataclass(frozen=True)
class Run:
    """A finished run. It can be used wherever a path to it can."""

    path: Path
    steps: int
    score: float | None  # The mean return of its last evaluation.
    best_score: float | None

    def __fspath__(self) -> str:
        return str(self.path)


def train(settings: Tree, factory: Factory = None) -> Run:
    plan = plan_new(settings, factory)
    if plan.config.run_dir and (folder := RunFolder(Path(plan.config.run_dir))).holds_run:
        return resume(folder.path, {}, factory, requested=(plan.config, settings))
    with machine.one_thread():
        starts = [start_fresh(plan)]
    folder = RunFolder.create(plan.config)
    with folder.locked():
        if folder.holds_run:
            raise InputError(
                f"Another process has just trained in {folder.path}. Choose another run_dir."
            )
        folder.write_config(plan.config)
        return _conduct(folder, plan, starts, plan.notices)


def resume(
    run: PathLike,
    changes: Tree,
    factory: Factory = None,
    requested: tuple[Config, Tree] | None = None,
) -> Run:
    """Carry a run on. `requested` is the config of a `train` that must match it, and its source."""
    folder, named = RunFolder.find(run)
    with folder.locked():
        stored = folder.read_settings()
        changed = merge(stored, changes)
        if requested is None:
            userfiles.announce(
                *(flatten(changed).get(k) for k in ("env", "algo.name", "algo.encoder"))
            )
        before, config = to_config(stored), to_config(changed)
        if requested:
            _check_same(folder, before, *requested)
        for key in _differing(before, config):
            if not any(
                key == allowed or key.startswith(f"{allowed}.")
                for allowed in CHANGEABLE + ARITHMETIC
            ):
                raise InputError(
                    f"{key} cannot change within a run. Start a new one with init_from={folder.path}. "
                    f"These can: {', '.join(CHANGEABLE + ARITHMETIC)}."
                )
        state, problems = (
            (checkpoints.load(named), []) if named else checkpoints.load_newest(folder)
        )
        plan = plan_resolved(config, factory)
        notices = [*plan.notices, *problems]
        with machine.one_thread():
            starts = [(state, start_from(plan, state)) if state else start_fresh(plan)]
        if state:
            notices += _carry_on(folder, state, before, plan.config)
        folder.write_config(plan.config)
        return _conduct(folder, plan, starts, notices)


def _carry_on(folder: RunFolder, state: Checkpoint, before: Config, config: Config) -> list[str]:
    progress, schedule = state.progress, schedule_of(config)
    if schedule.rounds < progress.round:
        raise InputError(
            f"steps={config.steps} is behind this run, which has taken {progress.step} steps."
        )
    differing = _differing(before, config)
    progress.solved &= not {"steps", "eval.stop_at", "eval.stop_at_success"} & differing.keys()
    if _is_finished(progress, config):
        notices = [
            f"This run is already finished, at step {progress.step:,}. To extend it: rlrun resume RUN steps=MORE."
        ]
    else:
        notices = [f"Resuming from {state.path}, at step {progress.step:,}."]
    if "steps" in differing:
        notices.append(
            f"The run now ends at {config.steps:,} steps, not {before.steps:,}; its schedules stretch to fit."
        )
    if arithmetic := [key for key in ARITHMETIC if key in differing]:
        progress.exact = False
        notices.append(f"With another {' and '.join(arithmetic)}, the run is no longer exact.")
    if aside := checkpoints.rewind(folder, state):
        notices.append(f"Its newer checkpoints were moved to {aside}.")
    return notices


def _is_finished(progress: Progress, config: Config) -> bool:
    at_end = (
        progress.round >= schedule_of(config).rounds and progress.evaluated_step == progress.step
    )
    return at_end or progress.solved


def _differing(old: Config, new: Config) -> dict[str, tuple[object, object]]:
    ours, theirs = flatten(to_tree(old)), flatten(to_tree(new))
    return {k: (ours.get(k), theirs.get(k)) for k in ours | theirs if ours.get(k) != theirs.get(k)}


def _check_same(folder: RunFolder, stored: Config, wanted: Config, given: Tree) -> None:
    # What `auto` chose stays chosen, even if a requeued job lands on another machine.
    settled = {key for key in ARITHMETIC if given.get(key, "auto") == "auto"}
    settled |= {"run_dir"} | ({"compile"} if wanted.compile else set())
    differing = {
        key: pair for key, pair in _differing(stored, wanted).items() if key not in settled
    }
    if "algo.name" in differing:
        differing = {"algo": differing["algo.name"]}
    if differing:
        listed = "; ".join(
            f"{key}={old} there, {new} here" for key, (old, new) in differing.items()
        )
        raise InputError(
            f"{folder.path} holds a run with other settings: {listed}. "
            "Choose another run_dir, or extend that run with `rlrun resume`."
        )


def _conduct(
    folder: RunFolder, plan: Plan, starts: list[tuple[Checkpoint, Exchange]], notices: list[str]
) -> Run:
    """`starts` holds the one start, and is emptied so that its memory can be freed on a restart."""
    config = plan.config
    with ExitStack() as stack:
        stop = stack.enter_context(heeding_stops())
        display = stack.enter_context(closing(Display(folder.path / "train.log")))
        stack.enter_context(machine.one_thread())
        filming = Filming(plan.task, display)
        stack.callback(filming.stop)
        display.say(f"Training {config.algo.name} on {config.env} in {folder.path}")
        for notice in notices:
            display.say(notice)
        try:
            folder.remove_partial_files()
            folder.record_launch()
            place_actor = stack.enter_context(_actor_placement(config))
            restarts = Restarts(config.max_restarts, display)
            around = Surroundings(plan.task, folder, display, stop, restarts, filming, place_actor)
            state = _train_to_end(around, plan, starts)
            _film_final_policy(around, state)
        except Stopped as stopped:
            display.say(f"The run was {stopped}. To carry on: rlrun resume {_quoted(folder.path)}")
            raise
        except (RunError, OSError) as error:
            display.log(str(error))
            raise RunError(
                f"{error}\nThe last checkpoint is whole. To carry on: rlrun resume {_quoted(folder.path)}"
            ) from None
        progress = state.progress
        display.say(account_for_time(progress.spent, around.task.config))
        score = "" if progress.score is None else f", with return {progress.score:.5g}"
        display.say(
            f"Finished {progress.step:,} steps in {progress.seconds:.0f} s{score}: {folder.path}"
        )
        return Run(folder.path, progress.step, progress.score, progress.best_score)


def _train_to_end(
    around: Surroundings, plan: Plan, starts: list[tuple[Checkpoint, Exchange]]
) -> Checkpoint:
    """A lost learner takes its turn with it, so everything restarts from the last checkpoint."""
    folder, config = around.folder, plan.config
    state, exchange = starts.pop()
    if state.path is None:
        checkpoints.save(
            folder, state, exchange.rings, schedule_of(config).kept_rows, config.checkpoint.keep
        )
        storage.write_bytes(folder.path / POLICY, state.policy)
    while not _is_finished(state.progress, config):
        try:
            Orchestrator(around, state, exchange).run()
            continue
        except WorkerLost as loss:
            if around.stop.signal_number:
                raise Stopped(around.stop.signal_number) from None
            around.restarts.allow("learner", loss, state.progress.round)
        del exchange
        gc.collect()  # Two replays might not fit in memory.
        assert state.path is not None
        state = checkpoints.load(state.path)
        checkpoints.rewind(folder, state)
        exchange = start_from(plan, state)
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
        from rlrun.runtime.ray_actors import cluster

        with cluster(config) as place:
            yield place
    else:
        yield InlineWorker if config.runtime == "inline" else ProcessWorker


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
