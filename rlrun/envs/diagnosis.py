"""Trials of an environment for `rlrun check`."""

import re
import time
import warnings
from contextlib import closing
from functools import reduce
from operator import getitem

import numpy as np
from gymnasium.utils.env_checker import check_env

from rlrun.core.errors import summarize
from rlrun.envs import simulators
from rlrun.envs.camera import Camera
from rlrun.envs.environment import Environment, Task
from rlrun.envs.probe import trying

_COMPARED_STEPS = 100
# What gymnasium advises against, and rlrun serves all the same.
_HARMLESS = (
    "infinity|symmetric and normalized|not having a spec|unconventional|render_fps"
    "|different from the unwrapped|maximum and minimum values are equal"
)


def step_rate(task: Task, seconds: float = 1.0) -> tuple[float, list[int]]:
    """Steps a second under random actions, and the lengths of the episodes that ended."""
    with trying(task.config) as simulator:
        started, steps, lengths = time.perf_counter(), 0, []
        for row in Environment(task, 0, simulator=simulator).play_at_random(0):
            steps += row["t"] > 0
            lengths += [row["t"]] * row["last"]
            if steps and (elapsed := time.perf_counter() - started) > seconds:
                break
    return steps / elapsed, lengths


def seeds_repeat(task: Task) -> bool:
    """Whether a new environment repeats what one with another past does, as a resume needs."""

    def trace(environment: Environment, seed: int) -> list[bytes]:
        rows = zip(range(_COMPARED_STEPS), environment.play_at_random(seed), strict=False)
        return [np.asarray(row[name]).tobytes() for _, row in rows for name in task.spec.fields]

    with closing(Environment(task, 0)) as used, closing(Environment(task, 0)) as new:
        trace(used, 1000)
        return trace(used, 0) == trace(new, 0)


def rendering(task: Task) -> str:
    try:
        with closing(Environment(task, 0, render=True)) as environment:
            environment.reset(0)
            Camera(environment.simulator, 64, view=task.config.obs.camera).frame()
    except Exception as error:
        return f"no. {summarize(error).removeprefix('InputError: ')}"
    return "yes"


def misfits(task: Task) -> list[str]:
    """Why a first observation is outside its space, which gymnasium's checker does not say."""
    with trying(task.config) as simulator:
        observation, space = simulator.reset(seed=0)[0], simulator.observation_space
    found = []
    for leaf in task.spec.of_kind("continuous"):
        value, part = (reduce(getitem, leaf.path or (), whole) for whole in (observation, space))
        if isinstance(value, np.ndarray):
            if not np.can_cast(value.dtype, leaf.dtype):
                found.append(
                    f"{leaf.name} is {value.dtype}; rlrun casts it to its space's {leaf.dtype}."
                )
            if value.shape == part.shape and ((value < part.low) | (value > part.high)).any():
                found.append(f"{leaf.name} has values beyond its space's bounds.")
    return found


def breaches(task: Task) -> list[str]:
    """What gymnasium's own checker finds."""
    simulator, found = simulators.build(task.config), []
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            inner = getattr(simulator, "unwrapped", simulator)
            check_env(inner, skip_render_check=True, skip_close_check=True)
        except Exception as error:
            found.append(summarize(error).removeprefix("AssertionError: "))
        finally:
            simulators.close(simulator)
    found += [re.sub(r"\x1b\[\d+m|WARN: ", "", str(warning.message)) for warning in caught or []]
    harmless = _HARMLESS + "|reward returned" * (task.spec.reward_size > 1)
    return [text for text in dict.fromkeys(found) if not re.search(harmless, text)]
