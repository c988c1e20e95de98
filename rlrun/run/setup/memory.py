"""The shared memory that a run's rows take: sized, checked against what is free, and allocated."""

import math

from rich import filesize

from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config, OnPolicyConfig
from rlrun.data.agents import stored_fields, stored_images
from rlrun.errors import InputError
from rlrun.replay.frames import pack
from rlrun.replay.rings import BOOKKEEPING, Rings
from rlrun.run.setup.plan import Plan
from rlrun.system import machine


def row_bytes(plan: Plan) -> int:
    fields = stored_fields(plan.task.spec) | BOOKKEEPING
    sizes = {name: field.nbytes for name, field in fields.items()}
    # Several agents' images have other names in `plan.row`, and so count as uncompressed.
    sizes |= {name: len(pack(plan.row[name][:1])[0]) for name in _packed(plan) if name in plan.row}
    return sum(sizes.values())


def actors_rings(plan: Plan) -> Rings:
    config, spec, schedule = plan.config, plan.task.spec, Schedule.of(plan.config)
    # Up to two rows a step are committed at once; the pages of images only as they are written.
    written = (1 if spec.of_kind("image") else 2) * config.steps / schedule.envs
    key = "actors.steps" if isinstance(config.algo, OnPolicyConfig) else "replay.capacity"
    rings = schedule.envs * (len(spec.agents) or 1)
    _check(plan, rings * _ring_size(config, written), "The replay", f"Lower {key}")
    size = _ring_size(config, 2 * schedule.rounds * (config.actors.steps + 1))
    return Rings(stored_fields(spec), rings, size, _packed(plan))


def dataset_ring(plan: Plan, rows: int) -> Rings:
    _check(plan, rows, "The loaded experience", "Load less")
    return Rings(plan.task.spec.fields, 1, rows + 1, _packed(plan))


def _ring_size(config: Config, written: float) -> int:
    """Return the rows that each ring needs, which is never more than this run can write."""
    schedule, is_filled = Schedule.of(config), config.replay.load and not config.keeps_loaded_rows
    most = 0 if config.offline else math.inf if is_filled else written
    return int(min(schedule.kept_rows, most)) + schedule.slack_rows


def _packed(plan: Plan) -> list[str]:
    return stored_images(plan.task.spec) if plan.config.replay.compress else []


def _check(plan: Plan, rows: int, subject: str, remedy: str) -> None:
    needed, free = rows * row_bytes(plan), machine.free_memory()
    if needed > free:
        if plan.task.spec.of_kind("image") and not plan.config.replay.compress:
            remedy += ", or set replay.compress=true"
        raise InputError(
            f"{subject} needs {filesize.decimal(needed)} ({needed} bytes) of memory, "
            f"and {filesize.decimal(free)} ({free} bytes) is free. {remedy}."
        )
