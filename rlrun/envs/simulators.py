"""Building the simulator that the `env` setting names."""

import copy
import dataclasses
import importlib
import inspect
import os
import sys
import types
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from rlrun.config.schema import NO_ENV, ActorsConfig, Config
from rlrun.envs import registry, wrapping
from rlrun.envs.adapters import atari, envpool, pettingzoo
from rlrun.envs.adapters.control_suite import ControlTask
from rlrun.envs.adapters.minatar import ForgetLastAction
from rlrun.envs.adapters.safety import with_cost_in_info
from rlrun.envs.rendering import gl
from rlrun.errors import InputError, summarize
from rlrun.system import usercode
from rlrun.system.machine import cpu_allowance
from rlrun.system.process_state import as_if_imported_anew, preserved
from rlrun.trees import with_tuples

_CONTROL_SUITE = "dmc/"


def build(
    config: Config, render: bool = False, num_envs: int = 1, index: int = 0, seed: int = 0
) -> Any:
    """Build an object with gymnasium's interface, or raise an InputError that says why not.

    A batched simulator is asked for `num_envs` environments. `index` is for `env_index_arg`, and
    `seed` for `env_seed_arg`.
    """
    if config.env_seed_arg not in (None, "auto"):
        config = dataclasses.replace(config, env_args={config.env_seed_arg: seed} | config.env_args)
    if name := config.env_index_arg:
        numbered = config.env_args | {name: config.env_args.get(name, 0) + index}
        config = dataclasses.replace(config, env_args=numbered)
    with creating(config):
        render = render or bool(config.obs.pixels)
        try:
            simulator = _construct(config, render, num_envs)
        except TypeError:  # Settings have only lists, and some constructors need tuples.
            tupled = dataclasses.replace(config, env_args=with_tuples(config.env_args))
            if tupled.env_args == config.env_args:
                raise
            simulator = _construct(tupled, render, num_envs)
    if pettingzoo.kind_of(type(simulator)):
        return _with_joint_steps(simulator, config)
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
    if config.env_gives_cost:
        simulator = with_cost_in_info(simulator, isinstance(locate(config), EnvSpec))
    try:
        return wrapping.wrap(simulator, config)
    except InputError:
        close(simulator)
        raise


def _with_joint_steps(env: Any, config: Config) -> pettingzoo.Agents:
    """Adapt a PettingZoo environment. Its wrappers come first, since they are PettingZoo's too."""
    try:
        if not (adapter := pettingzoo.kind_of(type(wrapped := wrapping.wrap(env, config)))):
            raise InputError(f"The wrappers gave {wrapped!r:.80}, not a PettingZoo environment.")
        return adapter(wrapped, config.max_episode_steps)
    except InputError:
        close(env)
        raise


@contextmanager
def creating(config: Config) -> Iterator[None]:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        advice = " Check env_args." if isinstance(error, TypeError) else ""
        raise InputError(f"Could not create {config.env}. {summarize(error)}{advice}") from error


def close(simulator: Any) -> None:
    # Many have no `close`, or one that fails if nothing was rendered.
    with suppress(Exception, SystemExit):
        simulator.close()


def is_vector(simulator: Any) -> bool:
    return isinstance(simulator, VectorEnv) or hasattr(simulator, "single_action_space")


def is_robots(simulator: Any) -> bool:
    """Whether it is a `MujocoVectorEnv`. Importing that class to ask would import MuJoCo."""
    kinds = type(getattr(simulator, "unwrapped", simulator)).__mro__
    return any(kind.__module__ == "rlrun.envs.robots.base" for kind in kinds)


def spaces_of(simulator: Any) -> tuple[Any, Any]:
    """Return the observation space and the action space of one environment."""
    if is_vector(simulator):
        return simulator.single_observation_space, simulator.single_action_space
    return simulator.observation_space, simulator.action_space


def autoreset_mode(simulator: Any) -> AutoresetMode | None:
    mode = getattr(simulator, "metadata", {}).get("autoreset_mode")
    return AutoresetMode(mode) if mode else None


def locate(config: Config) -> Callable[..., Any] | EnvSpec | None:
    """Return the class, factory or registration that `env` names.

    None for dm_control and EnvPool.
    """
    if (name := config.env) == NO_ENV:
        raise InputError("This needs an environment, and the run has none. Add env=NAME.")
    if name.startswith((_CONTROL_SUITE, envpool.PREFIX)):
        return None
    brought = name.target if isinstance(name, usercode.Reference) else None
    if not isinstance(brought, EnvSpec) and (
        brought or name.startswith(usercode.IN_MEMORY) or usercode.split(name)
    ):
        with gl.ready_for_mujoco(), as_if_imported_anew(name.rpartition(":")[0]):
            return usercode.load(name)
    module_name, _, env_id = name.rpartition(":")
    if module_name := module_name or config.env_package or "":
        usercode.look_in(config.env_folder)
        with gl.ready_for_mujoco(), as_if_imported_anew(module_name):
            module = usercode.import_source(module_name)
        if not registry.lookup(env_id) and callable(getattr(module, env_id, None)):
            return getattr(module, env_id)
    return brought or registry.find(env_id)


def parameters_of(config: Config) -> Collection[str]:
    """Name the arguments that the environment's class or factory declares."""
    with preserved(lasting=[gl.VARIABLE]), suppress(TypeError, ValueError):
        source: Any = locate(config)
        creator = registry.creator(source) if isinstance(source, EnvSpec) else source
        return inspect.signature(creator).parameters
    return ()


def _construct(config: Config, render: bool, num_envs: int) -> Any:
    name, arguments, limit = config.env, copy.deepcopy(config.env_args), _limit(config)
    if name.startswith(envpool.PREFIX):
        drawn = {"render_mode": "rgb_array"} if render else {}
        return envpool.EnvPoolVector(
            name, num_envs, **_threads(config.actors, num_envs) | drawn | arguments | limit
        )
    source = locate(config)
    # gymnasium's own environments choose their OpenGL when they first draw, if ever.
    is_gymnasiums = isinstance(source, EnvSpec) and registry.home(source).startswith("gymnasium")
    if is_gymnasiums and render:  # They draw in memory, and SDL would complain of no display.
        os.environ.update(
            {"SDL_VIDEODRIVER": "offscreen", "SDL_AUDIODRIVER": "dummy", **os.environ}
        )
    with gl.ready_for_mujoco() if render or not is_gymnasiums else nullcontext():
        if source is None:
            return ControlTask(name, **({"time_limit": float("inf")} if limit else {}) | arguments)
        if isinstance(source, EnvSpec):
            return _make(source, config, render, num_envs)
        return _call(source, config, render, num_envs)


def _make(source: EnvSpec, config: Config, render: bool, num_envs: int) -> Any:
    arguments, limit = copy.deepcopy(config.env_args), _limit(config)
    drawn: dict[str, Any] = {"render_mode": "rgb_array"} if render else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(render_mode|out of date|latest versioned|Autoreset)")
        _prepare_mujoco(source)
        if _takes_vector(config, source, render):
            if registry.home(source).startswith("ale_py"):
                # Its default would clip the scores. `reward_clip` clips what is learned from.
                arguments = (
                    _threads(config.actors, num_envs) | {"reward_clipping": False} | arguments
                )
            if config.obs.atari:
                return atari.vector(source, num_envs, arguments | limit, config.obs.size)
            return gym.make_vec(source, num_envs, "vector_entry_point", **arguments | drawn | limit)
        if render:
            _check_draws(source)
        arguments |= drawn | ({"max_episode_steps": -1} if limit else {})  # Ours replaces its own.
        if config.obs.atari:
            return atari.single(source, arguments, config.obs.size)
        # The wrapper that enforces a reset first costs a twentieth of a cheap step.
        unchecked = dataclasses.replace(source, order_enforce=False, disable_env_checker=True)
        made = gym.make(unchecked, **arguments)
        return ForgetLastAction(made) if registry.home(source) == "minatar.gym" else made


def _limit(config: Config) -> dict[str, Any]:
    return {"max_episode_steps": config.max_episode_steps} if config.max_episode_steps else {}


def _takes_vector(config: Config, registered: EnvSpec, render: bool) -> bool:
    """Whether to use an id's vector entry point. Videos come from its single environment."""
    if (asked := config.actors.vectorize) == "auto":  # Only where it is known to be the same task.
        is_plain = config.action_repeat == 1 and not (config.obs.pixels or config.max_episode_steps)
        is_plain &= not (config.wrappers or config.reset_options)
        asked = is_plain and config.obs.atari and config.env_args.keys() <= atari.COMMON_ARGUMENTS
    is_offered = asked and registered.vector_entry_point
    return not registered.entry_point or bool(
        is_offered and (config.obs.pixels or config.wrappers or not render)
    )


def _check_draws(registered: EnvSpec) -> None:
    metadata = getattr(registry.creator(registered), "metadata", None)
    modes = metadata.get("render_modes") if isinstance(metadata, dict) else None
    if modes and "rgb_array" not in modes:
        raise InputError(f"The environment does not render: it has {modes}, and no rgb_array.")


def _threads(actors: ActorsConfig, num_envs: int) -> dict[str, Any]:
    """Limit a simulator's threads, or every actor would start one for each core of the host."""
    return {"num_threads": max(1, min(num_envs, cpu_allowance() // actors.count))}


def _call(factory: Callable[..., Any], config: Config, render: bool, num_envs: int) -> Any:
    """Call a factory. If it turns out to make a vector, it is given `num_envs`."""
    parameters = inspect.signature(factory).parameters
    drawn = {"render_mode": "rgb_array"} if render and "render_mode" in parameters else {}

    def make(sized: bool) -> Any:
        size = {"num_envs": num_envs} if sized else {}
        return factory(**size | copy.deepcopy(config.env_args) | drawn)

    named = parameters.get("num_envs")
    is_optional = named is None or named.default is not named.empty
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    is_vector_class = isinstance(factory, type) and issubclass(factory, VectorEnv)
    simulator = make(sized := bool(named) or (takes_any and is_vector_class))
    if sized != is_vector(simulator) and (is_optional if sized else takes_any):
        close(simulator)
        simulator = make(not sized)
    if render and takes_any and not drawn and pettingzoo.kind_of(type(simulator)):
        close(simulator)  # PettingZoo's factories pass their keywords on.
        drawn = {"render_mode": "rgb_array"}
        with suppress(TypeError):
            return make(sized)
        drawn = {}
        simulator = make(sized)
    inner = getattr(simulator, "unwrapped", simulator)
    if render and getattr(inner, "render_mode", "absent") is None:
        for each in (inner, *getattr(inner, "envs", ())):  # A SyncVectorEnv has its members there.
            getattr(each, "unwrapped", each).render_mode = "rgb_array"
    return simulator


def _prepare_mujoco(registered: EnvSpec) -> None:
    home = registry.home(registered)
    if "mujoco" in sys.modules or ".mujoco." in home or home.startswith("gymnasium_robotics"):
        importlib.import_module("mujoco").set_mju_user_warning(_report_mujoco_warning)
    if home.startswith("gymnasium_robotics") or "gymnasium_robotics" in sys.modules:
        _mend_robotics()


def _report_mujoco_warning(message: str) -> None:
    if "deprecated" not in message:  # Every worker would say so of gymnasium's own models.
        print(f"MuJoCo: {message}", file=sys.stderr)


def _mend_robotics() -> None:
    """Mend gymnasium-robotics, whose comparisons of joint types fail since MuJoCo 3.12."""
    helpers: Any = registry.import_quietly("gymnasium_robotics.utils.mujoco_utils")
    if isinstance(helpers.mujoco, types.ModuleType):
        joint_types = {
            name: int(kind) for name, kind in helpers.mujoco.mjtJoint.__members__.items()
        }
        replaced = {"mjtJoint": types.SimpleNamespace(**joint_types)}
        helpers.mujoco = types.SimpleNamespace(**vars(helpers.mujoco) | replaced)
