"""Trying an environment once, before any worker starts, to learn its spec or refuse it."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import TimeLimit

from rlrun.config.schema import Config, ObsConfig
from rlrun.data.actions import ActionSpec
from rlrun.data.columns import Leaf
from rlrun.data.spec import MASK, MASK_KEYS, PIXELS, Arrays, Spec
from rlrun.data.values import as_array
from rlrun.envs import registry, simulators, spaces
from rlrun.envs.adapters import envpool
from rlrun.envs.adapters.control_suite import ControlTask
from rlrun.envs.adapters.pettingzoo import Agents, kind_of
from rlrun.envs.batch import as_info
from rlrun.envs.checks import cautions
from rlrun.envs.checks.agents import Lineup, try_agents
from rlrun.envs.checks.reporting import check_columns
from rlrun.envs.checks.saving import check_saving
from rlrun.envs.layers import layers, mask_method, methods_of, reset
from rlrun.envs.opening import around
from rlrun.envs.rendering import gl
from rlrun.envs.task import Task
from rlrun.envs.vector import Vector
from rlrun.errors import InputError, RunError, summarize
from rlrun.seeds import Stream, derive, generator, seed_globals
from rlrun.system import usercode
from rlrun.system.process_state import preserved

_LONGEST_SHORT_EPISODE, _MOST_STEERING_ACTIONS = 500, 2
_OLD_API = (
    "{} follows the old gym API: {}. In gymnasium, reset(seed=, options=) returns (observation, "
    "info), and step returns (observation, reward, terminated, truncated, info)."
)


class Probe(NamedTuple):
    spec: Spec
    row: Arrays  # A real one, as columns.
    notices: list[str]
    num_envs: int | None  # Of a batched simulator.
    methods: dict[str, Any] | None  # For callbacks to call; see `methods_of`.
    registration: EnvSpec | None = None  # With its arguments and wrappers, if gymnasium made it.
    ignores_seed: bool = False  # A user's environment gave two starts for one seed.
    gives_cost: bool = False  # Its `step` returns six values.
    lineup: Lineup | None = None  # Of several agents.


@contextmanager
def trying(config: Config, render: bool = False, index: int = 0) -> Iterator[Any]:
    """Build a simulator to try, and restore this process afterwards. Failures are bad input."""
    with preserved(lasting=[gl.VARIABLE]):
        seed_globals(derive(config.seed, Stream.PROBE))
        simulator = simulators.build(config, render, config.actors.envs, index)
        try:
            yield simulator
        except InputError:
            raise
        except RunError as error:
            raise InputError(str(error)) from error
        except (Exception, SystemExit) as error:
            advice = f" {gl.ADVICE}" if gl.is_missing() and gl.is_about_opengl(error) else ""
            raise InputError(
                f"{config.env} failed when tried. {summarize(error)}{advice}"
            ) from error
        finally:
            simulators.close(simulator)


def with_registration(config: Config) -> Config:
    """Attach an id's registration to the config, since workers have not run the script."""
    with preserved(lasting=[gl.VARIABLE]), simulators.creating(config):
        if not isinstance(found := simulators.locate(config), EnvSpec):
            return config
        reference = usercode.refer_to(registry.portable(found), str(config.env))
    package = None if ":" in config.env else registry.foreign_package(found)
    return replace(config, env=reference, env_package=config.env_package or package)


def usual_algorithm(config: Config, must_serve: bool = False) -> str:
    """Choose SAC for continuous actions, and PPO for others, for robots and for several agents.

    SAC refuses actions without bounds, so those get PPO if the choice `must_serve`.
    """
    with trying(config) as simulator:
        if isinstance(simulator, Agents):
            return "ppo"
        action = spaces.action_spec(simulators.spaces_of(simulator)[1], config.action_bounds)
        suits_sac = action.continuous and (action.bounded or not must_serve)
        return "sac" if suits_sac and not simulators.is_robots(simulator) else "ppo"


def kind_of_task(config: Config) -> Literal["team", "game", "steered", "jointed"] | None:
    """Say which further defaults apply, if any.

    A game is learned by self-play. Of the tasks with long episodes, a steered one has few
    continuous actions, and a jointed one has many.
    """
    with preserved(lasting=[gl.VARIABLE]), simulators.creating(config):
        source: Any = simulators.locate(config)
    may_be_any = callable(source) and (not isinstance(source, type) or kind_of(source))
    registered = None if config.max_episode_steps else getattr(source, "max_episode_steps", None)
    if not (may_be_any or _is_long(config, registered)):
        return None
    with trying(config) as simulator:
        if isinstance(simulator, Agents):
            if (is_game := config.self_play.enabled) == "auto":
                is_game = len(config.agents.policies) < 2 and try_agents(config, simulator).is_game
            return "game" if is_game else "team"
        limits = (x._max_episode_steps for x in layers(simulator) if isinstance(x, TimeLimit))
        action = spaces.action_spec(simulators.spaces_of(simulator)[1], config.action_bounds)
        if not (action.continuous and _is_long(config, min(limits, default=None))):
            return None
        if action.size <= _MOST_STEERING_ACTIONS:
            return "steered"
        return "jointed" if action.has_many_joints else None


def _is_long(config: Config, own_limit: object) -> bool:
    own = own_limit / config.action_repeat if isinstance(own_limit, int) else 0
    return min(filter(None, (config.max_episode_steps, own)), default=0) > _LONGEST_SHORT_EPISODE


def probe(
    config: Config, render: bool = False, known: Spec | None = None, columns: Sequence[Leaf] = ()
) -> Probe:
    """Try an environment to learn its spec, and check that its `info` has these `columns`.

    A stored run keeps to the spec that is `known`.
    """
    return _probe(config, render, known, columns) or probe(
        replace(config, env_gives_cost=True), render, known, columns
    )


def _probe(
    config: Config, render: bool, known: Spec | None, columns: Sequence[Leaf]
) -> Probe | None:
    """Return None if the environment turns out to need `env_gives_cost`."""
    seed, rng = derive(config.seed, Stream.PROBE), generator(config.seed, Stream.PROBE)
    sockets = cautions.sockets()
    with trying(config, render) as simulator:
        if isinstance(simulator, Agents):
            return _probe_agents(config, simulator, known, sockets)
        is_vector = simulators.is_vector(simulator)
        action = spaces.action_spec(simulators.spaces_of(simulator)[1], config.action_bounds)
        leaves, notices = _leaves(config.obs, simulator)
        notices += _check_vector(config, simulator) if is_vector else []
        info = _first_reset(config, simulator, seed)
        if not action.continuous and (known is None or known.mask):
            leaves = with_mask(leaves, action, simulator, info, known)
        stack, first_info = config.obs.frame_stack or 1, info
        spec = Spec(_as_known(leaves, known), action, 1, stack, config.algo.actions_seen)
        envs = around(Task(config, spec), simulator)
        row = envs.reset({0: seed}).columns
        actions = action.sample(rng, envs.count, row.get(MASK))
        native = envs.native(actions) if isinstance(envs, Vector) else action.decode(actions)[0]
        if not (result := _first_step(config, simulator, native)):
            return None
        _, reward, _, _, info = result
        if not (action.continuous or spec.mask) and (known is None or known.mask):
            spec = replace(
                spec, leaves=with_mask(spec.leaves, action, simulator, as_info(info), known)
            )
        spec = replace(spec, reward_size=max(1, np.size(as_array(reward)) // envs.count))
        spec = with_columns(spec, columns)
        check_columns(Task(config, spec), simulator, first_info, as_info(info))
        envs = around(Task(config, spec), simulator)
        for lasting in envs.lasting:
            lasting.read()  # To refuse now what could not be stored later.
        notices += cautions.cautions(config, spec, envs, row, sockets)
        if isinstance(envs, Vector) and envs.saves_whole:
            check_saving(envs, seed)
        methods = methods_of(simulator) if config.callbacks else None
        made = registry.registration_of(simulator) if config.replay.load else None
        is_users_single = not is_vector and _is_users(config)
        again = envs.reset({0: seed}).columns if is_users_single else row
        ignores_seed = not all(np.array_equal(row[x.name], again[x.name]) for x in leaves)
    if spec.mask and config.action_repeat > 1:
        raise InputError("A repeated action could break the next mask. Set action_repeat=1.")
    check_reward_weights(config, spec)
    num_envs = envs.count if is_vector else None
    return Probe(spec, row, notices, num_envs, methods, made, ignores_seed, config.env_gives_cost)


def _probe_agents(config: Config, simulator: Agents, known: Spec | None, sockets: Any) -> Probe:
    lineup = try_agents(config, simulator, known)
    spec, notices = lineup.spec, lineup.notices
    envs, seed = around(Task(config, spec), simulator), derive(config.seed, Stream.PROBE)
    row, again = (envs.reset({0: seed}).columns for _ in range(2))
    envs.lasting[0].read()  # To refuse now what could not be stored later.
    notices += cautions.cautions(config, spec, envs, row, sockets)
    methods = methods_of(simulator) if config.callbacks else None
    ignores_seed = not all(np.array_equal(row[x.name], again[x.name]) for x in spec.leaves)
    return Probe(spec, row, notices, None, methods, ignores_seed=ignores_seed, lineup=lineup)


def with_columns(spec: Spec, columns: Sequence[Leaf]) -> Spec:
    labels = tuple(leaf for leaf in columns if leaf.kind == "label")
    outcomes = tuple(leaf for leaf in columns if leaf.kind == "outcome")
    return replace(spec, leaves=spec.leaves + labels, outcomes=outcomes)


def check_reward_weights(config: Config, spec: Spec) -> None:
    if config.reward_weights and len(config.reward_weights) != spec.reward_size:
        raise InputError(
            f"reward_weights has {len(config.reward_weights)} values, "
            f"and the reward has {spec.reward_size}."
        )


def with_mask(
    leaves: tuple[Leaf, ...], action: ActionSpec, simulator: Any, info: Any, known: Spec | None
) -> tuple[Leaf, ...]:
    """Add a leaf for the action mask, if the observation, `info` or a method gives one."""
    mask = Leaf(MASK, "mask", (sum(action.counts),), "bool")
    inside = [x for x in leaves if x.path and x.path[-1] in MASK_KEYS and x.size == mask.size]
    if inside and not (known and known.mask and not known.mask.path):
        others = tuple(leaf for leaf in leaves if leaf != inside[0])
        return (*(others or leaves), replace(mask, path=inside[0].path))
    has_one = any(key in info for key in MASK_KEYS) or mask_method(simulator)
    return (*leaves, mask) if has_one else leaves


def _as_known(leaves: tuple[Leaf, ...], known: Spec | None) -> tuple[Leaf, ...]:
    """Go on reading an image as a vector, if a stored run of an earlier version did."""
    vectors = {(x.name, x.shape, x.dtype): x for x in known.of_kind("continuous")} if known else {}
    return tuple(
        vectors.get((x.name, x.shape, x.dtype), x) if x.kind == "image" else x for x in leaves
    )


def _check_vector(config: Config, simulator: Any) -> list[str]:
    """Refuse the settings that cannot apply to environments which step and reset together."""
    name, mode = config.env, simulators.autoreset_mode(simulator)
    if config.action_repeat > 1:
        raise InputError(
            f"{name} is batched, and a repeated action would run into the next episode. "
            "Set action_repeat=1, and repeat actions inside the simulator."
        )
    if config.obs.pixels:
        raise InputError(
            f"obs.pixels is for single environments, and {name} is batched. Remove it, or have "
            "the simulator observe its images."
        )
    if config.obs.atari and name.startswith(envpool.PREFIX):
        raise InputError("EnvPool preprocesses Atari games itself. Remove obs.atari.")
    if config.max_episode_steps and mode is not AutoresetMode.DISABLED and _is_users(config):
        raise InputError(
            f"{name} resets its environments itself, so max_episode_steps cannot end episodes. "
            "Give the simulator its own limit, or AutoresetMode.DISABLED."
        )
    if config.reset_options and mode is not AutoresetMode.DISABLED:
        raise InputError(
            f"{name} resets its environments itself, so reset_options would reach only their first "
            "episodes. Use env_args, or AutoresetMode.DISABLED."
        )
    undeclared = f"{name} declares no autoreset_mode, and is taken to reset in the next step."
    return [] if mode else [undeclared]


def _is_users(config: Config) -> bool:
    """Whether `env` names a class or factory. rlrun can give a time limit only to an id."""
    return callable(simulators.locate(config))


def _leaves(obs: ObsConfig, simulator: Any) -> tuple[tuple[Leaf, ...], list[str]]:
    frame = (obs.size, obs.size, 3)
    if obs.pixels is True:
        return (Leaf("observation", "image", frame, "uint8", ()),), []
    leaves, texts = spaces.observation_leaves(simulators.spaces_of(simulator)[0])
    if obs.pixels:
        kind: Any = "image" if obs.pixels == "both" else "recorded"
        leaves += (Leaf(PIXELS, kind, frame, "uint8"),)
    return leaves, [f"{name} is text, and is left out." for name in texts]


def _first_reset(config: Config, simulator: Any, seed: int) -> Mapping[Any, Any]:
    name, inner = config.env, getattr(simulator, "unwrapped", simulator)
    if config.reset_options and isinstance(inner, ControlTask):
        raise InputError("dm_control's tasks take no reset_options. Use env_args.")
    try:
        inspect.signature(inner.reset).bind_partial(seed=seed)
    except TypeError:
        raise InputError(_OLD_API.format(name, "reset takes no seed")) from None
    result = reset(simulator, seed, config.reset_options)
    infos: Any = Mapping | list | None if simulators.is_vector(simulator) else Mapping | None
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], infos)):
        raise InputError(_OLD_API.format(name, "reset does not return two values"))
    return as_info(result[1])


def _first_step(config: Config, simulator: Any, action: Any) -> Any:
    """Return the five values of a step, or None if there are six, with a cost among them."""
    try:
        result = simulator.step(action)
    except ValueError:  # A wrapper may have failed to unpack the environment's own values.
        if (inner := getattr(simulator, "unwrapped", simulator)) is simulator:
            raise
        if len(result := inner.step(action)) == 5 or (len(result) == 6 and config.env_gives_cost):
            raise
    if len(result) == 4:
        raise InputError(_OLD_API.format(config.env, "step returns four values"))
    return None if len(result) == 6 and not config.env_gives_cost else result
