"""A sweep as Hydra sees it: its task function, and the launcher that runs jobs side by side."""

import copy
import math
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, RangeSweep
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from omegaconf import DictConfig, OmegaConf

from rlrun.config.overrides import is_swept, key_of, quoted
from rlrun.config.request import Request
from rlrun.errors import InputError

Outcome = float | Exception
_LONGEST_NAME = 120  # In bytes, which file systems count.
_MOST_JOBS = 100_000
# The key by which each of Hydra's optimizing sweepers is told to maximize, and its value then.
_MAXIMIZING = {
    "direction": "maximize",
    "optim.maximize": True,
    "ax_config.experiment.minimize": False,
}


@dataclass(frozen=True)
class Sweep:
    """Hydra's task function. Other launchers call it for each job; ours uses `run_many`."""

    request: Request
    run_one: Callable[[Request], float]
    run_many: Callable[[list[Request], Path], list[Outcome]]

    def __call__(self, config: DictConfig) -> float:
        hydra = HydraConfig.get()
        return self.run_one(self.job(config, hydra.overrides.task, hydra.job.num, hydra.job.id))

    def job(self, config: DictConfig, overrides: Sequence[str], number: int, id_: str) -> Request:
        """Return one job's request. It is composed anew, since its presets depend on its values."""
        typed = self.request.overrides
        hydras = [text for text in typed if key_of(text).startswith(("hydra.", "hydra/"))]
        hydras += [f"hydra.job.num={number}", f"hydra.job.id={quoted(id_)}"]
        both = {"algo", "algo.name"}
        if both <= {*map(key_of, overrides)} and not both <= {*map(key_of, typed)}:
            raise InputError("The sweep sets both algo and algo.name. Use one of them.")
        unswept = {key_of(text) for text in typed if not is_swept(text)}
        name = _name([text for text in overrides if key_of(text) not in unswept])
        cache = dict(OmegaConf.get_cache(config))
        return replace(
            self.request, overrides=(*hydras, *overrides), job=name, resolver_cache=cache
        )


def _name(swept: list[str]) -> str:
    """Name a job by its own values, so that it keeps its folder when the sweep is widened."""
    plain = (text.lstrip("+").replace("algo.name=", "algo=").replace("'", "") for text in swept)
    full = ",".join(plain) or "run"
    name = re.sub(r"[^\w=,.+\[\]-]+", "_", full)
    if name == full and len(name.encode()) <= _LONGEST_NAME:
        return name
    end = name.encode()[-_LONGEST_NAME:].decode(errors="ignore")
    return f"{end}-{zlib.crc32(os.fsencode(full)):08x}"


def check_size(overrides: Iterable[str]) -> None:
    """Refuse a sweep that has too many jobs, before Hydra tries to list them."""
    jobs = 1.0
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        if isinstance(values := override.value(), RangeSweep):
            jobs *= math.ceil(
                abs(((values.stop or 0) - (values.start or 0)) / (values.step or 1e-99))
            )
        elif isinstance(values, ChoiceSweep):
            jobs *= len(values.list)
    if jobs > _MOST_JOBS:
        raise InputError(f"The sweep has {jobs:,.0f} jobs, and the limit is {_MOST_JOBS:,}.")


class SideBySide(Launcher):
    def setup(self, *, hydra_context: Any, task_function: Any, config: DictConfig) -> None:
        self._sweep, self._config = task_function, config

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> list[JobReturn]:
        jobs: dict[tuple[str, ...], Request] = {}  # A sweeper may draw the same values twice.
        for number, own in enumerate(job_overrides, initial_job_idx):
            jobs.setdefault(tuple(own), self._sweep.job(self._config, own, number, str(number)))
        folder = Path(self._config.hydra.sweep.dir).resolve()
        by_values = dict(zip(jobs, self._sweep.run_many([*jobs.values()], folder), strict=True))
        ends = [by_values[tuple(own)] for own in job_overrides]
        statuses = {True: JobStatus.FAILED, False: JobStatus.COMPLETED}
        return [
            JobReturn(overrides, status=statuses[isinstance(end, Exception)], _return_value=end)
            for overrides, end in zip(job_overrides, ends, strict=True)
        ]


@contextmanager
def checking_first_jobs_only() -> Iterator[None]:
    """Stop Hydra from composing every job before any starts. Our launcher composes them later."""
    check = Sweeper.validate_batch_is_legal
    setattr(Sweeper, check.__name__, lambda self, jobs: check(self, jobs[:2]))
    try:
        yield
    finally:
        setattr(Sweeper, check.__name__, check)


def register_launcher() -> None:
    """Enter our launcher by hand.

    A hydra_plugins package would be imported by every Hydra program.
    """
    Plugins.instance().class_name_to_class["hydra_plugins.rlrun.SideBySide"] = SideBySide


def maximize_by_default() -> None:
    """Make Hydra's Optuna sweeper maximize, since it would take a job's score for a loss."""
    repo = ConfigStore.instance().repo
    if "optuna.yaml" in (sweepers := repo["hydra"].get("sweeper", {})):
        entry = copy.deepcopy(sweepers["optuna.yaml"])
        entry.node.direction = "maximize"
        # In copies, for a Hydra program that calls rlrun has the originals.
        repo["hydra"] = repo["hydra"] | {"sweeper": sweepers | {"optuna.yaml": entry}}


def warn_of_minimizing(sweeper: DictConfig) -> None:
    for key, wanted in _MAXIMIZING.items():
        value = OmegaConf.select(sweeper, key, default=wanted)
        if str(wanted) not in str(value):  # A direction may be an enum, or a list of one.
            print(
                "This sweeper MINIMIZES the return. To maximize it, set "
                f"hydra.sweeper.{key}={str(wanted).lower()}.",
                flush=True,
            )
