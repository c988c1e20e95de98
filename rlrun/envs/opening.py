"""From a task to a batch of its environments, of whichever kind its simulator is."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from rlrun.core.heartbeat import Heartbeat
from rlrun.core.seeds import seed_globals
from rlrun.envs import simulators
from rlrun.envs.batch import EnvBatch
from rlrun.envs.singles import Singles
from rlrun.envs.task import Task
from rlrun.envs.vector import Vector


def open_batch(
    task: Task, seeds: Sequence[int], heartbeat: Heartbeat | None = None, render: bool = False
) -> EnvBatch:
    """A copy for each of `seeds`, which the global generators get before it is built."""
    members: list[Any] = []
    with ExitStack() as on_failure:
        for seed in seeds:
            seed_globals(seed)
            members.append(simulators.build(task.config, render, len(seeds)))
            on_failure.callback(simulators.close, members[-1])
            if simulators.is_vector(members[0]):
                break
        batch = around(task, *members, heartbeat=heartbeat)
        on_failure.pop_all()
    return batch


def around(task: Task, *members: Any, heartbeat: Heartbeat | None = None) -> EnvBatch:
    if simulators.is_vector(members[0]):
        return Vector(task, members[0], heartbeat)
    return Singles(task, list(members), heartbeat)
