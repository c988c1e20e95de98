"""Checking at the start that hindsight can recompute an environment's rewards."""

import numpy as np

from rlrun.core.errors import InputError
from rlrun.core.seeds import Stream, derive
from rlrun.core.spec import ACHIEVED_GOAL, DESIRED_GOAL
from rlrun.envs.batch import join
from rlrun.envs.opening import around
from rlrun.envs.probe import trying
from rlrun.envs.task import Task
from rlrun.replay.hindsight import Hindsight, check_goals

_STEPS = 10


def check_hindsight(task: Task) -> None:
    check_goals(task.spec.fields)
    seed = derive(task.config.seed, Stream.PROBE)
    with trying(task.config) as simulator:
        hindsight = Hindsight("future", 1, simulator)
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
    if recomputed.size != given.size or not np.allclose(
        recomputed.ravel(), given.ravel(), 1e-3, 1e-4
    ):
        raise InputError(
            "Hindsight needs compute_reward(achieved_goal, desired_goal, info) to give the reward "
            f"that step gives. It gave {recomputed[-1]} for {given[-1].squeeze()}."
        )
