"""All use of Hydra. It composes what the user said; defaults and checks are applied afterwards."""

import argparse
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from hydra._internal.core_plugins import file_config_source
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.launcher import Launcher
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.core.errors import InputError
from rlrun.core.settings import Tree
from rlrun.runs import yaml_files
from rlrun.runs.configuration import canonical
from rlrun.runs.folder import VERSION_KEY

# Their values are taken as typed, for Hydra's grammar would choke on many a path.
_ONE_PATH = {"run_dir", "hydra.sweep.dir", "out", "save", "csv", "env_folder", "ray_address"}
_TEXT = _ONE_PATH | {"env", "algo", "algo.name", "algo.encoder", "init_from", "replay.load"}
_EMPTY = "rlrun_empty"
_LAUNCHER = "hydra_plugins.rlrun.SideBySide"


class Job(NamedTuple):
    settings: Tree
    overrides: list[str]  # Those that set it apart from the sweep's other jobs.
    sweep_folder: Path
    subfolder: str | None  # Only if the user chose `hydra.sweep.subdir`.


class FileConfigSource(file_config_source.FileConfigSource):
    """Reads users' files in any usual encoding. Hydra requires a replacement to keep the name."""

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        header = self._get_header_dict(yaml_files.read_text(path))
        if config_path.startswith("experiment/"):
            header["package"] = header["package"] or "_global_"
        settings = canonical(yaml_files.read(path))
        settings.pop(VERSION_KEY, None)  # So that a run's config.yaml can serve as an experiment.
        if (
            config_path.startswith("algo/")
            and header["package"] is None
            and "defaults" not in settings
        ):
            settings.setdefault("name", path.stem)
        return ConfigResult(
            self.provider, f"file://{self.path}", OmegaConf.create(settings), header
        )


class _Flags(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. Settings are written key=value; see --help.")


class CommandLine:
    """The flags and overrides of `train` or `check`."""

    def __init__(self, arguments: list[str]) -> None:
        parser = _Flags(add_help=False, allow_abbrev=False)
        parser.add_argument("overrides", nargs="*")
        parser.add_argument("-m", "--multirun", action="store_true")
        parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"])
        parser.add_argument("--resolve", action="store_true")
        parser.add_argument("-cd", "--config-dir", "-cp", "--config-path", type=Path)
        parser.add_argument("-cn", "--config-name")
        flags = parser.parse_intermixed_args(arguments)
        self.is_sweep, self.shown = flags.multirun, flags.cfg
        self._folder, self._name = _primary_config(flags.config_dir, flags.config_name)
        self._overrides = [self._translate(override) for override in flags.overrides]

    def settings(self) -> Tree:
        """What the user's files and overrides set."""
        with self._hydra() as hydra:
            return _to_settings(hydra.compose_config(self._name, self._overrides, RunMode.RUN))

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
        """Our own launcher gives batches to `run_many`; any other gives each job to `run_one`."""
        parsed = OverridesParser.create().parse_overrides(self._overrides)
        fixed = {
            override.get_key_element() for override in parsed if not override.is_sweep_override()
        }
        _SideBySide.run_many, _SideBySide.fixed = staticmethod(run_many), fixed
        Plugins.instance().class_name_to_class[_LAUNCHER] = _SideBySide
        ConfigStore.instance().store("basic", {"_target_": _LAUNCHER}, group="hydra/launcher")
        with self._hydra() as hydra:
            own = hydra.compose_config(self._name, self._overrides, RunMode.MULTIRUN).hydra.sweep
            chosen = OmegaConf.to_container(own, resolve=False)
            assert isinstance(chosen, dict)
            ours = [
                "hydra/hydra_logging=none",
                "hydra/job_logging=none",
                "hydra.output_subdir=null",
            ]
            ours.append("hydra.job.chdir=false")
            if chosen["dir"].startswith("multirun/${now"):
                ours.append(f"hydra.sweep.dir={_quoted(str(folder))}")
            if chosen["subdir"] == "${hydra.job.num}":
                ours.append("hydra.sweep.subdir=.")
            task = functools.partial(_run_in_launcher, run_one, fixed)
            hydra.multirun(
                self._name, task, [*ours, *self._overrides], with_log_configuration=False
            )

    @contextmanager
    def _hydra(self) -> Iterator[Hydra]:
        Plugins.instance()
        SourcesRegistry.instance().types["file"] = FileConfigSource
        ConfigStore.instance().store(_EMPTY, {})
        search_path = create_config_search_path(str(self._folder) if self._folder else None)
        try:
            yield Hydra.create_main_hydra2("rlrun", search_path)
        except (HydraException, OmegaConfBaseException) as error:
            lines = str(error).partition("Config search path")[0].partition("    full_key")[0]
            raise InputError(lines.strip() or repr(error.__cause__)) from None
        finally:
            GlobalHydra.instance().clear()

    def _translate(self, override: str) -> str:
        """Hydra's spelling of an override, given that the config starts out empty."""
        key, has_value, value = override.partition("=")
        name = key.lstrip("+")
        if key.startswith("~"):
            return override
        if not has_value:
            raise InputError(f"Settings are written key=value, and {override} is not.")
        if self._selects_file(name, value):
            primary = self._folder and self._folder / f"{self._name}.yaml"
            defaults = (
                yaml_files.read(primary).get("defaults", []) if primary and primary.exists() else []
            )
            listed = any(isinstance(entry, dict) and name in entry for entry in defaults)
            return f"{'' if listed else '+'}{name}={value}"
        if name == "experiment":
            raise InputError(
                f"There is no file {self._folder or '--config-dir'}/experiment/{value}.yaml."
            )
        if name in _TEXT and value != "null" and not _is_quoted(value):
            one = (
                not self.is_sweep
                or name in _ONE_PATH
                or Path(value.rpartition(".py:")[0] + ".py").exists()
                or Path(value).exists()
            )
            value = ",".join(map(_quoted, [value] if one else value.split(",")))
        elif (parsed := _parse(value)) is None:
            value = _quoted(value)
        elif parsed.is_sweep_override() and not self.is_sweep:
            raise InputError(
                f"{override} names several values. Add -m for a sweep, or write [{value}]."
            )
        if name.startswith(("hydra.", "hydra/")):
            return f"{key}={value}"
        return f"++{'algo.name' if name == 'algo' else name}={value}"

    def _selects_file(self, group: str, options: str) -> bool:
        if self._folder is None or not (self._folder / group).is_dir():
            return False
        found = [
            os.path.isfile(self._folder / group / f"{name}.yaml") for name in options.split(",")
        ]
        if any(found) and not all(found):
            raise InputError(f"Only some of {group}={options} are files in {self._folder / group}.")
        return all(found)


class _SideBySide(Launcher):
    run_many: Any
    fixed: set[str]

    def setup(self, *, hydra_context: Any, task_function: Any, config: DictConfig) -> None:
        self._loader, self._config = hydra_context.config_loader, config

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> list[JobReturn]:
        jobs = []
        for number, overrides in enumerate(job_overrides, initial_job_idx):
            config = self._loader.load_sweep_config(self._config, list(overrides))
            config.hydra.job.num, config.hydra.job.id = number, str(number)
            HydraConfig.instance().set_config(config)
            jobs.append(_to_job(config, config.hydra, self.fixed))
        return [
            JobReturn(
                overrides,
                status=JobStatus.FAILED if isinstance(outcome, Exception) else JobStatus.COMPLETED,
                _return_value=outcome,
            )
            for overrides, outcome in zip(job_overrides, self.run_many(jobs), strict=True)
        ]


def _run_in_launcher(run_one: Callable[[Job], Any], fixed: set[str], config: DictConfig) -> Any:
    return run_one(_to_job(config, HydraConfig.get(), fixed))


def _to_job(config: DictConfig, hydra: Any, fixed: set[str]) -> Job:
    varied = [
        override for override in hydra.overrides.task if override.partition("=")[0] not in fixed
    ]
    plain = [
        override.lstrip("+").replace("algo.name=", "algo=").replace("'", "") for override in varied
    ]
    subfolder = str(hydra.sweep.subdir)
    return Job(
        _to_settings(config),
        plain,
        Path(hydra.sweep.dir).resolve(),
        None if subfolder == "." else subfolder,
    )


def _to_settings(config: DictConfig) -> Tree:
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    settings: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    return canonical(settings)


def _primary_config(folder: Path | None, name: str | None) -> tuple[Path | None, str]:
    if name and folder is None:  # A path to the file will do.
        folder, name = Path(name).parent, Path(name).name
    if folder is None:
        return None, _EMPTY
    if not folder.is_dir():
        raise InputError(f"There is no config folder {folder}.")
    name = name and name.removesuffix(".yaml")
    if name and not (folder / f"{name}.yaml").is_file():
        raise InputError(f"There is no file {folder / name}.yaml. Hydra needs the ending .yaml.")
    if (folder / "presets").is_dir():
        raise InputError(
            f"{folder}/presets is not read. Name it experiment, and add +experiment=NAME."
        )
    return folder.resolve(), name or ("config" if (folder / "config.yaml").is_file() else _EMPTY)


def parse_value(key: str, text: str) -> Any:
    """The value of one override, by Hydra's grammar."""
    parsed = None if key in _TEXT and not _is_quoted(text) else _parse(text)
    return text if parsed is None or parsed.is_sweep_override() else parsed.value()


def _parse(value: str) -> Any:
    try:
        return OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return None


def _is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
