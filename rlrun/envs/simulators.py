"""Building the simulator that the `env` setting names."""

import copy
import dataclasses
import importlib
import importlib.util
import inspect
import io
import os
import sys
import types
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

import rlrun.envs.bundled  # noqa: F401  (registers its environments)
from rlrun.config.schema import Config
from rlrun.core import usercode
from rlrun.core.errors import InputError, suggest, summarize
from rlrun.core.machine import cpu_allowance
from rlrun.envs import atari, gl, pool
from rlrun.envs.control_suite import ControlTask

# Packages that register their environments when imported, tried when an id is unknown.
_PLUGINS = {"ale_py": "atari", "gymnasium_robotics": "robotics"}
_NO_OPENGL = (
    "gymnasium.envs.classic",
    "gymnasium.envs.box2d",
    "gymnasium.envs.toy",
    "ale_py",
    "rlrun.",
)


def build(config: Config, render: bool = False, copies: int = 1) -> Any:
    """An object with gymnasium's interface, or an InputError that says why there is none.

    A batched simulator is asked for `copies`. Any other is a single environment.
    """
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    for driver in ("SDL_AUDIODRIVER", "SDL_VIDEODRIVER"):
        os.environ.setdefault(driver, "dummy")  # Frames are drawn in memory.
    try:
        simulator = _construct(config, render or bool(config.obs.pixels), copies)
    except InputError:
        raise
    except Exception as error:
        advice = " Check env_args." if isinstance(error, TypeError) else ""
        raise InputError(f"Could not create {config.env}. {summarize(error)}{advice}") from error
    if hasattr(simulator, "step_wait") and not is_vector(simulator):
        raise InputError(
            f"{config.env} is a VecEnv of Stable-Baselines3's kind. Give one environment and set "
            "actors.envs, or give a gymnasium VectorEnv."
        )
    own = ["observation_space", "action_space"]
    own = ["num_envs", *(f"single_{name}" for name in own)] if is_vector(simulator) else own
    for part in (*own, "reset", "step"):
        if getattr(simulator, part, None) is None:
            raise InputError(f"{config.env} is not a gymnasium environment: it has no {part}.")
    return simulator


def close(simulator: Any) -> None:
    with suppress(Exception):  # Many have no `close`, or one that fails if nothing was rendered.
        simulator.close()


def is_vector(simulator: Any) -> bool:
    return isinstance(simulator, VectorEnv) or hasattr(simulator, "single_action_space")


def spaces_of(simulator: Any) -> tuple[Any, Any]:
    """The observation space and the action space of one copy."""
    if is_vector(simulator):
        return simulator.single_observation_space, simulator.single_action_space
    return simulator.observation_space, simulator.action_space


def autoreset_mode(simulator: Any) -> AutoresetMode | None:
    mode = getattr(simulator, "metadata", {}).get("autoreset_mode")
    return AutoresetMode(mode) if mode else None


def _construct(config: Config, render: bool, copies: int) -> Any:
    name, arguments = config.env, copy.deepcopy(config.env_args)
    limit: dict[str, Any] = (
        {"max_episode_steps": config.max_episode_steps} if config.max_episode_steps else {}
    )
    if name.startswith(pool.PREFIX):
        drawn = {"render_mode": "rgb_array"} if render else {}
        return pool.Pool(name, copies, **_threads(config, copies) | drawn | arguments | limit)
    if name.startswith("dmc/"):
        gl.choose_backend()
        return ControlTask(name, **({"time_limit": float("inf")} if limit else {}) | arguments)
    if render and not (name.startswith("ALE/") or _entry_point(name).startswith(_NO_OPENGL)):
        gl.choose_backend()
    source = locate(config)
    if not isinstance(source, str):
        return _call(source, config, render, copies)
    _mend_robotics()
    if "mujoco" in sys.modules or ".mujoco." in _entry_point(source):
        importlib.import_module("mujoco").set_mju_user_warning(_report_mujoco_warning)
    if render:
        arguments["render_mode"] = "rgb_array"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(render_mode|out of date|latest versioned|Autoreset)")
        if _takes_vector(config, source, render):
            if _entry_point(source).startswith("ale_py"):
                arguments = _threads(config, copies) | arguments
            if config.obs.atari:
                return atari.vector(source, copies, arguments | limit, config.obs.size)
            return gym.make_vec(source, copies, "vector_entry_point", **arguments | limit)
        if limit:
            arguments["max_episode_steps"] = -1  # Ours replaces the registered limit.
        if config.obs.atari:
            return atari.single(source, arguments, config.obs.size)
        # The wrapper that enforces a reset first costs a twentieth of a cheap step.
        registered = dataclasses.replace(_registered(source), order_enforce=False)
        return gym.make(registered, disable_env_checker=True, **arguments)


def _takes_vector(config: Config, env_id: str, render: bool) -> bool:
    """A video comes from the single environment, where an id has both."""
    registered, asked = _registered(env_id), config.actors.vectorize
    if asked == "auto":  # Only where it is known to be the same task.
        is_plain = config.action_repeat == 1 and not (config.obs.pixels or config.max_episode_steps)
        asked = is_plain and config.obs.atari and config.env_args.keys() <= atari.COMMON_ARGUMENTS
    is_offered = asked and registered.vector_entry_point
    return not registered.entry_point or bool(is_offered and (config.obs.pixels or not render))


def _threads(config: Config, copies: int) -> dict[str, Any]:
    """Left alone, every actor would start a thread for each core of the host."""
    return {"num_threads": max(1, min(copies, cpu_allowance() // config.actors.count))}


def locate(config: Config) -> Callable[..., Any] | str:
    """The class or factory that `env` names, or its id in gymnasium's registry."""
    name = config.env
    is_object = isinstance(name, usercode.Reference) or name.startswith(usercode.IN_MEMORY)
    if is_object or usercode.split(name):
        return usercode.load(name)
    module_name, _, env_id = name.rpartition(":")
    if module_name:
        usercode.look_in(config.env_folder or usercode.module_folder(name))
        module = importlib.import_module(module_name)
        if not _is_registered(env_id) and callable(getattr(module, env_id, None)):
            return getattr(module, env_id)
    missing = []
    for plugin, extra in _PLUGINS.items():
        if _is_registered(env_id):
            break
        if importlib.util.find_spec(plugin):
            with redirect_stderr(io.StringIO()):  # Every worker would repeat its release notes.
                importlib.import_module(plugin)
        else:
            missing.append(extra)
    if not _is_registered(env_id):
        extras = f" Some need rlrun's {' or '.join(missing)} extra." if missing else ""
        raise InputError(f"There is no environment {name}. {suggest(env_id, gym.registry)}{extras}")
    return env_id


def _is_registered(env_id: str) -> bool:
    return env_id in gym.registry or any(key.startswith(f"{env_id}-v") for key in gym.registry)


def _registered(env_id: str) -> EnvSpec:
    """Of the newest version, if the id has none."""
    versions = (each for each in gym.registry.values() if each.id.startswith(f"{env_id}-v"))
    return gym.registry.get(env_id) or max(versions, key=lambda each: each.version or 0)


def _entry_point(env_id: str) -> str:
    return str(gym.registry[env_id].entry_point) if env_id in gym.registry else ""


def _call(factory: Callable[..., Any], config: Config, render: bool, copies: int) -> Any:
    """Only the result shows whether a factory makes a vector, which is given `num_envs`."""
    parameters = inspect.signature(factory).parameters
    drawn = {"render_mode": "rgb_array"} if render and "render_mode" in parameters else {}

    def make(sized: bool) -> Any:
        size = {"num_envs": copies} if sized else {}
        return factory(**size | copy.deepcopy(config.env_args) | drawn)

    named = parameters.get("num_envs")
    is_optional = named is None or named.default is not named.empty
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    is_vector_class = isinstance(factory, type) and issubclass(factory, VectorEnv)
    simulator = make(sized := bool(named) or (takes_any and is_vector_class))
    if sized != is_vector(simulator) and (is_optional if sized else takes_any):
        close(simulator)
        simulator = make(not sized)
    inner = getattr(simulator, "unwrapped", simulator)
    if render and getattr(inner, "render_mode", "absent") is None:
        for each in (inner, *getattr(inner, "envs", ())):  # A SyncVectorEnv has its members there.
            getattr(each, "unwrapped", each).render_mode = "rgb_array"
    return simulator


def _report_mujoco_warning(message: str) -> None:
    if "deprecated" not in message:  # Every worker would say so of gymnasium's own models.
        print(f"MuJoCo: {message}", file=sys.stderr)


def _mend_robotics() -> None:
    """gymnasium-robotics compares joint types with an enum; since MuJoCo 3.12, in vain."""
    helpers: Any = sys.modules.get("gymnasium_robotics.utils.mujoco_utils")
    if "gymnasium_robotics" in sys.modules and helpers is None:
        helpers = importlib.import_module("gymnasium_robotics.utils.mujoco_utils")
    if helpers is not None and isinstance(helpers.mujoco, types.ModuleType):
        joint_types = {
            name: int(kind) for name, kind in helpers.mujoco.mjtJoint.__members__.items()
        }
        replaced = {"mjtJoint": types.SimpleNamespace(**joint_types)}
        helpers.mujoco = types.SimpleNamespace(**vars(helpers.mujoco) | replaced)
