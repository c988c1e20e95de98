"""Finding a gymnasium id, in this process or in one that has not seen it registered."""

import dataclasses
import importlib
import importlib.util
import io
import pkgutil
import sys
from contextlib import redirect_stderr
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

import rlrun.envs.bundled  # noqa: F401  (registers its environments)
from rlrun.errors import InputError, suggest

# What registers the ids that begin so: a module when it is imported, or a function.
_FAMILIES = {
    "MiniGrid-": "minigrid",
    "BabyAI-": "minigrid",
    "MinAtar/": "minatar.gym:register_envs",
}
# Packages of rlrun's extras, which are tried for any other id that is unknown.
_EXTRAS = {"ale_py": "atari", "gymnasium_robotics": "robotics"}
_OWN = ("gymnasium", "rlrun", "__main__", *_EXTRAS)


def lookup(env_id: str) -> EnvSpec | None:
    """Return an id's registration. An id without a version gets the newest."""
    versions = (each for each in gym.registry.values() if each.id.startswith(f"{env_id}-v"))
    newest = max(versions, key=lambda each: each.version or 0, default=None)
    return gym.registry.get(env_id) or newest


def find(env_id: str) -> EnvSpec:
    """Find an id's registration, if need be after importing the packages known to register it."""
    family = [name for prefix, name in _FAMILIES.items() if env_id.startswith(prefix)]
    missing = []
    for name in family or _EXTRAS:
        if lookup(env_id):
            break
        if not importlib.util.find_spec(package := name.partition(".")[0]):
            missing.append(f"rlrun's {_EXTRAS[name]} extra" if name in _EXTRAS else package)
            continue
        if callable(register := import_quietly(name)):
            register()
    if found := lookup(env_id):
        return found
    needs = f" It may need {' or '.join(missing)} installed." if missing else ""
    raise InputError(
        f"There is no environment {env_id}. {suggest(env_id, gym.registry)}{needs} If a package "
        f"registers it, name that too: env=PACKAGE:{env_id}."
    )


def import_quietly(name: str) -> Any:
    with redirect_stderr(io.StringIO()):  # Every worker would repeat its release notes.
        return pkgutil.resolve_name(name)


def portable(registered: EnvSpec) -> EnvSpec:
    """Replace entry points into the user's script, which no worker runs, by the classes."""
    points = {key: getattr(registered, key) for key in ("entry_point", "vector_entry_point")}
    own = {k: name for k, name in points.items() if str(name).startswith("__main__:")}
    return dataclasses.replace(registered, **{k: pkgutil.resolve_name(v) for k, v in own.items()})


def registration_of(simulator: Any) -> EnvSpec | None:
    """Return what gymnasium made a single environment from, with its arguments and wrappers."""
    found = None if hasattr(simulator, "single_action_space") else getattr(simulator, "spec", None)
    return found if isinstance(found, EnvSpec) else None


def creator(registered: EnvSpec) -> Any:
    """Return the class or the factory of a single environment."""
    point = registered.entry_point
    return gym.envs.registration.load_env_creator(point) if isinstance(point, str) else point


def home(registered: EnvSpec) -> str:
    """Return the module of the registration's entry point."""
    point = registered.entry_point or registered.vector_entry_point
    return point.partition(":")[0] if isinstance(point, str) else getattr(point, "__module__", "")


def foreign_package(registered: EnvSpec) -> str | None:
    """Name the package that later commands should import to register this id, if it is known."""
    package = home(registered).partition(".")[0]
    is_known = package in _OWN or registered.id.startswith(tuple(_FAMILIES))
    return package if package in sys.modules and not is_known else None
