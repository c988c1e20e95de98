"""From statements to steps: dropping those that lead nowhere, and joining assignments in loops."""

from collections import defaultdict
from typing import NamedTuple

from rlrun.compile.native.graph import (
    Assignment,
    Buffer,
    FusedLoop,
    Statement,
    Step,
    TorchCall,
    View,
)

_LONGEST_LOOP = 64  # Assignments. Time to compile grows faster than a loop does.


class _Use(NamedTuple):
    rank: float  # Its step's place in the order.
    view: View
    writes: bool
    is_elementwise: bool


def prune(statements: list[Statement]) -> list[Statement]:
    needed, kept = set[Buffer](), []
    for each in reversed(statements):
        lasts = (view.buffer.memory is not None or view.buffer in needed for view in each.writes)
        if isinstance(each, TorchCall) or any(lasts):  # torch's may draw on its generator.
            needed.update(view.buffer for view in each.reads)
            kept.append(each)
    return kept[::-1]


def fuse(statements: list[Statement]) -> list[Step]:
    """Fuse assignments into as few loops as their dependencies allow.

    An assignment joins the last step that it depends on, or the last of all, if it fits there.
    Arithmetic on scalars goes as early as it can, at ranks between the whole ones, so that it does
    not cut a loop in two.
    """
    steps: dict[float, Step] = {}
    uses, last = defaultdict[Buffer, list[_Use]](list), 0
    written = {view.buffer for each in statements for view in each.writes}
    for each in statements:
        own = [use for use in _uses(each) if use.view.buffer in written]
        before = [(a, b) for b in own for a in uses[b.view.buffer] if a.writes or b.writes]
        before = [(a, b) for a, b in before if a.view.overlaps(b.view)]
        after = max((a.rank for a, _ in before), default=0)
        if not isinstance(each, Assignment):
            rank: float = (last := last + 1)
            steps[rank] = each
        else:
            shape = each.target.shape
            # Within a loop, each element may depend only on the same one of earlier assignments.
            is_apart = any(a.rank == after and not _in_step(a, b) for a, b in before)
            choices = [after] * (not is_apart) + [last] * (last > after)
            if not shape:
                rank = int(after) + 0.5
            elif fitting := [place for place in choices if _has_room(steps.get(place), shape)]:
                rank = fitting[0]
            else:
                rank = last = last + 1
            loop = steps.setdefault(rank, FusedLoop(shape))
            assert isinstance(loop, FusedLoop)
            loop.assignments.append(each)
        for use in own:
            uses[use.view.buffer].append(use._replace(rank=rank))
    return [steps[rank] for rank in sorted(steps)]


def _uses(statement: Statement) -> list[_Use]:
    is_assignment = isinstance(statement, Assignment)
    is_plain = isinstance(statement, Assignment) and not statement.reduction
    reads = [_Use(0, view, False, is_assignment) for view in statement.reads]
    return reads + [_Use(0, view, True, is_plain) for view in statement.writes]


def _in_step(first: _Use, second: _Use) -> bool:
    return first.view == second.view and first.is_elementwise and second.is_elementwise


def _has_room(step: Step | None, shape: tuple[int, ...]) -> bool:
    return (
        isinstance(step, FusedLoop)
        and step.shape == shape
        and len(step.assignments) < _LONGEST_LOOP
    )
