"""A sweep's jobs, and the launcher that hands them over a batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig, OmegaConf

from rlrun.config.configuration import canonical
from rlrun.config.fields import Tree


class Job(NamedTuple):
    settings: Tree
    overrides: list[str]  # Those that set it apart from the sweep's other jobs.
    sweep_folder: Path
    subfolder: str | None  # Only if the user chose `hydra.sweep.subdir`.


@dataclass(frozen=True)
class SweepTask:
    """Hydra's task function. A cluster's launcher calls it for each job; ours uses `run_many`."""

    run_one: Callable[[Job], Any]
    run_many: Callable[[list[Job]], list[Any]]
    unswept: set[str]

    def __call__(self, config: DictConfig) -> Any:
        return self.run_one(self.job(config))

    def job(self, config: DictConfig) -> Job:
        hydra = HydraConfig.get()
        swept = [
            override.lstrip("+").replace("algo.name=", "algo=").replace("'", "")
            for override in hydra.overrides.task
            if override.partition("=")[0] not in self.unswept
        ]
        subfolder = None if hydra.sweep.subdir == "." else str(hydra.sweep.subdir)
        return Job(to_settings(config), swept, Path(hydra.sweep.dir).resolve(), subfolder)


class _SideBySide(Launcher):
    def setup(self, *, hydra_context: Any, task_function: Any, config: DictConfig) -> None:
        self._loader, self._task, self._config = hydra_context.config_loader, task_function, config

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> list[JobReturn]:
        jobs = []
        for number, overrides in enumerate(job_overrides, initial_job_idx):
            config = self._loader.load_sweep_config(self._config, list(overrides))
            config.hydra.job.num, config.hydra.job.id = number, str(number)
            HydraConfig.instance().set_config(config)
            jobs.append(self._task.job(config))
        statuses = {True: JobStatus.FAILED, False: JobStatus.COMPLETED}
        return [
            JobReturn(overrides, status=statuses[isinstance(end, Exception)], _return_value=end)
            for overrides, end in zip(job_overrides, self._task.run_many(jobs), strict=True)
        ]


def install_launcher() -> None:
    """As the default. A real plug-in package would be imported by every Hydra program installed."""
    name = "hydra_plugins.rlrun.SideBySide"
    Plugins.instance().class_name_to_class[name] = _SideBySide
    ConfigStore.instance().store("basic", {"_target_": name}, group="hydra/launcher")


def to_settings(config: DictConfig) -> Tree:
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    settings: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    return canonical(settings)
