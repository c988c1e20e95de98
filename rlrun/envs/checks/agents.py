"""Trying an environment with several agents, to learn their specs and the kind of task."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from rlrun.config.schema import Config
from rlrun.data.agents import TURNS, joint_name
from rlrun.data.columns import CRITIC, Leaf
from rlrun.data.spec import MASK, MASK_KEYS, Spec
from rlrun.envs import spaces
from rlrun.envs.adapters.pettingzoo import Agents, TurnBased
from rlrun.envs.batch import Rows
from rlrun.envs.layers import mask_method
from rlrun.envs.opening import around
from rlrun.envs.task import Task
from rlrun.errors import InputError, summarize
from rlrun.seeds import Stream, derive

STATE = "state"
_STEPS_TRIED, _STEPS_FOR_A_GAME = 200, 1000


class Lineup(NamedTuple):
    spec: Spec  # Of joint rows, with a policy for each agent.
    is_game: bool  # Two agents with equal spaces take turns, and do not play for a common reward.
    has_constant_sum: bool  # The agents' returns varied, and their sum did not.
    notices: list[str]


def try_agents(config: Config, simulator: Agents, known: Spec | None = None) -> Lineup:
    """Play at random, which shows masks in `info`, whether `state()` works, and who gains."""
    _check_settings(config)
    notices = list[str]()
    spec = _joint_spec(config, simulator, True, notices)
    is_pair = len(spec.agents) == 2 and have_equal_spaces(*spec.policies)
    may_be_game = is_pair and isinstance(simulator, TurnBased)
    state, tells_more = _state_leaves(config, simulator, notices), config.agents.critic == STATE
    rewards, outcomes, before = [], [], np.zeros(0)
    # With one seed for all runs, so that a task is taken for the same kind in each.
    played = around(Task(config, spec), simulator).play_at_random(derive(0, Stream.PROBE))
    for count, rows in enumerate(played, 1):
        now = np.array(simulator.returns)
        rewards += [] if rows.opens else [now - before]
        outcomes += [now] if rows.columns["last"][0] else []
        before = now
        try:
            for leaf in state:
                values = leaf.read({STATE: simulator.env.state()}, {}).ravel()
                tells_more |= not np.array_equal(values, _all_observations(spec, rows))
        except Exception as error:
            notices.append(f"No critic is given state(), since that failed: {summarize(error)}")
            state = ()
        # Only its end may show who gains in a game.
        if count >= (_STEPS_FOR_A_GAME if may_be_game and not outcomes else _STEPS_TRIED):
            break
    state = state if tells_more else ()  # As in MPE, where it would compute them all again.
    had_mask = bool(known and any(x.mask and not x.mask.path for x in known.policies))
    spec = _joint_spec(config, simulator, simulator.has_mask_in_info or had_mask, [])
    if not spec.mask and mask_method(simulator.env):
        raise InputError(
            f"{config.env} has action_masks(), which does not say whose mask it is. Give each "
            'agent its own, as observation["action_mask"] or as info["action_mask"].'
        )
    is_game = may_be_game and _are_opponents(config, np.array(rewards), notices)
    spec = replace(spec, leaves=spec.leaves + state)
    return Lineup(spec, is_game, _have_constant_sum(np.array(outcomes)), notices)


def _are_opponents(config: Config, rewards: np.ndarray, notices: list[str]) -> bool:
    """Judge by two agents' rewards [steps, 2]. A win outweighs a small cost that both pay."""
    agreement = rewards.prod(axis=1).sum()
    if config.self_play.enabled == "auto" and len(config.agents.policies) < 2:
        if agreement > 0:
            notices.append(
                "The two agents are taken for a team, since in random play they gained and lost "
                "together. If they are opponents, set self_play.enabled=true."
            )
        elif agreement == 0:
            notices.append(
                "Random play did not show whether the two agents are opponents, as they are taken "
                "to be. If they are a team, set self_play.enabled=false."
            )
    return bool(agreement <= 0)


def _have_constant_sum(returns: np.ndarray) -> bool:
    """Judge by the returns [episodes, agents]."""
    return len(returns) > 1 and bool(np.ptp(returns.sum(axis=1)) < 1e-6 * np.ptp(returns, 0).max())


def have_equal_spaces(one: Spec, other: Spec) -> bool:
    return (one.leaves, one.action) == (other.leaves, other.action)


def _all_observations(spec: Spec, rows: Rows) -> np.ndarray:
    seen = (leaf for leaf in spec.leaves if leaf.name not in (TURNS, MASK))
    return np.concatenate([rows.columns[leaf.name].ravel() for leaf in seen])


def _joint_spec(
    config: Config, simulator: Agents, info_has_masks: bool, notices: list[str]
) -> Spec:
    action = spaces.action_spec(simulator.action_space, config.action_bounds)
    leaves, policies = (
        [Leaf(TURNS, "continuous", (len(simulator.names), 3), "float64", (TURNS,))],
        [],
    )
    for number, agent in enumerate(simulator.names):
        try:
            own = _agents_spec(config, simulator, number, info_has_masks, notices)
        except InputError as error:
            raise InputError(f"The agent {agent}: {error}") from None
        policies.append(own)
        leaves += [
            replace(leaf, name=joint_name(agent, leaf), path=("agents", number, *leaf.path))
            for leaf in own.leaves
            if leaf is not own.mask and leaf.path is not None
        ]
    if any(policy.mask for policy in policies):
        leaves.append(Leaf(MASK, "mask", (sum(action.counts),), "bool", (MASK,)))
    return Spec(tuple(leaves), action, agents=simulator.names, policies=tuple(policies))


def _agents_spec(
    config: Config, simulator: Agents, number: int, info_has_masks: bool, notices: list[str]
) -> Spec:
    agent, space = simulator.names[number], simulator.action_spaces[number]
    action = spaces.action_spec(space)
    if action.floats:
        action = spaces.action_spec(space, config.action_bounds)
    leaves, texts = spaces.observation_leaves(simulator.observation_spaces[number])
    notices += [f"The {name} of {agent} is text, and is left out." for name in texts]
    inside = [x for x in leaves if x.path and len(x.path) == 1 and x.path[0] in MASK_KEYS]
    if action.counts and (inside or info_has_masks):
        others = tuple(leaf for leaf in leaves if leaf not in inside)
        path = inside[0].path if inside else None
        leaves = (*(others or leaves), Leaf(MASK, "mask", (sum(action.counts),), "bool", path))
    depths = config.obs.frame_stack or 1, config.algo.actions_seen
    return Spec(leaves, action, 1, *depths, agents=(agent,))


def _state_leaves(config: Config, simulator: Agents, notices: list[str]) -> tuple[Leaf, ...]:
    if config.agents.critic not in ("auto", STATE):
        return ()
    simulator.reset(derive(0, Stream.PROBE), config.reset_options)
    try:
        state: Any = simulator.env.state()
        space = getattr(simulator.env, "state_space", None)
        leaves, _ = spaces.observation_leaves(space or Box(-np.inf, np.inf, np.shape(state)))
    except NotImplementedError:
        return ()
    except Exception as error:
        notices.append(f"No critic is given state(), since that failed: {summarize(error)}")
        return ()
    return tuple(
        replace(
            leaf,
            name=STATE + leaf.name.removeprefix("observation"),
            path=(STATE, *(leaf.path or ())),
            groups=(CRITIC,),
        )
        for leaf in leaves
    )


def _check_settings(config: Config) -> None:
    of_one_agent = {
        "action_repeat": config.action_repeat > 1,
        "reward_weights": config.reward_weights,
        "obs.pixels": config.obs.pixels,
        "obs.atari": config.obs.atari,
        "cost.limit": config.cost.limit is not None,
        "replay.her": config.replay.her,
        "replay.load": config.replay.load,
        "algo.symmetry": getattr(config.algo, "symmetry", False),
        "algo.teacher": getattr(config.algo, "teacher", None),
    }
    for key in filter(of_one_agent.get, of_one_agent):
        raise InputError(f"{key} is for one agent, and {config.env} has several. Remove it.")
