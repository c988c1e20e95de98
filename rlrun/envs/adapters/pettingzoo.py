"""A PettingZoo environment as one environment, with a joint observation and a joint action."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.data.agents import GOES_ON, TERMINATED, TRUNCATED, TURNS, info_key
from rlrun.data.spec import MASK, MASK_KEYS
from rlrun.envs.info import as_number
from rlrun.envs.spaces import action_spec, blank_of
from rlrun.errors import InputError, RunError

_NO_ROW: tuple[int, int, float] = (-1, GOES_ON, 0)
_SHAPES = {
    "reset": "(observations, infos)",
    "step": "(observations, rewards, terminations, truncations, infos)",
}


def kind_of(cls: type) -> "type[Agents] | None":
    """Return the adapter for a class of PettingZoo's, without importing that package."""
    bases = {base.__name__ for base in cls.__mro__ if base.__module__.startswith("pettingzoo.")}
    return TurnBased if "AECEnv" in bases else Parallel if "ParallelEnv" in bases else None


class _JointObservation(dict[str, Any]):
    """Asks for the environment's `state()` only if a critic reads it."""

    env: Any

    def __missing__(self, key: str) -> Any:
        self[key] = self.env.state()
        return self[key]


class Agents(ABC):
    """Steps all agents with gymnasium's interface. Its reward is the mean over the agents.

    An agent that has not joined, or has left, observes zeros. One that waits for its turn keeps its
    last observation. `info` holds what each agent was told in this step, and its return so far.
    """

    def __init__(self, env: Any, limit: int | None) -> None:
        self.env, self._limit, self.metadata = env, limit or math.inf, getattr(env, "metadata", {})
        self._agents = list(getattr(env, "possible_agents", ()))
        self.names = tuple(map(str, self._agents))
        if not self.names or len(set(self.names)) < len(self.names):
            raise InputError(
                "The environment must list each of its agents once in possible_agents, from its "
                f"constructor on. It has {list(self.names)}."
            )
        self._numbers = {agent: number for number, agent in enumerate(self._agents)}
        self.observation_spaces = [self._space("observation", agent) for agent in self._agents]
        self.action_spaces = [self._space("action", agent) for agent in self._agents]
        self.observation_space = spaces.Tuple(self.observation_spaces)
        self.action_space = spaces.Tuple(self.action_spaces)
        self._blanks = [*map(blank_of, self.observation_spaces)]
        self._actions = [*map(action_spec, self.action_spaces)]
        options = [sum(action.counts) for action in self._actions]
        self._mask = np.ones(sum(options), bool)
        self._masks = np.split(self._mask, np.cumsum(options)[:-1])
        self._return_keys = [info_key(name, "return") for name in self.names]
        self.has_mask_in_info = False

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        count = len(self._agents)
        self._step, self._observations, self._has_left = 0, list(self._blanks), list[int]()
        self._playing: dict[int, int] = {}  # The `t` of each agent's newest row.
        self._accrued, self._earned, self._turns = [0.0] * count, 0.0, [_NO_ROW] * count
        self.returns, self._retired = [0.0] * count, set[int]()
        self._info: dict[str, Any] = dict.fromkeys(self._return_keys, 0.0)
        self._mask[:] = True
        self._begin(self.env.reset(seed=seed, **{"options": options} if options else {}))
        if not self._playing:
            raise RunError("The environment has no agent that can act after its reset.")
        return self._joint(), self._info

    def step(self, actions: tuple[Any, ...]) -> tuple[Any, float, bool, bool, Any]:
        for number in self._has_left:
            self._observations[number] = self._blanks[number]
        self._step, self._has_left, self._earned = self._step + 1, [], 0.0
        self._turns, self._info = [_NO_ROW] * len(self._agents), {}
        self._advance(actions)
        # Each agent's own ending is in its turn, so nothing tells these two flags apart.
        return self._joint(), self._earned / len(self._agents), not self._playing, False, self._info

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    @abstractmethod
    def _begin(self, result: Any) -> None:
        """Add the first rows, given what the environment's `reset` returned."""

    @abstractmethod
    def _advance(self, actions: tuple[Any, ...]) -> None:
        """Take one step of the environment, and add the rows that it leads to."""

    def _space(self, kind: str, agent: Hashable) -> Any:
        method = getattr(self.env, f"{kind}_space")
        try:
            if isinstance(space := method(agent), spaces.Space):
                return space
        except (LookupError, TypeError, AttributeError) as error:
            space = error
        raise InputError(f"{kind}_space({agent!r}) must return a gymnasium space, not {space!r}.")

    def _joint(self) -> Any:
        joint = _JointObservation({"agents": self._observations, MASK: self._mask})
        joint.env, joint[TURNS] = self.env, np.array(self._turns, float)
        return joint

    def _number(self, agent: Hashable) -> int:
        if agent not in self._numbers:
            raise self._fault(agent, "is not among possible_agents")
        return self._numbers[agent]

    def _credit(self, agent: Hashable, given: Any) -> None:
        reward = float(given) if isinstance(given, float | int) else as_number(np.squeeze(given))
        if not math.isfinite(reward):
            raise self._fault(agent, f"has the reward {given!r:.80}, which is not a finite number")
        number = self._number(agent)
        if not reward:
            return
        if number in self._retired and agent not in self.env.agents:
            raise self._fault(
                agent,
                f"has left, and is paid {reward:g}, from which it could not learn. Keep it in "
                "env.agents until its last reward, or pay it nothing. This was found",
            )
        self._accrued[number] += reward
        self.returns[number] += reward
        self._info[self._return_keys[number]] = self.returns[number]
        self._earned += reward

    def _add_row(self, agent: Hashable, observation: Any, info: Any, ending: int) -> None:
        """Give an agent its next row. Unless that ends its episode, it acts in the next step."""
        number = self._number(agent)
        if self._turns[number] is not _NO_ROW:
            raise self._fault(agent, "came back in the step in which it left")
        info = info if isinstance(info, Mapping) else {}
        if info:
            name = self.names[number]
            self._info |= {info_key(name, key): x for key, x in info.items() if key != "return"}
        t, reward = self._playing.pop(number, -1) + 1, self._accrued[number]
        self._accrued[number] = 0.0
        if ending and not t:  # It never acted, so it has nothing to learn from.
            return
        self._observations[number] = observation
        self._turns[number] = (t, ending, reward if t else 0)
        if ending:
            self._has_left.append(number)
            self._retired.add(number)
        else:
            self._playing[number] = t
        if self._masks[number].size:
            self._read_mask(number, observation, info)

    def _read_mask(self, number: int, observation: Any, info: Any) -> None:
        mask, flags = _mask_in(observation), self._masks[number]
        if mask is None and (mask := _mask_in(info)) is not None:
            self.has_mask_in_info = True
        is_one_choice = len(self._actions[number].counts) == 1
        if not (is_one_choice and type(mask) is np.ndarray and mask.shape == flags.shape):
            try:
                mask = self._actions[number].read_mask(mask)
            except (ValueError, TypeError) as error:
                raise self._fault(self._agents[number], f"has a wrong mask ({error})") from None
        flags[:] = mask
        if b"\1" not in flags.tobytes():  # As in `read_mask`, a choice with no option has all.
            flags[:] = True

    def _fault(self, agent: Hashable, what: str) -> RunError:
        return RunError(f"The agent {agent} {what}, at step {self._step} of an episode.")


class Parallel(Agents):
    """All agents that are present act in each step."""

    def _begin(self, result: Any) -> None:
        observations, infos = _dicts(result, "reset")
        for agent in self.env.agents:
            self._add_row(
                agent, self._of(agent, observations, "observation"), infos.get(agent), GOES_ON
            )

    def _advance(self, actions: tuple[Any, ...]) -> None:
        acted = {self._agents[number]: actions[number] for number in sorted(self._playing)}
        observations, rewards, terminations, truncations, infos = _dicts(
            self.env.step(dict(acted)), "step"
        )
        for agent, reward in rewards.items():
            self._credit(agent, reward)
        present, endings = set(self.env.agents), {}
        for agent in acted:
            self._of(agent, rewards, "reward")
            flags = (
                self._of(agent, terminations, "termination"),
                self._of(agent, truncations, "truncation"),
            )
            endings[agent] = _ending(*flags)
            if not endings[agent] and agent not in present:
                raise self._fault(agent, "left env.agents, and was not terminated or truncated")
        for agent in self.env.agents:
            endings.setdefault(agent, _ending(terminations.get(agent), truncations.get(agent)))
        # Many environments leave their list as it is once every agent is done, which does no harm.
        for agent in self.env.agents if GOES_ON in endings.values() else ():
            if endings[agent]:
                raise self._fault(agent, "is terminated or truncated, and still in env.agents")
        for agent, ending in endings.items():
            if ending == TERMINATED and observations.get(agent) is None:  # No value is asked of it.
                observation = self._blanks[self._number(agent)]
            else:
                observation = self._of(agent, observations, "observation")
            ending = ending or (TRUNCATED if self._step >= self._limit else GOES_ON)
            self._add_row(agent, observation, infos.get(agent), ending)

    def _of(self, agent: Hashable, values: Mapping[Any, Any], what: str) -> Any:
        if agent not in values:
            raise self._fault(agent, f"was given no {what}")
        return values[agent]


class TurnBased(Agents):
    """One agent acts in each step. Its next row comes with its next turn, or when it is done."""

    def _begin(self, result: Any) -> None:
        self._pass_turn()

    def _advance(self, actions: tuple[Any, ...]) -> None:
        self.env.step(actions[self._mover])
        for agent, reward in self.env.rewards.items():
            self._credit(agent, reward)
        self._pass_turn()

    def _pass_turn(self) -> None:
        """Retire each agent that is done as its turn comes, until one can act."""
        env = self.env
        while present := env.agents:
            if (agent := env.agent_selection) not in present:
                raise self._fault(agent, "is selected, and is not in env.agents")
            try:
                observation, reward, terminated, truncated, info = env.last()
            except KeyError as error:
                raise self._fault(agent, f"is unknown to env.last() ({error!r})") from error
            self._check_accrued(agent, reward)
            if not (ending := _ending(terminated, truncated)):
                if self._step >= self._limit:
                    return self._end(self._playing, TRUNCATED)
                self._mover = self._number(agent)
                self._add_row(agent, observation, info, GOES_ON)
                break
            if observation is None and ending == TERMINATED:
                observation = self._blanks[self._number(agent)]
            self._add_row(agent, copy.deepcopy(observation), info, ending)
            env.step(None)
            if agent in env.agents:
                raise self._fault(
                    agent, "is done, and step(None) did not remove it. Call self._was_dead_step"
                )
        if gone := [number for number in self._playing if self._agents[number] not in present]:
            self._end(gone, GOES_ON)

    def _end(self, numbers: Iterable[int], otherwise: int) -> None:
        """Give these agents their last rows, though it is not their turn."""
        env = self.env
        for agent in [self._agents[number] for number in numbers]:
            ending = _ending(env.terminations.get(agent), env.truncations.get(agent)) or otherwise
            if not ending:
                raise self._fault(agent, "left env.agents, and was not terminated or truncated")
            # A copy, since the next agent's observation may be written into the same array.
            self._add_row(agent, copy.deepcopy(env.observe(agent)), env.infos.get(agent), ending)

    def _check_accrued(self, agent: Hashable, reported: Any) -> None:
        """Stop if PettingZoo's two accounts of a reward differ, since either may be wrong."""
        accrued = self._accrued[self._number(agent)]
        if reported != accrued and not np.allclose(reported, accrued, rtol=1e-4, atol=1e-4):
            raise self._fault(
                agent,
                f"has the reward {reported} in env.last(), while env.rewards add up to {accrued} "
                "since its last action. Each step must zero the mover's _cumulative_rewards, set "
                "all rewards anew, and call _accumulate_rewards(). This was found",
            )


def _ending(terminated: Any, truncated: Any) -> int:
    return TERMINATED if terminated else TRUNCATED if truncated else GOES_ON


def _mask_in(given: Any) -> Any:
    if not isinstance(given, Mapping):
        return None
    return next((given[key] for key in MASK_KEYS if key in given), None)


def _dicts(result: Any, method: str) -> Any:
    wanted = _SHAPES[method]
    is_whole = isinstance(result, tuple | list) and len(result) == wanted.count(",") + 1
    if not (is_whole and all(isinstance(part, Mapping) for part in result)):
        raise RunError(
            f"The {method} of a parallel environment must return {wanted}, each a dict by agent. "
            f"It returned {result!r:.120}."
        )
    return result
