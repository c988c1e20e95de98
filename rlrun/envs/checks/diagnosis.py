"""Trials of an environment, most of them for `rlrun check`."""

import itertools
import re
import time
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import check_env

from rlrun.envs import simulators
from rlrun.envs.batch import EnvBatch, Rows, join
from rlrun.envs.checks.cautions import is_blank
from rlrun.envs.checks.probe import trying
from rlrun.envs.layers import reset
from rlrun.envs.opening import around
from rlrun.envs.rendering.camera import Camera
from rlrun.envs.task import Task
from rlrun.errors import InputError, RunError, summarize
from rlrun.system.process_state import preserved

_COMPARED_STEPS, _STEPS_SIDE_BY_SIDE, _STEPS_OF_A_PAST = 100, 10, 50_000
_SEED_ARGUMENTS = ("seed", "random_seed", "random_state")
# What gymnasium advises against, and rlrun serves all the same.
_HARMLESS = (
    "infinity|symmetric and normalized|not having a spec|unconventional|render_fps"
    "|different from the unwrapped|maximum and minimum values are equal"
)


def step_rate(task: Task, seconds: float = 1.0) -> tuple[float, list[int]]:
    """Measure the steps a second under random actions. Also return the lengths of the episodes."""
    with trying(task.config) as simulator:
        envs, started, steps = around(task, simulator), time.perf_counter(), 0
        for rows in envs.play_at_random(0):
            steps += 0 if rows.opens else len(rows.env_ids)
            if steps and (elapsed := time.perf_counter() - started) > seconds:
                break
    return steps / elapsed, [int(episode["length"]) for _, episode in envs.finished]


def unrepeated(task: Task, seconds: float = 2.0) -> str | None:
    """Name what differs between a new environment and a used one, since that spoils a resume."""

    def trace(envs: EnvBatch) -> dict[str, Any]:
        envs.abandon()
        pieces = list(itertools.islice(envs.play_at_random(0), _COMPARED_STEPS))
        episodes = [episode for _, episode in envs.finished] + [envs.summary(0)]
        keys = {key for each in episodes for key in each} - {"return", "length", "duration"}
        parts = {
            name: values.tobytes() for name, values in join(pieces)[1].items() if name != "time"
        }
        return parts | {
            f"info[{key!r}]": [each.get(key) for each in episodes] for key in sorted(keys)
        }

    with trying(task.config) as simulator:
        used, started = around(task, simulator), time.perf_counter()
        for _ in itertools.islice(used.play_at_random(1000), _STEPS_OF_A_PAST):
            if time.perf_counter() - started > seconds:
                break
        lasting, after_a_past = used.lasting[0].read(), trace(used)
    with trying(task.config) as simulator:
        (new := around(task, simulator)).lasting[0].restore(lasting)
        afresh = trace(new)
    return next((name for name in after_a_past if after_a_past[name] != afresh.get(name)), None)


def find_seed_argument(task: Task, ignores_seed: bool) -> tuple[str | None, list[str]]:
    """Return the constructor's argument that each environment needs its own seed for, and notices.

    That is so if episodes vary, and yet do not depend on the seed that `reset` is given. Finding
    out takes several instances, so it is tried only if there is such an argument or if the probe
    found that the environment `ignores_seed`.
    """
    config, declared = task.config, simulators.parameters_of(task.config)
    names = [name for name in _SEED_ARGUMENTS if name in declared]
    if config.env_args.keys() & set(_SEED_ARGUMENTS) or not (names or ignores_seed):
        return None, []

    def episodes(arguments: dict[str, int], *seeds: int) -> list[list[bytes]]:
        with trying(replace(config, env_args=config.env_args | arguments)) as simulator:
            envs, played = around(task, simulator), []
            for seed in seeds:
                rng, pieces = np.random.default_rng(0), [envs.reset({0: seed})]
                while len(pieces) < _STEPS_SIDE_BY_SIDE and not envs.idle:
                    pieces += envs.step(envs.random_actions(rng, pieces[-1]))
                played.append(_content(pieces))
            return played

    fixed = dict.fromkeys(names[:1], 1)
    try:
        first = episodes(fixed, 1, 1, 1, 1)
        if all(each == first[0] for each in first) or episodes(fixed, 5, 6, 7, 8) != first:
            return None, []
    except (InputError, RunError):  # Its `seed` may be something else, such as a level's name.
        return None, []
    name = next(iter(names), "seed")  # One that takes any keywords may know this.
    with suppress(InputError, RunError):
        if episodes({name: 2}, 1, 1, 1, 1) != first:
            return name, [
                f"The environment ignores the seed of reset, so each one is built with a {name} "
                f"of its own. Set env_args.{name} to give them all the same."
            ]
    return None, [
        "The environment ignores the seed of reset, so all environments and all seeds play the "
        "same episodes. Draw from self.np_random after super().reset(seed=seed), or set "
        "env_seed_arg to the constructor's argument that takes a seed."
    ]


def trouble_side_by_side(task: Task) -> str | None:
    """Say why two instances cannot exist at once, as an actor's and the evaluator's must."""
    with trying(task.config) as first:
        try:
            with trying(task.config, index=1) as second:
                if simulators.is_vector(first) or not envs_interfere(around(task, first, second)):
                    return None
        except InputError as error:
            return f"A second instance failed beside the first. {error}"
    return (
        "An episode changes when another instance plays, as with a shared simulator or generator."
    )


def envs_interfere(envs: EnvBatch) -> bool:
    """Whether an episode changes when another is played beside it, as with global state."""

    def trace(seeds: dict[int, int]) -> list[bytes]:
        rng, own = np.random.default_rng(0), list[Rows]()
        envs.abandon()
        for lasting, state in zip(envs.lasting, initial, strict=True):
            lasting.restore(state)
        rows = envs.reset(seeds)
        while len(own) < _STEPS_SIDE_BY_SIDE and 0 not in envs.idle:
            (rows,) = envs.step(envs.random_actions(rng, rows))
            own.append(rows.select(rows.env_ids == 0, 0))
        return _content(own)

    initial = [lasting.read() for lasting in envs.lasting]
    return trace({0: 0}) != trace({0: 0, 1: 1})


def _content(pieces: Iterable[Rows]) -> list[bytes]:
    return [values.tobytes() for rows in pieces for values in rows.columns.values()]


def rendering(task: Task) -> str:
    try:
        with trying(task.config, render=True) as simulator:
            played = around(task, simulator).play_at_random(0)
            camera = Camera(simulator, task.config.obs, 64)
            if all(is_blank(camera.frame()) for _ in itertools.islice(played, _STEPS_SIDE_BY_SIDE)):
                return "only blank frames"
    except InputError as error:
        return f"no. {error}"
    return "yes"


def misfits(task: Task) -> list[str]:
    """Name the parts of a first observation that have a wider type than their space."""
    with trying(task.config) as simulator:
        observation = reset(simulator, 0, task.config.reset_options)[0]
    values = ((leaf, leaf.find(observation)) for leaf in task.spec.of_kind("continuous"))
    return [
        f"{leaf.name} is {value.dtype}; rlrun casts it to its space's {leaf.dtype}."
        for leaf, value in values
        if isinstance(value, np.ndarray) and not np.can_cast(value.dtype, leaf.dtype)
    ]


@preserved()
def breaches(task: Task) -> list[str]:
    """Return the findings of gymnasium's own checker, which is for single environments."""
    simulator, found = simulators.build(task.config), []
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            inner = getattr(simulator, "unwrapped", simulator)
            check_env(inner, skip_render_check=True, skip_close_check=True)
        except (Exception, SystemExit) as error:
            found.append(summarize(error).removeprefix("AssertionError: "))
        finally:
            simulators.close(simulator)
    found += [re.sub(r"\x1b\[\d+m|WARN: ", "", str(warning.message)) for warning in caught or []]
    harmless = _HARMLESS + "|reward returned" * (task.spec.reward_size > 1)
    return [text for text in dict.fromkeys(found) if not re.search(harmless, text)]
