"""Trying an environment once, before any worker starts, to learn its spec or refuse it."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from rlrun.config.schema import Config, OnPolicyConfig
from rlrun.core.errors import InputError, RunError, summarize
from rlrun.core.seeds import Stream, derive, generator, seed_globals
from rlrun.core.spec import MASK, PIXELS, ActionSpec, Leaf, Spec
from rlrun.envs import simulators, spaces
from rlrun.envs.environment import Environment, Row, Task, read_mask

_OLD_API = (
    "{} follows the old gym API: {}. In gymnasium, reset(seed=, options=) returns (observation, "
    "info), and step returns (observation, reward, terminated, truncated, info)."
)


class Probe(NamedTuple):
    spec: Spec
    row: Row  # A real one.
    notices: list[str]


@contextmanager
def trying(config: Config, render: bool = False) -> Iterator[Any]:
    """A simulator, whose failures at this stage count as bad input."""
    seed_globals(derive(config.seed, Stream.PROBE))
    simulator = simulators.build(config, render or bool(config.obs.pixels))
    try:
        yield simulator
    except InputError:
        raise
    except RunError as error:
        raise InputError(str(error)) from error
    except Exception as error:
        if "expected 5, got 4" in str(error):  # Raised by a wrapper or by Environment.
            raise InputError(_OLD_API.format(config.env, "step returns four values")) from error
        raise InputError(f"{config.env} failed when tried. {summarize(error)}") from error
    finally:
        simulators.close(simulator)


def probe_actions(config: Config) -> ActionSpec:
    with trying(config) as simulator:
        return spaces.action_spec(simulator.action_space, config.action_bounds)


def probe(config: Config, render: bool = False) -> Probe:
    seed = derive(config.seed, Stream.PROBE)
    with trying(config, render) as simulator:
        action = spaces.action_spec(simulator.action_space, config.action_bounds)
        leaves, notices = _leaves(config, simulator)
        info = _first_reset(config.env, simulator, seed)
        mask = None
        if MASK in info and not action.continuous:
            if config.action_repeat > 1:
                raise InputError(
                    "A repeated action could break the next mask. Set action_repeat=1."
                )
            mask = read_mask(info[MASK], Spec(leaves, action))[None]
            leaves += (Leaf(MASK, "mask", mask.shape[1:], "bool"),)
        (decoded,) = action.decode(action.sample(generator(seed, Stream.PROBE), 1, mask))
        _, reward, _, _, _ = simulator.step(decoded)
        if config.reward_weights and len(config.reward_weights) != np.size(reward):
            raise InputError(
                f"reward_weights has {len(config.reward_weights)} values, "
                f"and the reward has {np.size(reward)}."
            )
        prev_actions = config.algo.prev_actions if isinstance(config.algo, OnPolicyConfig) else 0
        spec = Spec(leaves, action, int(np.size(reward)), config.obs.frame_stack or 1, prev_actions)
        row = Environment(Task(config, spec), seed, simulator=simulator).reset(seed)
    return Probe(spec, row, notices)


def _leaves(config: Config, simulator: Any) -> tuple[tuple[Leaf, ...], list[str]]:
    frame = (config.obs.size, config.obs.size, 3)
    if config.obs.pixels is True:
        return (Leaf("observation", "image", frame, "uint8", ()),), []
    leaves, texts = spaces.observation_leaves(simulator.observation_space)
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
