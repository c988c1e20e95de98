"""Trials of an environment, most of them for `rlrun check`."""

import itertools
import re
import time
import warnings
from collections.abc import Iterable
from contextlib import closing
from functools import reduce
from operator import getitem

import numpy as np
from gymnasium.utils.env_checker import check_env

from rlrun.core.errors import summarize
from rlrun.envs import simulators
from rlrun.envs.batch import EnvBatch, Rows
from rlrun.envs.camera import Camera
from rlrun.envs.opening import around, open_batch
from rlrun.envs.probe import trying
from rlrun.envs.task import Task

_COMPARED_STEPS, _STEPS_SIDE_BY_SIDE = 100, 10
# What gymnasium advises against, and rlrun serves all the same.
_HARMLESS = (
    "infinity|symmetric and normalized|not having a spec|unconventional|render_fps"
    "|different from the unwrapped|maximum and minimum values are equal"
)


def step_rate(task: Task, seconds: float = 1.0) -> tuple[float, list[int]]:
    """Steps a second under random actions, and the lengths of the episodes that ended."""
    with trying(task.config) as simulator:
        envs, started, steps = around(task, simulator), time.perf_counter(), 0
        for rows in envs.play_at_random(0):
            steps += 0 if rows.opens else len(rows.copies)
            if steps and (elapsed := time.perf_counter() - started) > seconds:
                break
    return steps / elapsed, [int(episode["length"]) for _, episode in envs.finished]


def seeds_repeat(task: Task) -> bool:
    """Whether a new environment repeats what one with another past does, as a resume needs."""

    def trace(envs: EnvBatch, seed: int) -> list[bytes]:
        return _content(itertools.islice(envs.play_at_random(seed), _COMPARED_STEPS))

    with trying(task.config) as simulator:
        trace(used := around(task, simulator), 1000)
        after_another = trace(used, 0)
    with trying(task.config) as simulator:
        return trace(around(task, simulator), 0) == after_another


def copies_interfere(envs: EnvBatch) -> bool:
    """Whether an episode changes when another is played beside it, as with global state."""

    def trace(seeds: dict[int, int]) -> list[bytes]:
        rng, own = np.random.default_rng(0), list[Rows]()
        envs.abandon()
        rows = envs.reset(seeds)
        while len(own) < _STEPS_SIDE_BY_SIDE and 0 not in envs.idle:
            (rows,) = envs.step(envs.random_actions(rng, rows))
            own.append(rows.select(rows.copies == 0, 0))
        return _content(own)

    return trace({0: 0}) != trace({0: 0, 1: 1})


def _content(pieces: Iterable[Rows]) -> list[bytes]:
    return [values.tobytes() for rows in pieces for values in rows.columns.values()]


def rendering(task: Task) -> str:
    try:
        with closing(open_batch(task, [0], render=True)) as envs:
            envs.reset({0: 0})
            Camera(envs.simulator, 64, view=task.config.obs.camera).frame()
    except Exception as error:
        return f"no. {summarize(error).removeprefix('InputError: ')}"
    return "yes"


def misfits(task: Task) -> list[str]:
    """Why a first observation is outside its space, which gymnasium's checker does not say."""
    with trying(task.config) as simulator:
        observation, space = simulator.reset(seed=0)[0], simulators.spaces_of(simulator)[0]
    found = []
    for leaf in task.spec.of_kind("continuous"):
        value, part = (reduce(getitem, leaf.path or (), whole) for whole in (observation, space))
        if isinstance(value, np.ndarray):
            if not np.can_cast(value.dtype, leaf.dtype):
                found.append(
                    f"{leaf.name} is {value.dtype}; rlrun casts it to its space's {leaf.dtype}."
                )
            fits = value.shape[value.ndim - len(part.shape) :] == part.shape
            if fits and ((value < part.low) | (value > part.high)).any():
                found.append(f"{leaf.name} has values beyond its space's bounds.")
    return found


def breaches(task: Task) -> list[str]:
    """What gymnasium's own checker finds, which is for single environments."""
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
