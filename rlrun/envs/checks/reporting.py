"""Checking that an environment's `info` has the columns that a run will store from it."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlrun.envs import simulators
from rlrun.envs.info import entries, info_name, is_reported
from rlrun.envs.opening import around
from rlrun.envs.task import Task
from rlrun.errors import InputError
from rlrun.seeds import Stream, derive

_STEPS_TRIED = 2000  # Some environments report a cost only when they charge one.


def check_columns(
    task: Task, simulator: Any, at_reset: Mapping[Any, Any], at_step: Mapping[Any, Any]
) -> None:
    for leaf in task.spec.of_kind("label"):
        if leaf.name not in at_reset:
            raise InputError(
                f"The column {leaf.name} is not in the info of a reset, which has "
                f'{_listed(at_reset)}. If only steps give it, declare it with of="step".'
            )
    batch = (simulator.num_envs,) if simulators.is_vector(simulator) else ()
    for leaf in task.spec.outcomes:
        if is_reported(leaf, at_step):
            try:
                leaf.read(at_step, {}, batch)
            except ValueError as error:
                raise InputError(f"In the environment's info, {error}.") from None
            continue
        envs = around(replace(task, spec=replace(task.spec, outcomes=(leaf,))), simulator)
        played = envs.play_at_random(derive(task.config.seed, Stream.PROBE))
        rows = itertools.islice(played, max(_STEPS_TRIED // envs.count, 200))
        if not any(each.columns[leaf.name].any() for each in rows):
            raise InputError(
                f'{task.config.env} never put "{info_name(leaf)}" in its info, which has '
                f"{_listed(at_step)}. Name the right key, or report it at every step."
            )


def _listed(info: Mapping[Any, Any]) -> str:
    return ", ".join(name for name, *_ in entries(info) if name[:1] != "_") or "no keys"
