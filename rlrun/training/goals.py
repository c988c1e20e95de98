"""Checking at the start that hindsight can recompute an environment's rewards."""

import numpy as np

from rlrun.core.errors import InputError
from rlrun.core.seeds import Stream, derive, generator
from rlrun.core.spec import ACHIEVED_GOAL, DESIRED_GOAL, MASK
from rlrun.envs.environment import Environment, Task
from rlrun.envs.probe import trying
from rlrun.replay.hindsight import Hindsight, check_goals

_STEPS = 10


def check_hindsight(task: Task) -> None:
    config, action = task.config, task.spec.action
    check_goals(task.spec.fields)
    seed, rng = derive(config.seed, Stream.PROBE), generator(config.seed, Stream.PROBE)
    with trying(config) as simulator:
        hindsight = Hindsight("future", 1, simulator)
        environment = Environment(task, seed, simulator=simulator)
        rows = [environment.reset(seed)]
        while len(rows) <= _STEPS and not rows[-1]["last"]:
            actions = action.sample(rng, 1, rows[-1].get(MASK))
            rows.append(environment.step(actions[0], action.decode(actions)[0]))
        achieved, desired, given = (
            np.array([row[k] for row in rows[1:]]) for k in (ACHIEVED_GOAL, DESIRED_GOAL, "reward")
        )
        recomputed = hindsight.reward(achieved, desired)
        if hindsight.terminated:
            hindsight.terminated(achieved, desired)
    if recomputed.size != given.size or not np.allclose(
        recomputed.ravel(), given.ravel(), 1e-3, 1e-4
    ):
        raise InputError(
            "Hindsight needs compute_reward(achieved_goal, desired_goal, info) to give the reward "
            f"that step gives. It gave {recomputed[-1]} for {given[-1]}."
        )
