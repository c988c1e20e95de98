"""The flags and overrides of `train` and `check`."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.cli.hydra_bridge.files import FileConfigSource, UserFiles
from rlrun.cli.hydra_bridge.jobs import Job, SweepTask, install_launcher, to_settings
from rlrun.cli.hydra_bridge.overrides import quoted, translate, unswept_keys
from rlrun.config.fields import Tree
from rlrun.core.errors import InputError

_EMPTY = "rlrun_empty"
# A run keeps its own folder and log.
_HANDS_OFF = ["hydra/hydra_logging=none", "hydra/job_logging=none"]
_HANDS_OFF += ["hydra.output_subdir=null", "hydra.job.chdir=false"]


class _Flags(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. Settings are written key=value; see --help.")


class CommandLine:
    def __init__(self, arguments: list[str]) -> None:
        parser = _Flags(add_help=False, allow_abbrev=False)
        parser.add_argument("overrides", nargs="*")
        parser.add_argument("-m", "--multirun", action="store_true")
        parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"])
        parser.add_argument("--resolve", action="store_true")  # What is shown always is.
        parser.add_argument("-cd", "--config-dir", "-cp", "--config-path", type=Path)
        parser.add_argument("-cn", "--config-name")
        flags = parser.parse_intermixed_args(arguments)
        self.is_sweep, self.shown = flags.multirun, flags.cfg
        self._files = UserFiles.find(flags.config_dir, flags.config_name)
        self._name = self._files.primary or _EMPTY
        self._overrides = [translate(text, self._files, self.is_sweep) for text in flags.overrides]

    def settings(self) -> Tree:
        """What the user's files and overrides set."""
        with self._hydra() as hydra:
            return to_settings(hydra.compose_config(self._name, self._overrides, RunMode.RUN))

    def hydra_settings(self) -> str:
        with self._hydra() as hydra:
            config = hydra.compose_config(self._name, self._overrides, RunMode.MULTIRUN)
            return OmegaConf.to_yaml({"hydra": config.hydra})

    def sweep(
        self,
        folder: Path,
        run_one: Callable[[Job], Any],
        run_many: Callable[[list[Job]], list[Any]],
    ) -> None:
        """In `folder`, unless the user has chosen one."""
        install_launcher()
        with self._hydra() as hydra:
            config = hydra.compose_config(self._name, self._overrides, RunMode.MULTIRUN)
            chosen: Any = OmegaConf.to_container(config.hydra.sweep, resolve=False)
            overrides = [*_HANDS_OFF, *self._overrides]
            if chosen["dir"].startswith("multirun/${now"):
                overrides.append(f"hydra.sweep.dir={quoted(str(folder))}")
            if chosen["subdir"] == "${hydra.job.num}":
                overrides.append("hydra.sweep.subdir=.")
            task = SweepTask(run_one, run_many, unswept_keys(self._overrides))
            hydra.multirun(self._name, task, overrides, with_log_configuration=False)

    @contextmanager
    def _hydra(self) -> Iterator[Hydra]:
        Plugins.instance()  # It registers the file source that is replaced here.
        SourcesRegistry.instance().types["file"] = FileConfigSource
        ConfigStore.instance().store(_EMPTY, {})
        folder = str(self._files.folder) if self._files.folder else None
        try:
            yield Hydra.create_main_hydra2("rlrun", create_config_search_path(folder))
        except (HydraException, OmegaConfBaseException) as error:
            lines = str(error).partition("Config search path")[0].partition("    full_key")[0]
            raise InputError(lines.strip() or repr(error.__cause__)) from None
        finally:
            GlobalHydra.instance().clear()
