"""Checking at the start that hindsight can recompute an environment's rewards."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlrun.data.spec import ACHIEVED_GOAL, DESIRED_GOAL
from rlrun.envs.batch import join
from rlrun.envs.checks.probe import trying
from rlrun.envs.opening import around
from rlrun.envs.simulators import is_vector
from rlrun.envs.task import Task
from rlrun.errors import InputError
from rlrun.replay.hindsight import GOAL_FUNCTIONS, GoalFunction, Hindsight, check_goals, owner_of
from rlrun.seeds import Stream, derive

_STEPS = 30
_DISTANCES = np.geomspace(1e-3, 1e2, 1000)  # As multiples of the distance to the real goal.


def check_hindsight(task: Task) -> None:
    check_goals(task.spec.fields)
    seed = derive(task.config.seed, Stream.PROBE)
    with trying(task.config) as simulator:
        hindsight = Hindsight("future", 1, simulator)
        owners = {name: owner_of(name, simulator) for name in GOAL_FUNCTIONS}
        inner = {k: x for k, x in owners.items() if x is not None and x is not simulator}
        seen = {} if is_vector(simulator) else {k: _watch(x) for k, x in inner.items()}
        played = around(task, simulator).play_at_random(seed)
        next(played)  # One episode only: the goal functions may use what `reset` sets up.
        steps = [next(played)]
        while len(steps) < _STEPS and not steps[-1].columns["last"].any():
            steps.append(next(played))
        _, columns = join(steps)
        achieved, desired, given = (columns[k] for k in (ACHIEVED_GOAL, DESIRED_GOAL, "reward"))
        recomputed = hindsight.reward(achieved, desired)
        if hindsight.terminated:
            hindsight.terminated(achieved, desired)
        for name, observations in seen.items():
            _check_same_terms(name, inner[name], observations, achieved, desired)
    if recomputed.size != given.size or not np.allclose(
        recomputed.ravel(), given.ravel(), 1e-3, 1e-4
    ):
        raise InputError(
            "Hindsight needs compute_reward(achieved_goal, desired_goal, info) to give the reward "
            f"that step gives. It gave {recomputed[-1]} for {given[-1].squeeze()}."
        )


def _watch(layer: Any) -> list[Any]:
    """Return a list that collects the observations which this layer's steps give from now on."""
    seen, step = [], layer.step

    def watched(action: Any) -> Any:
        seen.append(copy.deepcopy((outcome := step(action))[0]))
        return outcome

    layer.step = watched
    return seen


def _check_same_terms(
    name: str, owner: Any, seen: list[Any], achieved: np.ndarray, desired: np.ndarray
) -> None:
    """Refuse a goal function that would judge a wrapper's goals otherwise than its own."""
    keys = ("achieved_goal", "desired_goal")
    if len(seen) != len(achieved) or not (isinstance(seen[0], Mapping) and keys[0] in seen[0]):
        return

    def judged(reached: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        goals = np.concatenate([reached, wanted[-1:]])
        first, second = (goals[x] for x in np.divmod(np.arange(len(goals) ** 2), len(goals)))
        if is_continuous:  # Random play may never come near a goal, where rewards change.
            start, way = reached[-1], wanted[-1].astype("float64") - reached[-1]
            on_the_way = start + np.multiply.outer(_DISTANCES, way)
            first = np.concatenate([first, np.broadcast_to(start, on_the_way.shape)])
            second = np.concatenate([second, on_the_way])
        return GoalFunction(getattr(owner, name))(first, second)

    own = [np.array([each[key] for each in seen]) for key in keys]
    if all(np.array_equal(a.astype(b.dtype), b) for a, b in zip(own, (achieved, desired))):  # noqa: B905
        return
    is_continuous = not all(np.array_equal(each, each.round()) for each in own)
    # Rounding may tip a pair that lies right at the threshold, in both of its orders.
    if (~np.isclose(judged(achieved, desired), judged(*own), 1e-3, 1e-4)).sum() > 2:
        raise InputError(
            f"A wrapper changes the goals, so the {name} of {type(owner).__name__} judges them "
            f"wrongly. Give that wrapper a {name} of its own."
        )
