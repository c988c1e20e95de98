"""From a task to a batch of its environments, of whichever kind its simulator is."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Literal

from rlrun.config.schema import Config
from rlrun.envs import simulators
from rlrun.envs.batch import EnvBatch
from rlrun.envs.singles import Singles
from rlrun.envs.task import Task
from rlrun.envs.vector import Vector
from rlrun.seeds import seed_globals
from rlrun.system.heartbeat import Heartbeat


def index_of(
    config: Config, role: Literal["evaluator", "recorder", "hindsight"], variant: int = 0
) -> int:
    """Return a worker's first number for `env_index_arg`. The actors' environments come first.

    The evaluators of `eval.variants` count from 1, and come last.
    """
    if config.env_exclusive:
        return 0
    evaluator = config.actors.count * config.actors.envs
    recorder = evaluator + (each := min(config.eval.envs, config.eval.episodes))
    if variant:
        return recorder + 2 + each * (variant - 1)
    return {"evaluator": evaluator, "recorder": recorder, "hindsight": recorder + 1}[role]


def open_batch(
    task: Task,
    seeds: Sequence[int],
    heartbeat: Heartbeat | None = None,
    render: bool = False,
    first_index: int = 0,
    stop_after: Callable[[], bool] = lambda: False,
) -> EnvBatch:
    """Build an environment for each of `seeds`, which the global generators get beforehand."""
    members: list[Any] = []
    with ExitStack() as on_failure:
        for index, seed in enumerate(seeds, first_index):
            seed_globals(seed)
            with (heartbeat or Heartbeat.unwatched()).starting():
                members.append(simulators.build(task.config, render, len(seeds), index, seed))
            on_failure.callback(simulators.close, members[-1])
            if simulators.is_vector(members[0]) or stop_after():
                break
        with (heartbeat or Heartbeat.unwatched()).starting():
            batch = around(task, *members, heartbeat=heartbeat)
        on_failure.pop_all()
    return batch


def around(task: Task, *members: Any, heartbeat: Heartbeat | None = None) -> EnvBatch:
    if simulators.is_vector(members[0]):
        return Vector(task, members[0], heartbeat)
    return Singles(task, list(members), heartbeat)
