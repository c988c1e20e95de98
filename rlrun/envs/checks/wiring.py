"""Finding the mistakes with which an environment runs, and yet cannot be learned."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.wrappers import TimeLimit

from rlrun.data.actions import ActionSpec
from rlrun.data.agents import TERMINATED, TURNS
from rlrun.data.columns import PERCEIVED, Leaf
from rlrun.data.spec import PIXELS, Arrays
from rlrun.data.values import as_array
from rlrun.envs import simulators
from rlrun.envs.checks.experiments import Experiments, OutOfTime
from rlrun.envs.checks.probe import trying
from rlrun.envs.layers import layers, reset
from rlrun.envs.opening import around
from rlrun.envs.task import Task

_STEPS_TO_BE_SURE = 200
_SCALES_OF_A_REMARK, _SCALES_OF_A_MISTAKE = 1e3, 1e5
_SHORTEST_TIME_LIMIT, _SHORTENED_LIMIT = 10, 2
_TRUNCATE = "Return truncated=True and terminated=False at a time limit, so that values bootstrap."


class Finding(NamedTuple):
    text: str  # What was seen, and what to try.
    is_mistake: bool  # Otherwise it is a remark, which may hold for a sound environment too.


def findings(task: Task) -> list[Finding]:
    with trying(task.config) as simulator:
        wiring = _Wiring(task, simulator)
        return [
            *wiring.of_actions(),
            *wiring.of_reset(),
            *wiring.of_observations(),
            *wiring.of_reward(),
            *wiring.of_bounds(),
            *wiring.of_scales(),
            *wiring.of_time_limit(),
            *wiring.of_shared_buffer(),
        ]


class _Wiring:
    def __init__(self, task: Task, simulator: Any) -> None:
        self._config, self._spec, self._simulator = task.config, task.spec, simulator
        self._experiments = experiments = Experiments(around(task, simulator), task.spec)
        self._episodes, first = experiments.episodes, experiments.episodes[0]
        self._rows = {name: np.concatenate([x[name] for x in self._episodes]) for name in first}
        self._observed = [leaf for leaf in task.spec.of_kind(*PERCEIVED) if leaf.name != TURNS]
        self._is_sure = experiments.steps >= _STEPS_TO_BE_SURE
        self._tried = f"{experiments.steps:,} steps"
        self._repeats = False  # Until `of_actions` has found that the episodes do.

    def of_actions(self) -> Iterator[Finding]:
        action, experiments = self._spec.action, self._experiments
        free = np.flatnonzero(np.less(action.low, action.high)).tolist()
        try:
            if any(experiments.differences(lambda _: (), episodes=1)):
                cause = "The same seed and actions gave two different episodes"
                yield Finding(f"{cause}, so what the actions change was not tested.", False)
                return
            self._repeats = True
            dead = experiments.without_effect(free) if free else []
            live = [dimension for dimension in free if dimension not in dead]
            unseen = experiments.without_effect(live, ignored="reward") if live else []
        except OutOfTime:
            yield Finding("There was no time to test every dimension of the action.", False)
            return

        def named(dimensions: list[int]) -> str:
            names = _dimension_names(action)
            return (
                "the whole action"
                if dimensions == free
                else _listed([names[n] for n in dimensions])
            )

        if dead:
            yield Finding(
                f"Other values of {named(dead)} changed nothing: with the same seeds, "
                f"{self._tried} had the same observations, rewards and endings. See that step and "
                "each wrapper pass the action on, or take what is unused out of its space.",
                self._is_sure,
            )
        if unseen:
            yield Finding(
                f"In {self._tried}, {named(unseen)} changed the reward and never an observation. "
                "That is right for a bandit or a bid. If only a cost of acting changes, see that "
                "the action reaches the simulator.",
                False,
            )

    def of_reset(self) -> Iterator[Finding]:
        first, *later = (len(each["t"]) - 1 for each in self._episodes)
        if first >= _SHORTEST_TIME_LIMIT and len(later) >= 100 and max(later) == 1:
            yield Finding(
                f"The first episode took {first} steps, and each of the next {len(later)} only "
                "one. See that reset clears the count of steps, and whatever else ends an episode.",
                True,
            )

    def of_observations(self) -> Iterator[Finding]:
        constant = [leaf.name for leaf in self._observed if _is_constant(self._rows[leaf.name])]
        longer = [each for each in self._episodes if len(each["t"]) > 2]
        advice = "See that step builds the observation from the simulator's present state."
        if len(constant) == len(self._observed):
            seen = f"The observation was the same in all {self._tried}, so a policy is blind."
            yield Finding(f"{seen} {advice}", True)
        elif longer and all(_is_constant(x[leaf.name]) for x in longer for leaf in self._observed):
            seen = "The observation never changed within an episode"
            if self._has_hidden_state():
                yield Finding(f"{seen}, though actions had effects in later steps. {advice}", True)
            else:
                yield Finding(f"{seen}. That is right for a fixed context. {advice}", False)
        elif constant:
            yield Finding(
                f"{_listed(constant)} never changed in {self._tried}. If it should, see that step "
                "fills it in.",
                False,
            )

    def of_reward(self) -> Iterator[Finding]:
        """No experiment can tell a missing reward from a rare one, so this is only a remark."""
        rewards = self._rows["reward"][self._rows["t"] > 0]
        if self._spec.agents:  # Their mean is constant in any zero-sum game.
            rewards = self._rows[TURNS][self._rows["t"] > 0, :, 2]
        lengths = {len(each["t"]) for each in self._episodes if each["last"][-1]}
        if _is_constant(rewards) and not (rewards.any() and len(lengths) > 1):
            yield Finding(
                f"The reward was always {rewards.sum(-1)[0]:g} in {self._tried}. If it is sparse, "
                "try explore.bonus=1. Otherwise, see that step returns the reward it computes.",
                False,
            )

    def of_bounds(self) -> Iterator[Finding]:
        space = simulators.spaces_of(self._simulator)[0]
        spaces = {"agents": space} if self._spec.agents else space
        episode = np.cumsum(self._rows["t"] == 0)
        for leaf in self._observed:
            if leaf.kind == "categorical" or not self._is_from_environment(leaf):
                continue
            own, values = leaf.find(spaces), self._rows[leaf.name].reshape(-1, leaf.size)
            low, high = (
                np.broadcast_to(getattr(own, name, flag), leaf.shape).ravel().astype(float)
                for name, flag in (("low", 0), ("high", 1))
            )
            rounding = 1e-6 * np.maximum(np.abs(values), 1)
            excess = np.maximum(low - values, values - high) - rounding
            if self._spec.agents:  # One that is absent observes zeros.
                excess[~values.any(axis=1)] = 0
            if len(leaving := np.unique(episode[(excess > 0).any(axis=1)])):
                row, place = divmod(int(excess.argmax()), leaf.size)
                yield Finding(
                    f"{_element(leaf, place)} was {values[row, place]:.6g}, outside its space's "
                    f"bounds of {low[place]:g} and {high[place]:g}. The space was left in "
                    f"{len(leaving)} of {episode[-1]} episodes. Check the value's units and its "
                    "place in the array, or widen the space.",
                    # Bounds that hold in all but a few wild episodes are only estimates.
                    len(leaving) > int(episode[-1]) / 10,
                )

    def of_scales(self) -> Iterator[Finding]:
        spreads = sorted(
            (spread, _element(leaf, place))
            for leaf in self._observed
            if leaf.kind == "continuous"
            for place, spread in enumerate(self._rows[leaf.name].std(0, "float64").ravel().tolist())
            if spread > 1e-9  # Anything less is a constant's rounding.
        )
        if not spreads:
            return
        (typical, _), (largest, name) = spreads[(len(spreads) - 1) // 2], spreads[-1]
        if largest / typical >= _SCALES_OF_A_REMARK:
            evened = "Check its units. obs.normalize evens out the scales, but not the outliers."
            yield Finding(
                f"{name} has a scale of {largest:.3g}, and the median value one of {typical:.3g}. "
                + (evened if self._config.obs.normalize else "Set obs.normalize=true."),
                largest / typical >= _SCALES_OF_A_MISTAKE or not self._config.obs.normalize,
            )

    def of_time_limit(self) -> Iterator[Finding]:
        if self._wrapper_terminates():
            seen = "The episode terminated when its TimeLimit had only truncated it."
            yield Finding(f"{seen} {_TRUNCATE}", True)
            return
        longest = max(len(each["t"]) for each in self._episodes) - 1
        full = [x for x in self._episodes if len(x["t"]) > longest and self._terminates(x)]
        is_common = len(full) >= max(3, len(self._episodes) / 4)
        if is_common and longest >= _SHORTEST_TIME_LIMIT and not self._shows_time(full):
            yield Finding(
                f"{len(full)} episodes terminated at exactly step {longest}, none went on, and no "
                f"observation told the time. {_TRUNCATE} If the task really ends there, add the "
                "time left to the observation.",
                # A payoff that comes only at the end shows that the end belongs to the task.
                any(each["reward"][:longest].any() for each in self._episodes)
                or not any(each["reward"][-1].any() for each in full),
            )

    def of_shared_buffer(self) -> Iterator[Finding]:
        """Batched simulators reuse their arrays by design, and so does the adapter for agents."""
        simulator, leaves = self._simulator, [*filter(self._is_from_environment, self._observed)]
        if self._spec.agents or simulators.is_vector(simulator):
            return
        held = reset(simulator, 0, self._config.reset_options)[0]
        for action in self._spec.action.decode(self._episodes[0]["action"][1:20]):
            copies = [np.array(as_array(leaf.find(held))) for leaf in leaves]
            latest, _, terminated, truncated, _ = simulator.step(action)
            for leaf, copy in zip(leaves, copies, strict=True):
                if not np.array_equal(as_array(leaf.find(held)), copy):
                    yield Finding(
                        f"{leaf.name} is one buffer that step changes in place. rlrun copies it, "
                        "but a wrapper or a script that keeps it finds it overwritten. Return a "
                        "copy from reset and from step.",
                        True,
                    )
                    return
            if terminated or truncated:
                return
            held = latest

    def _is_from_environment(self, leaf: Leaf) -> bool:
        """Whether its observation space describes the leaf, as it does no camera's frames."""
        if self._spec.agents:
            return (leaf.path or ())[:1] == ("agents",)
        return leaf.name != PIXELS and self._config.obs.pixels is not True

    def _has_hidden_state(self) -> bool:
        """Whether other actions at the even steps change what follows the odd ones."""
        if not self._repeats:
            return False
        every = range(self._spec.action.size)
        try:
            changes = self._experiments.differences(lambda step: () if step % 2 else every)
            return any(step % 2 for step, _ in changes)
        except OutOfTime:
            return False

    def _terminates(self, episode: Arrays) -> bool:
        if self._spec.agents:
            return bool(episode["last"][-1] and (episode[TURNS][-1, :, 1] == TERMINATED).any())
        return bool(episode["terminal"][-1])

    def _shows_time(self, episodes: list[Arrays]) -> bool:
        """Whether a value, or the sum of all, is always the same at an episode's last action.

        It must also have another value at the start, and so be no constant.
        """
        parts = [
            np.array([x[leaf.name][[0, -2]] for x in episodes], float).reshape(len(episodes), 2, -1)
            for leaf in self._observed
        ]
        values = np.concatenate([*parts, *(x.sum(-1, keepdims=True) for x in parts)], axis=-1)
        first, last = values[:, 0], values[:, 1]
        return bool(((last == last[0]) & (last != first)).all(axis=0).any())

    def _wrapper_terminates(self) -> bool:
        """Shorten any TimeLimit, since random actions may never last until it."""
        limits = [layer for layer in layers(self._simulator) if isinstance(layer, TimeLimit)]
        lengths = [len(each["t"]) - 1 for each in self._episodes]
        if not limits or simulators.is_vector(self._simulator) or max(lengths) <= _SHORTENED_LIMIT:
            return False
        own, limits[0]._max_episode_steps = limits[0]._max_episode_steps, _SHORTENED_LIMIT
        played = self._experiments.play(lengths.index(max(lengths)))
        *_, last = itertools.islice(played, _SHORTENED_LIMIT + 1)
        limits[0]._max_episode_steps = own
        return self._repeats and bool(last["terminal"])


def _is_constant(rows: np.ndarray) -> bool:
    return bool((rows == rows[0]).all())


def _element(leaf: Leaf, place: int) -> str:
    index = ", ".join(map(str, np.unravel_index(place, leaf.shape))) if leaf.size > 1 else ""
    return f"{leaf.name}[{index}]" if index else leaf.name


def _dimension_names(action: ActionSpec) -> list[str]:
    return [x.name + f"[{n}]" * (x.size > 1) for x in action.pieces for n in range(x.size)]


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)
