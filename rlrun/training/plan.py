"""Resolving and checking a run's settings, before anything is started or written."""

import dataclasses
import importlib.util
import inspect
import math
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlrun import algos
from rlrun.compile.library import has_compiler
from rlrun.config.configuration import algo_name, over_defaults, presets, to_config
from rlrun.config.fields import Tree, merge
from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config, OffPolicyConfig, OnPolicyConfig, ReplayConfig
from rlrun.core import machine, userfiles
from rlrun.core.errors import InputError
from rlrun.core.seeds import Stream, derive
from rlrun.core.spec import Spec
from rlrun.envs.environment import Row, Task
from rlrun.envs.probe import probe, probe_actions
from rlrun.envs.simulators import PYTHON_OBJECT
from rlrun.training.goals import check_hindsight

Factory = Callable[..., Any] | None
_UPDATES_WORTH_COMPILING = 5000
# Parameters × batch size from which a second thread gains more than it costs to wake.
_WORK_WORTH_THREADS = 10_000_000
_MOST_THREADS = 4


@dataclass(frozen=True)
class Plan:
    task: Task  # Its config has no `auto` left.
    algorithm: Any  # With its first weights.
    row: Row  # A real one, for estimates of size.
    notices: list[str]

    @property
    def config(self) -> Config:
        return self.task.config


def plan_new(settings: Tree, factory: Factory = None) -> Plan:
    """Lay the user's settings over the defaults and presets, then resolve them."""
    settings = merge(settings, {"env": _name_of(factory)}) if factory else settings
    _check_plain(settings.get("env_args"))
    name = algo_name(settings)
    without_algo = _anchored(to_config(settings | {"algo": {}}))
    if name == "auto":
        name = "sac" if probe_actions(without_algo, factory).continuous else "ppo"
    tuned = presets(without_algo.env, name) if without_algo.preset == "auto" else {}
    plan = plan_resolved(over_defaults(merge(*tuned.values(), settings), name), factory)
    used = [f"Using the preset {' and '.join(tuned)}; preset=none turns it off."] if tuned else []
    return replace(plan, notices=used + plan.notices)


def plan_resolved(config: Config, factory: Factory = None) -> Plan:
    """Try the environment, build the algorithm, and settle every `auto`."""
    config = _anchored(config)
    stack = config.obs.frame_stack or (3 if config.obs.pixels in (True, "both") else 1)
    config = replace(config, obs=replace(config.obs, frame_stack=stack), device=_device(config))
    _check_combinations(config)
    spec, row, notices = probe(config, factory)
    algorithm = algos.build(config.algo, spec, derive(config.seed, Stream.WEIGHTS))
    if config.replay.her:
        check_hindsight(Task(config, spec, factory))
    if config.replay.compress and not spec.of_kind("image", "recorded"):
        raise InputError(
            "replay.compress is for images, and these observations have none. Remove it."
        )
    if config.threads == "auto":
        weights = sum(p.numel() for p in algorithm.parameters() if p.requires_grad)
        heavy = weights * config.algo.batch_size >= _WORK_WORTH_THREADS or spec.image_shapes
        config = replace(
            config, threads=min(machine.cpu_allowance(), _MOST_THREADS) if heavy else 1
        )
    wanted = config.compile is True or (
        config.compile == "auto" and suits_compiling(config, spec) and _pays(config)
    )
    obstacle = (
        "it is for the CPU"
        if config.device != "cpu"
        else None
        if has_compiler()
        else "no C++ compiler (g++) was found"
    )
    if wanted and obstacle and (config.compile is True or config.device == "cpu"):
        notices.append(f"The update runs uncompiled: {obstacle}.")
    config = replace(config, compile=wanted and not obstacle)
    if config.steps <= getattr(config.algo, "warmup_steps", 0) and not config.replay.load:
        notices.append("Nothing will be learned: algo.warmup_steps is not below steps.")
    return Plan(Task(config, spec, factory), algorithm, row, notices)


def schedule_of(config: Config, loaded_steps: int = 0) -> Schedule:
    envs = config.actors.count * config.actors.envs
    if isinstance(config.algo, OffPolicyConfig):
        warmup = max(0, config.algo.warmup_steps - loaded_steps)
        return Schedule(
            config.actors, config.steps, warmup, math.ceil(config.replay.capacity / envs)
        )
    history = max(config.obs.frame_stack or 1, getattr(config.algo, "prev_actions", 0))
    return Schedule(config.actors, config.steps, 0, history + 1)


def suits_compiling(config: Config, spec: Spec) -> bool:
    """Convolutions are library calls either way, and a recurrence unrolls into a large graph."""
    return not (spec.image_shapes or getattr(config.algo, "recurrent", False))


def _pays(config: Config) -> bool:
    """Never a matter of what is cached, which would make equal commands give unequal results."""
    algo = config.algo
    if isinstance(algo, OnPolicyConfig):
        updates = config.steps * algo.epochs / min(algo.batch_size, schedule_of(config).round_steps)
        return updates >= _UPDATES_WORTH_COMPILING
    assert isinstance(algo, OffPolicyConfig)
    return (config.steps - algo.warmup_steps) * algo.updates_per_step >= _UPDATES_WORTH_COMPILING


def _device(config: Config) -> Any:
    if config.device == "cuda" and not torch.cuda.is_available():
        reason = "no GPU is visible" if torch.version.cuda else "this build of torch has no CUDA"
        raise InputError(f"device=cuda cannot be used: {reason}. Use device=cpu.")
    return "cuda" if config.device != "cpu" and torch.cuda.is_available() else "cpu"


def _check_combinations(config: Config) -> None:
    replay, schedule = config.replay, schedule_of(config)
    if isinstance(config.algo, OnPolicyConfig):
        for key in ("n_step", "prioritized", "her", "load"):
            if getattr(replay, key) != getattr(ReplayConfig, key):
                raise InputError(
                    f"replay.{key} is for off-policy algorithms such as sac and dqn, "
                    f"and {config.algo.name} is on-policy. Remove it."
                )
    elif replay.capacity < (
        least := schedule.envs * (config.actors.steps + (config.obs.frame_stack or 1) + 2)
    ):
        raise InputError(
            f"replay.capacity={replay.capacity} cannot hold a round. It must be at least {least}."
        )
    if replay.her and (config.action_repeat > 1 or config.reward_clip):
        raise InputError("replay.her recomputes rewards: it takes no action_repeat or reward_clip.")
    if config.runtime == "ray" and not importlib.util.find_spec("ray"):
        raise InputError("runtime=ray needs Ray. Install rlrun's ray extra.")
    if config.ray_address and config.runtime != "ray":
        raise InputError("ray_address needs runtime=ray.")


def _check_plain(arguments: Any) -> None:
    """Later commands get env_args from a file, and must build the same environment."""
    if isinstance(arguments, dict | list | tuple):
        if isinstance(arguments, dict) and not all(isinstance(key, str) for key in arguments):
            raise InputError(
                "The keys in env_args must be text. Wrap the environment in a factory."
            )
        for value in arguments.values() if isinstance(arguments, dict) else arguments:
            _check_plain(value)
    elif not isinstance(arguments, str | int | float | np.generic | None):
        kind = type(arguments).__name__
        raise InputError(f"env_args cannot hold a {kind}. Wrap the environment in a factory.")


def _anchored(config: Config) -> Config:
    """The same settings, with every path made to work from any folder."""

    def full(path: str | None) -> str | None:
        return path and str(Path(path).expanduser().resolve())

    encoder = config.algo.encoder and userfiles.absolute(config.algo.encoder)
    return dataclasses.replace(
        config,
        env=userfiles.absolute(config.env),
        env_folder=full(config.env_folder) or _module_folder(config.env),
        run_dir=full(config.run_dir),
        init_from=full(config.init_from),
        algo=replace(config.algo, name=userfiles.absolute(config.algo.name), encoder=encoder),
        replay=replace(config.replay, load=full(config.replay.load)),
    )


def _module_folder(env: str) -> str | None:
    """Where the module of `module:Id` lies, unless it is installed."""
    package = env.rpartition(":")[0].partition(".")[0]
    if not package.isidentifier() or userfiles.split(env):
        return None
    for folder in (Path(entry).resolve() for entry in [*sys.path, "."]):
        if (folder / f"{package}.py").is_file() or (folder / package / "__init__.py").is_file():
            return None if folder.is_relative_to(sysconfig.get_path("purelib")) else str(folder)
    return None


def _name_of(factory: Callable[..., Any]) -> str:
    """How later commands can find a class or function again, if they can."""
    module, name = inspect.getmodule(factory), getattr(factory, "__name__", type(factory).__name__)
    file = getattr(module, "__file__", None)
    if (
        module is None
        or module.__name__ == "__main__"
        or not file
        or getattr(module, name, None) is not factory
    ):
        return PYTHON_OBJECT + name
    return f"{module.__name__ if module.__package__ else file}:{name}"
