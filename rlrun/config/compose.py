"""The one place where a run's settings are composed, for the command line and Python alike.

The algorithm's keys and the presets depend on settings themselves. So Hydra composes a draft, they
are put in the ConfigStore as the draft asks, and Hydra composes again.
"""

import copy
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from omegaconf import Container, DictConfig, OmegaConf, open_dict, read_write
from omegaconf.errors import OmegaConfBaseException

from rlrun.config.compare import is_among
from rlrun.config.fields import keys
from rlrun.config.overrides import for_draft, is_choice, is_mapping, key_of, quoted
from rlrun.config.recipes import objects_in
from rlrun.config.request import Composition, Request
from rlrun.config.schema import AlgoConfig, Config, OnPolicyConfig
from rlrun.config.sources import BUILT_IN, exists, hydra_in, literal
from rlrun.config.validation import parse
from rlrun.errors import InputError, summarize
from rlrun.system import usercode
from rlrun.trees import Tree, flatten, merge, nest, to_tree

# A run keeps its own log and files, and stays in the folder that it was started in.
_REFUSED = ("job.chdir", "output_subdir", "callbacks", "job_logging.handlers", "verbose")
_RECIPES_HIDDEN = (256,)  # As in presets/any/sac.yaml.


class Algorithms(NamedTuple):
    """The questions that composing asks about algorithms, of which this package knows none."""

    schema_of: Callable[[str], type[AlgoConfig]]
    # The built-in algorithm that it is or derives from, and the defaults that it sets otherwise.
    family_of: Callable[[str], tuple[str | None, Tree]]
    choose: Callable[[Config], str]  # What `algo=auto` stands for.
    kind_of_task: Callable[[Config], str | None]  # "team", "game", "steered" or "jointed".


def compose(request: Request, algorithms: Algorithms, kept: Tree | None = None) -> Composition:
    """Compose a request with Hydra. Values in `kept` replace the defaults and the presets."""
    with hydra_in(request.folder, request.primary):
        return Composer(request, algorithms, kept).compose()


class Composer:
    """Composes one request, inside `hydra_in`. Afterwards, its `overrides` lead to the config."""

    def __init__(self, request: Request, algorithms: Algorithms, kept: Tree | None = None) -> None:
        self._request, self._algorithms, self._kept = request, algorithms, kept or {}
        self.overrides = for_draft(request.overrides)
        self._typed = {key_of(text) for text in request.overrides if not is_mapping(text)}
        self._code = objects_in(request.settings)
        python = literal(to_tree(request.settings))
        ConfigStore.instance().store("settings", python, "python", "_global_")
        self._store([algorithms.schema_of(name) for name in BUILT_IN], [])

    def compose(self) -> Composition:
        draft = self._compose(self._request.resolver_cache)
        job = HydraConfig.get().job
        variables = {name: str(value) for name, value in job.env_set.items()}
        if self._request.folder:
            self._check_mandatory()
        with env_override(variables):
            name = self._choose_algorithm(draft)
            schema = self._algorithms.schema_of(name := self._code.get("algo.name", name))
            family, own_defaults = self._algorithms.family_of(name)
            kind = self._kind_of_task(draft)
            files, self._kept = _layers(draft, family, schema, kind), own_defaults | self._kept
            while True:  # Only the full config can tell whether the algorithm has memory.
                self._store([schema], files)
                composed = self._compose(OmegaConf.get_cache(draft), job.override_dirname)
                config = parse(Config, self._resolve(composed), algo=schema)
                if files == (files := _layers(composed, family, schema, kind, config.algo)):
                    break
        used = [file.removeprefix("presets/") for file in files if file.startswith("presets/")]
        notice = f"Using these presets, which preset=none turns off: {', '.join(used)}."
        notices = [notice] if used else []
        if variables:
            notices.append(f"hydra.job.env_set sets {', '.join(variables)} for this command only.")
        return Composition(config, notices, variables)

    def _store(self, schemas: list[Any], files: list[str]) -> None:
        """Give Hydra the defaults and the presets, which config.yaml lists and no file holds."""
        defaults = {
            name: key.default for each in schemas for name, key in keys(Config, algo=each).items()
        }
        node = OmegaConf.create(nest(literal(to_tree(defaults))))
        for section in node.values():
            if isinstance(section, DictConfig):
                OmegaConf.set_struct(section, False)  # `parse` says more of a wrong key.
        ConfigStore.instance().store("rlrun_schema", node)
        presets = {"defaults": [*(f"/{file}@_global_" for file in files), "_self_"]}
        ConfigStore.instance().store("rlrun_presets", presets | nest(literal(self._kept)))

    def _compose(self, resolver_cache: Tree, dirname: str | None = None) -> DictConfig:
        try:
            composed = hydra.compose(self._request.primary, self.overrides, True)
        except (AssertionError, AttributeError) as error:  # As for a `hydra:` with nothing in it.
            raise InputError(f"Hydra cannot compose these files. {summarize(error)}") from None
        OmegaConf.get_cache(composed).update(resolver_cache)
        if dirname is not None:  # Hydra's has the overrides that were added to the user's.
            composed.hydra.job.override_dirname = literal(dirname)
        HydraConfig.instance().set_config(composed)
        for key in _REFUSED:
            if OmegaConf.select(composed.hydra, key):
                raise InputError(f"hydra.{key} would have no effect on an rlrun run. Remove it.")
        return composed

    def _check_mandatory(self) -> None:
        """Refuse a file's unfilled `???`. Hydra would drop it silently where there is a default."""
        self._store([], [])
        choices = [text for text in self.overrides if is_choice(text)]
        bare: Any = OmegaConf.to_container(hydra.compose(self._request.primary, choices))
        for key, value in flatten(bare).items():
            if value == "???" and not is_among(key, map(key_of, self.overrides)):
                raise InputError(f"Missing mandatory value: {key}. Add {key}=VALUE.")

    def _choose_algorithm(self, draft: DictConfig) -> str:
        """Make the algo group and `algo.name` agree, whichever of them the user set."""
        option, name = HydraConfig.get().runtime.choices.get("algo"), _text(draft, "algo.name")
        is_typed = "algo" in self._typed
        if option and is_typed and "algo.name" not in self._typed:
            name = self._name_in(option) or name
        if name == "auto" and option and not self._name_in(option):
            raise InputError(f"algo/{option}.yaml names no algorithm. Add, say, `name: sac` to it.")
        if name == "auto":
            name = self._algorithms.choose(parse(Config, self._resolve(draft) | {"algo": {}}))
        self.overrides = list(self._request.overrides)
        # One algorithm's file must not pass its settings to another.
        if not option or (not is_typed and option in BUILT_IN and option != name):
            if exists(f"algo/{name}"):
                self.overrides.append(f"algo={name}")
                name = self._name_in(name) or name
            elif option:
                self.overrides.append("~algo")
        self.overrides.append(f"++algo.name={quoted(literal(name))}")
        return name

    def _kind_of_task(self, draft: DictConfig) -> str | None:
        with suppress(InputError, OmegaConfBaseException):  # Later steps will say what is wrong.
            settings: Tree = self._resolve(draft) | {"algo": {}}
            return self._algorithms.kind_of_task(parse(Config, settings))
        return None

    def _name_in(self, option: str) -> str | None:
        """Return the algorithm that an option of the algo group stands for."""
        if option in BUILT_IN and not self._request.folder:
            return option
        folders = ",".join(map(quoted, HydraConfig.get().searchpath))
        alone = hydra.compose(None, [f"+algo={quoted(option)}", f"hydra.searchpath=[{folders}]"])
        name: str | None = OmegaConf.select(alone, "algo.name")
        return name

    def _resolve(self, composed: DictConfig) -> Tree:
        run_dir = self._place(composed)
        own = copy.deepcopy(composed)
        with open_dict(own):
            del own["hydra"]
            own.run_dir = literal(run_dir)
        settings: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
        return merge(settings, nest(self._code))

    def _place(self, composed: DictConfig) -> str | None:
        """Return the run's folder, from `run_dir` and Hydra's own keys, and tell Hydra of it."""
        node, job = HydraConfig.get(), self._request.job
        leaf = job and (job if node.sweep.subdir == "." else node.sweep.subdir)
        hydras = _tell_hydra(os.path.join(node.sweep.dir, leaf) if leaf else node.run.dir)
        if isinstance(ours := composed.get("run_dir"), bool | Container):
            raise InputError(f"run_dir={ours} is not valid: it should be a path.")
        if not ours or not hydras or os.path.realpath(str(ours)) == hydras:
            return _tell_hydra(ours or hydras)
        is_ours = "run_dir" in self._typed
        is_hydras = ("hydra.sweep.dir" if leaf else "hydra.run.dir") in self._typed
        if is_hydras and not is_ours:
            return hydras
        if is_ours == is_hydras and not leaf:
            raise InputError(f"run_dir={ours} and hydra.run.dir={node.run.dir} differ. Keep one.")
        return _tell_hydra(os.path.join(str(ours), leaf or ""))


def _tell_hydra(folder: object) -> str | None:
    path = os.path.realpath(os.path.expanduser(str(folder))) if folder else None
    runtime: Any = HydraConfig.get().runtime
    with read_write(runtime):  # A new folder has no name yet, and asking for it must fail.
        runtime.output_dir = literal(path) or "${set_run_dir_to_use_output_dir}"
    return path


def _text(composed: DictConfig, key: str) -> str:
    value = OmegaConf.select(composed, key, throw_on_missing=True)
    return str(keys(Config)[key].default if value is None else value)


def _is_on(composed: DictConfig, key: str) -> bool:
    return getattr(parse(Config, {key: OmegaConf.select(composed, key)}), key) is True


def _layers(
    composed: DictConfig,
    algo: str | None,
    schema: type,
    kind: str | None,
    found: AlgoConfig | None = None,
) -> list[str]:
    """List the algorithm's default files, and then the presets for the environment.

    `found` has the algorithm's settings, once they have been composed.
    """
    has_memory = bool(found and found.has_memory)
    resized = "resized" if found and found.hidden != _RECIPES_HIDDEN else None
    built_in = [algo] if algo else []
    own = ["on-policy"] * issubclass(schema, OnPolicyConfig) + built_in
    own += [kind, *(f"{name}-{kind}" for name in built_in)] if kind else []
    own += [f"{name}-memory" for name in built_in if has_memory]
    own += ["adaptive"] if algo == "ppo" and OmegaConf.select(composed, "algo.desired_kl") else []
    files, env = [f"algo/defaults/{name}" for name in own], _text(composed, "env")
    if (preset := _text(composed, "preset")) != "none":
        kinds = [kind, resized, preset, "memory" if has_memory else None]
        files += _presets(env, algo, [each for each in kinds if each])
    files += [f"algo/defaults/{name}-sequences" for name in built_in if has_memory]
    if preset == "thorough":
        files.append(f"presets/thorough/{algo}")
        if not exists(files[-1]):
            raise InputError(
                "preset=thorough is for algo=sac, which takes continuous actions. With another "
                "algorithm, raise algo.updates_per_step or algo.epochs yourself."
            )
    files += ["algo/defaults/exclusive"] * _is_on(composed, "env_exclusive")
    files += ["algo/defaults/offline"] * _is_on(composed, "offline")
    for name, key in (("indexed", "env_index_arg"), ("encoder", "algo.encoder")):
        if OmegaConf.select(composed, key):
            files.append(f"algo/defaults/{name}")
    return list(filter(exists, files))


def _presets(env: str, algo: str | None, kinds: list[str]) -> list[str]:
    """List the presets from the family down to the environment, or else the general one.

    Each may be followed by its amendments for these kinds of run.
    """
    path = re.sub(r"^(?=\w+NoFrameskip-v)", "ALE/", usercode.env_name(env))
    parts = [] if ".py:" in env else path.split("/")
    folders = ["/".join(["presets", *parts[: depth + 1]]) for depth in range(len(parts))]
    if path.startswith("dmc/") and "-" in path:  # A domain's tasks share one body.
        folders.insert(1, f"presets/{path.partition('-')[0]}")
    own = [f"{folder}/{algo}" for folder in folders if exists(f"{folder}/{algo}")]
    endings = ["", *(f"-{kind}" for kind in kinds)]
    tuned = (name + ending for name in own or [f"presets/any/{algo}"] for ending in endings)
    return [*(f"{folder}/task" for folder in folders), *tuned]
