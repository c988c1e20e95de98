"""Search for good settings. Takes train's keys, and ranges in Hydra's sweep syntax:

  'algo.lr=tag(log,interval(1e-4,1e-2))'  replay.n_step=1,3,5  'algo.epochs=range(2,11)'

With no range, it searches the algorithm's own space. The same command carries a study on."""

import functools
import importlib.metadata
import shlex
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rlrun.cli.arguments import list_keys, take_options
from rlrun.cli.job_pool import JobPool
from rlrun.config.command_line import CommandLine
from rlrun.config.fields import keys
from rlrun.errors import InputError, MachineError, RunError, Stopped
from rlrun.run.setup.plan import ALGORITHMS
from rlrun.store.folder import RunFolder
from rlrun.store.names import JOB_LOGS
from rlrun.system import machine
from rlrun.system.signals import heeding_stops
from rlrun.tuning.budget import Budget
from rlrun.tuning.setup import Options, Setup

if TYPE_CHECKING:
    from rlrun.tuning.scheduler import Entry, Scheduler

USAGE = f"[key=value ...] [key=RANGE ...]\n\n{__doc__}\n\n{list_keys(keys(Options))}"
_OLDEST_OPTUNA = 5  # Hydra's plug-in brings a far older one.
_TRIES = 3  # Of a run whose process is killed from outside.
_say = functools.partial(print, flush=True)


@machine.one_thread()
def run(arguments: list[str]) -> None:
    began = time.monotonic()
    options, others = take_options(arguments, Options)
    installed = next(iter(importlib.metadata.distributions(name="optuna")), None)
    if not installed or int(installed.version.partition(".")[0]) < _OLDEST_OPTUNA:
        raise InputError(f"rlrun tune needs Optuna {_OLDEST_OPTUNA}. Install rlrun's tune extra.")
    line = CommandLine(others, ALGORITHMS, is_study=True)
    setup = Setup(line.request, options)
    folder = RunFolder.create(setup.config, "tune-")
    with folder.locked():
        _run_study(setup, folder.path, began)


def _run_study(setup: Setup, folder: Path, began: float) -> None:
    from rlrun.tuning import figure, report
    from rlrun.tuning.scheduler import Scheduler
    from rlrun.tuning.search import Search

    study, config, options = setup.open(folder), setup.config, setup.options
    jobs = 1 if config.has_scarce_env else options.jobs or machine.cpu_allowance()
    search = Search(study, setup.ranges)
    budget = Budget(study, options, jobs, began)
    scheduler = Scheduler(study, search, options, folder, jobs, budget, _say)
    goal = f"{'Minimizing' if options.minimize else 'Maximizing'} {options.metric}"
    _say(f"Tuning {config.algo.name} on {config.env} in {folder}")
    _say("\n  ".join([f"{goal} after {config.steps:,} steps, over", *map(str, setup.ranges)]))
    if fixed_task := setup.scored_task:
        _say(f"Evaluations keep the same {' and '.join(fixed_task)} in every trial (eval.task).")
    cautions = []
    if changes := "; ".join(setup.changes_since(study)):
        cautions.append(f"Since the study began, {changes}. Its scores may not be comparable.")
    if study.trials:
        _say("\n".join([f"Carrying on from {len(study.trials)} trials.", *cautions]))
    _run_entries(scheduler, setup, folder, jobs)
    finalists, more = (
        scheduler.results(),
        f"The same command with run_dir={shlex.quote(str(folder))} and more minutes carries on.",
    )
    if not finalists and budget.is_over:
        raise RunError(f"No trial was complete within minutes={options.minutes:g}. {more}")
    importances = search.importances()
    report.write_table(study, finalists, folder)
    if not finalists:
        raise RunError(
            f"Every trial failed; see {folder / report.TABLE}. The command retries them."
        )
    figure.draw(study, setup.ranges, finalists, importances, folder / report.FIGURE)
    _say(f"\n{report.summarize_study(study, finalists, importances)}\n")
    if (winner := finalists[0]).scores and winner.mean is None:
        raise RunError("Each finalist failed on a fresh seed. The same command retries those runs.")
    if budget.finals != (options.finalists, options.fresh_seeds) or budget.is_over:
        cautions.append(f"The finals were cut down to fit in minutes={options.minutes:g}. {more}")
    values = winner.trial.values if winner.trial else {}
    report.write_best(setup.compose(values).config, winner, folder)
    if fixed := setup.keys_that_follow_the_run(values, folder):
        cautions.append(f"In {report.BEST}, {' and '.join(fixed)} cannot follow seed or run_dir.")
    _say("\n".join([report.verdict(study, finalists), *cautions]))
    _say(f"Wrote {report.TABLE} and {report.FIGURE}. To train with the winner's settings:")
    _say(f"  rlrun train --config-name {shlex.quote(str(folder / report.BEST))}")


def _run_entries(scheduler: "Scheduler", setup: Setup, folder: Path, jobs: int) -> None:
    pool, kills = JobPool["Entry"](), Counter["Entry"]()
    place = shlex.quote(str(folder))
    carrying_on = f"The study is saved. The same command with run_dir={place} carries on."

    def start(entry: "Entry") -> None:
        # The jobs of a study that was killed take a moment to save their runs.
        RunFolder(run_dir := folder / entry.name).wait_until_free()
        try:
            if scheduler.is_wanted(entry):
                composition = setup.compose_run(scheduler.values_of(entry), entry.seed, run_dir)
                pool.start(entry, composition, folder / JOB_LOGS / f"{entry.name}.log")
        except InputError as error:  # Values that are valid alone may not be so together.
            scheduler.settle(entry, error)

    with heeding_stops() as stop:
        try:
            while not (stop.signal_number or scheduler.budget.is_over):
                for entry, job in pool.collect():
                    kills[entry] += job.was_killed
                    if isinstance(job.outcome, MachineError):  # It says nothing of the trial.
                        raise MachineError(f"{entry.name}: {job.outcome}\n{carrying_on}")
                    if job.outcome is None and not scheduler.is_wanted(entry):
                        job.terminate()
                    elif job.outcome is not None and not (job.was_killed and kills[entry] < _TRIES):
                        scheduler.settle(entry, job.outcome, job.seconds)
                if pool.admit() is not None:
                    continue
                has_room = pool.has_room and len(pool.jobs) < jobs
                if has_room and (upcoming := scheduler.next_entry(set(pool.jobs))):
                    start(upcoming)
                elif pool.jobs:
                    pool.wait()
                else:
                    return
        finally:
            pool.close()
            with suppress(OSError):  # A full disk is being reported already.
                scheduler.save()
    if stop.signal_number:
        _say(carrying_on)
        raise Stopped(stop.signal_number)
