"""Building the simulator that the `env` setting names."""

import copy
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

import rlrun.envs.bundled  # noqa: F401  (registers its environments)
from rlrun.config.schema import Config
from rlrun.core import usercode
from rlrun.core.errors import InputError, suggest, summarize
from rlrun.envs import gl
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


def build(config: Config, render: bool = False) -> Any:
    """An object with gymnasium's interface, or an InputError that says why there is none."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    for driver in ("SDL_AUDIODRIVER", "SDL_VIDEODRIVER"):
        os.environ.setdefault(driver, "dummy")  # Frames are drawn in memory.
    try:
        simulator = _construct(config, render)
    except InputError:
        raise
    except Exception as error:
        advice = " Check env_args." if isinstance(error, TypeError) else ""
        raise InputError(f"Could not create {config.env}. {summarize(error)}{advice}") from error
    for part in ("observation_space", "action_space", "reset", "step"):
        if getattr(simulator, part, None) is None:
            raise InputError(f"{config.env} is not a gymnasium environment: it has no {part}.")
    if isinstance(simulator, gym.vector.VectorEnv):
        raise InputError(f"{config.env} is a vector environment. Give one, and set actors.envs.")
    return simulator


def close(simulator: Any) -> None:
    with suppress(Exception):  # Many have no `close`, or one that fails if nothing was rendered.
        simulator.close()


def _construct(config: Config, render: bool) -> Any:
    name, arguments = config.env, copy.deepcopy(config.env_args)
    if name.startswith("dmc/"):
        gl.choose_backend()
        unlimited = {"time_limit": float("inf")} if config.max_episode_steps else {}
        return ControlTask(name, **unlimited | arguments)
    if render and not (name.startswith("ALE/") or _entry_point(name).startswith(_NO_OPENGL)):
        gl.choose_backend()
    source = _locate(config)
    if not isinstance(source, str):
        return _call(source, arguments, render)
    if render:
        arguments["render_mode"] = "rgb_array"
    if config.max_episode_steps:
        arguments["max_episode_steps"] = -1  # Ours replaces the registered limit.
    _mend_robotics()
    if "mujoco" in sys.modules or ".mujoco." in _entry_point(source):
        importlib.import_module("mujoco").set_mju_user_warning(_report_mujoco_warning)
    if config.obs.atari:
        return _atari(source, arguments, config.obs.size)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(render_mode|out of date|latest versioned)")
        return gym.make(source, disable_env_checker=True, **arguments)


def _locate(config: Config) -> Callable[..., Any] | str:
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


def _entry_point(env_id: str) -> str:
    return str(gym.registry[env_id].entry_point) if env_id in gym.registry else ""


def _call(factory: Callable[..., Any], arguments: dict[str, Any], render: bool) -> Any:
    if render and "render_mode" in inspect.signature(factory).parameters:
        arguments["render_mode"] = "rgb_array"
    simulator = factory(**arguments)
    inner = getattr(simulator, "unwrapped", simulator)
    if render and getattr(inner, "render_mode", "absent") is None:
        inner.render_mode = "rgb_array"
    return simulator


def _atari(env_id: str, arguments: dict[str, Any], size: int) -> Any:
    if "ale_py" not in sys.modules:
        raise InputError(f"obs.atari is for Atari games, and {env_id} is not one. Remove it.")
    ale = sys.modules["ale_py"]
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    game = gym.make(env_id, disable_env_checker=True, **{"frameskip": 1} | arguments)
    simulator = gym.wrappers.AtariPreprocessing(game, frame_skip=4, screen_size=size)
    simulator.metadata = game.metadata | {"render_fps": 60 / 4}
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
