"""Hydra's flags and overrides, for `train`, `tune` and `check`."""

import argparse
import os
import re
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

from rlrun.config import yaml_files
from rlrun.config.compose import Algorithms, Composer
from rlrun.config.overrides import for_draft, is_swept, key_of, translate
from rlrun.config.request import Request
from rlrun.config.sources import PRIMARY, find_file, hydra_in
from rlrun.config.sweeps import (
    Sweep,
    check_size,
    checking_first_jobs_only,
    maximize_by_default,
    register_launcher,
    warn_of_minimizing,
)
from rlrun.errors import InputError
from rlrun.trees import Tree


class _Flags(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. Settings are written key=value; see --help.")


FLAGS = _Flags(usage=argparse.SUPPRESS, add_help=False, allow_abbrev=False)
_add = FLAGS.add_argument
_add("overrides", nargs="*", help="key=value, in Hydra's grammar")
_add("-m", "--multirun", action="store_true", help="Sweep, as in algo=sac,td3 seed=0,1,2")
_add("-r", "--run", action="store_true", help="Train one run, whatever hydra.mode is")
_add("-cd", "--config-dir", "-cp", "--config-path", type=Path, metavar="DIR", help="Your configs")
_add("-cn", "--config-name", metavar="FILE", help="Your primary config; DIR/config.yaml by default")
_add("-c", "--cfg", choices=["job", "hydra", "all"], help="Print settings, and train nothing")
_add("-p", "--package", metavar="KEY", help="With --cfg, print only this")
_add("--resolve", action="store_true", help="Changes nothing: --cfg job always resolves")
_INFO = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
_add("-i", "--info", nargs="?", const="all", choices=_INFO, help="Show how Hydra composes")
_add("-sc", "--shell-completion", action="store_true", help="As in -sc install=bash")
_add("--hydra-help", action="store_true", help="Hydra's own help")


class CommandLine:
    def __init__(
        self, arguments: list[str], algorithms: Algorithms, is_study: bool = False
    ) -> None:
        self.flags = flags = FLAGS.parse_intermixed_args(arguments)
        self._algorithms = algorithms
        self.request = _find_files(flags.config_dir, flags.config_name)
        typed, primary = [] if flags.shell_completion else flags.overrides, self.request.primary
        with hydra_in(self.request.folder, primary) as hydra:
            Composer(self.request, algorithms)
            self.is_sweep = flags.multirun or is_study
            may_set_mode = self.request.folder or "hydra.mode" in map(key_of, typed)
            if may_set_mode and not (self.is_sweep or flags.run):
                as_sweep = for_draft(translate(typed, primary, is_sweep=True))
                self.is_sweep = hydra.get_mode(primary, as_sweep) == RunMode.MULTIRUN
            self.request = replace(self.request, overrides=translate(typed, primary, self.is_sweep))
            if is_study:
                self._take_as_study(hydra.config_loader)
        if self.is_sweep and "hydra.run.dir" in map(key_of, typed):
            raise InputError("hydra.run.dir is for one run. A sweep takes hydra.sweep.dir.")
        if (flags.cfg or flags.info) and any(map(is_swept, self.request.overrides)):
            raise InputError("--cfg and --info show one run. Give each key a single value.")

    def let_hydra_answer(self) -> None:
        """Have Hydra answer --info, --hydra-help or --shell-completion."""
        flags, primary = self.flags, self.request.primary
        with hydra_in(self.request.folder, primary) as hydra:
            composer = Composer(self.request, self._algorithms)
            if flags.shell_completion:
                sys.argv[0] = "rlrun"  # Hydra expects a program with no commands.
                line = os.environ.get("COMP_LINE", "")
                os.environ["COMP_LINE"] = re.sub(r"^(\s*\S+)\s+\w+", r"\1", line)
                return hydra.shell_completion(primary, flags.overrides)
            if flags.hydra_help:
                return hydra.hydra_help(None, FLAGS, argparse.Namespace(overrides=[]))
            composer.compose()
            hydra.show_info(flags.info, primary, composer.overrides)

    def hydra_settings(self) -> Tree:
        with hydra_in(self.request.folder, self.request.primary):
            Composer(self.request, self._algorithms).compose()
            return {"hydra": OmegaConf.to_container(HydraConfig.get())}

    def show(self, tree: Tree) -> None:
        for name in filter(None, (self.flags.package or "").split(".")):
            if not isinstance(tree, dict) or name not in tree:
                raise InputError(f"There is no {self.flags.package} to show.")
            tree = tree[name]
        print(yaml_files.dump(tree).removesuffix("...\n"), end="")

    def sweep(self, sweep: Sweep) -> None:
        with hydra_in(self.request.folder, self.request.primary) as hydra:
            Composer(self.request, self._algorithms)
            register_launcher()
            maximize_by_default()
            loader, overrides = hydra.config_loader, list(self.request.overrides)
            composed = loader.load_configuration(self.request.primary, overrides, RunMode.MULTIRUN)
            warn_of_minimizing(sweeper := composed.hydra.sweeper)
            if sweeper._target_.endswith(".BasicSweeper"):
                listed = {key: f"{key}={value}" for key, value in (sweeper.params or {}).items()}
                check_size((listed | {key_of(text): text for text in overrides}).values())
            is_ours = composed.hydra.launcher._target_.endswith(".SideBySide")
            with checking_first_jobs_only() if is_ours else nullcontext():
                hydra.multirun(self.request.primary, sweep, list(self.request.overrides))

    def _take_as_study(self, loader: Any) -> None:
        """Add the ranges in `hydra.sweeper.params`, and refuse what a study would ignore."""
        flags, primary, typed = self.flags, self.request.primary, self.request.overrides
        if flags.cfg or flags.info or flags.hydra_help or flags.shell_completion:
            raise InputError("Of Hydra's flags, tune takes only --config-dir and --config-name.")
        for key in map(key_of, typed):
            if key.startswith(("hydra.run.", "hydra.sweep.")):
                raise InputError(f"A study takes no {key}. Its folder is run_dir.")
        node = loader.load_configuration(primary, for_draft(typed), RunMode.MULTIRUN).hydra
        own = {"launcher": ".SideBySide", "sweeper": ".BasicSweeper"}
        for group in (
            group for group, end in own.items() if not node[group]._target_.endswith(end)
        ):
            raise InputError(f"A study has its own hydra/{group}. Remove yours, or use train -m.")
        listed = [f"{key}={value}" for key, value in (node.sweeper.params or {}).items()]
        added = [t for t in translate(listed, primary, True) if key_of(t) not in map(key_of, typed)]
        self.request = replace(self.request, overrides=(*added, *typed))


def _find_files(folder: Path | None, name: str | None) -> Request:
    """Make a request from --config-dir and --config-name. The name alone may be a path."""
    if name and folder is None:
        folder, name = Path(name).parent, Path(name).name
    if folder is None:
        return Request()
    if not folder.is_dir():
        raise InputError(f"There is no config folder {folder}.")
    if name and name != PRIMARY and not find_file(folder, name):
        raise InputError(f"There is no YAML file {folder / name}.")
    return Request(folder=folder.resolve(), primary=name or PRIMARY)
