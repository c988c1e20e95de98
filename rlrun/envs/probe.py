"""Trying an environment once, before any worker starts, to learn its spec or refuse it."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from rlrun.config.schema import Config, OnPolicyConfig
from rlrun.core.errors import InputError, RunError, summarize
from rlrun.core.seeds import Stream, derive, generator, seed_globals
from rlrun.core.spec import MASK, PIXELS, ActionSpec, Arrays, Leaf, Spec, as_array
from rlrun.envs import pool, simulators, spaces
from rlrun.envs.opening import around
from rlrun.envs.task import Task
from rlrun.envs.vector import Vector

_OLD_API = (
    "{} follows the old gym API: {}. In gymnasium, reset(seed=, options=) returns (observation, "
    "info), and step returns (observation, reward, terminated, truncated, info)."
)


class Probe(NamedTuple):
    spec: Spec
    row: Arrays  # A real one, as columns.
    notices: list[str]
    copies: int | None  # Of a batched simulator.


@contextmanager
def trying(config: Config, render: bool = False) -> Iterator[Any]:
    """A simulator, whose failures at this stage count as bad input."""
    seed_globals(derive(config.seed, Stream.PROBE))
    simulator = simulators.build(config, render, config.actors.envs)
    try:
        yield simulator
    except InputError:
        raise
    except RunError as error:
        raise InputError(str(error)) from error
    except Exception as error:
        if "expected 5, got 4" in str(error):  # Raised by a wrapper or by Singles.
            raise InputError(_OLD_API.format(config.env, "step returns four values")) from error
        raise InputError(f"{config.env} failed when tried. {summarize(error)}") from error
    finally:
        simulators.close(simulator)


def probe_actions(config: Config) -> ActionSpec:
    with trying(config) as simulator:
        return spaces.action_spec(simulators.spaces_of(simulator)[1], config.action_bounds)


def probe(config: Config, render: bool = False) -> Probe:
    seed, rng = derive(config.seed, Stream.PROBE), generator(config.seed, Stream.PROBE)
    with trying(config, render) as simulator:
        is_vector = simulators.is_vector(simulator)
        action = spaces.action_spec(simulators.spaces_of(simulator)[1], config.action_bounds)
        leaves, notices = _leaves(config, simulator)
        notices += _check_vector(config, simulator) if is_vector else []
        info = _first_reset(config.env, simulator, seed)
        if MASK in info and not action.continuous:
            if config.action_repeat > 1:
                raise InputError(
                    "A repeated action could break the next mask. Set action_repeat=1."
                )
            leaves += (Leaf(MASK, "mask", (sum(action.counts),), "bool"),)
        prev_actions = config.algo.prev_actions if isinstance(config.algo, OnPolicyConfig) else 0
        spec = Spec(leaves, action, 1, config.obs.frame_stack or 1, prev_actions)
        envs = around(Task(config, spec), simulator)
        row = envs.reset({0: seed}).columns
        actions = action.sample(rng, envs.count, row.get(MASK))
        native = envs.native(actions) if isinstance(envs, Vector) else action.decode(actions)[0]
        _, reward, _, _, _ = simulator.step(native)
    parts = max(1, np.size(as_array(reward)) // envs.count)
    if config.reward_weights and len(config.reward_weights) != parts:
        raise InputError(
            f"reward_weights has {len(config.reward_weights)} values, and the reward has {parts}."
        )
    return Probe(replace(spec, reward_size=parts), row, notices, envs.count if is_vector else None)


def _check_vector(config: Config, simulator: Any) -> list[str]:
    """Refuse what rlrun cannot do to copies that step together and reset themselves."""
    name, mode = config.env, simulators.autoreset_mode(simulator)
    if config.action_repeat > 1:
        raise InputError(
            f"{name} is batched, and a repeated action would run into a copy's next episode. "
            "Set action_repeat=1, and repeat actions inside the simulator."
        )
    if config.obs.pixels:
        raise InputError(
            f"obs.pixels is for single environments, and {name} is batched. Remove it, or have "
            "the simulator observe its images."
        )
    if config.obs.atari and name.startswith(pool.PREFIX):
        raise InputError("EnvPool preprocesses Atari games itself. Remove obs.atari.")
    if config.max_episode_steps and mode is not AutoresetMode.DISABLED and _is_users(config):
        raise InputError(
            f"{name} resets its copies itself, so max_episode_steps cannot end their episodes. "
            "Give the simulator its own limit, or AutoresetMode.DISABLED."
        )
    undeclared = f"{name} declares no autoreset_mode, and is taken to reset in the next step."
    return [] if mode else [undeclared]


def _is_users(config: Config) -> bool:
    """As against one that rlrun makes from an id, and so can give a time limit."""
    return not config.env.startswith(pool.PREFIX) and callable(simulators.locate(config))


def _leaves(config: Config, simulator: Any) -> tuple[tuple[Leaf, ...], list[str]]:
    frame = (config.obs.size, config.obs.size, 3)
    if config.obs.pixels is True:
        return (Leaf("observation", "image", frame, "uint8", ()),), []
    leaves, texts = spaces.observation_leaves(simulators.spaces_of(simulator)[0])
    if config.obs.pixels:
        kind: Any = "image" if config.obs.pixels == "both" else "recorded"
        leaves += (Leaf(PIXELS, kind, frame, "uint8"),)
    return leaves, [f"{name} is text, and is left out." for name in texts]


def _first_reset(name: str, simulator: Any, seed: int) -> dict[str, Any]:
    inner = getattr(simulator, "unwrapped", simulator)
    try:
        inspect.signature(inner.reset).bind_partial(seed=seed)
    except TypeError:
        raise InputError(_OLD_API.format(name, "reset takes no seed")) from None
    result = simulator.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InputError(_OLD_API.format(name, "reset does not return two values"))
    return result[1]
