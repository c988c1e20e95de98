"""Where temporaries lie: in registers, transposed, and in one arena whose space is reused."""

import math
from collections import defaultdict

from rlrun.compile.native.graph import (
    Assignment,
    Buffer,
    FusedLoop,
    Product,
    Split,
    Statement,
    Step,
    View,
)

ALIGNMENT = 64
_NARROW = 16  # Rows of fewer values than this do not fill a vector register.


def transpose_narrow(statements: list[Statement]) -> list[Statement]:
    """Store a temporary of many short rows column by column, so that its loops are long."""
    views = defaultdict[Buffer, list[View]](list)
    fixed = set[Buffer]()  # torch's operations may insist on the strides that they had.
    for each in statements:
        for view in (*each.reads, *each.writes):
            views[view.buffer].append(view)
            if not isinstance(each, Assignment | Product):
                fixed.add(view.buffer)
    moved: dict[View, View] = {}
    for buffer in (buffer for buffer in views if len(buffer.shape) > 1 and buffer not in fixed):
        rows, width = buffer.shape[0], math.prod(buffer.shape[1:])
        if 1 < width < _NARROW <= rows:
            found = {view: _transposed(view, rows, width) for view in views[buffer]}
            if all(found.values()):
                moved |= {view: new for view, new in found.items() if new}

    def move(*views: View) -> tuple[View, ...]:
        return tuple(moved.get(view, view) for view in views)

    def rewritten(each: Statement) -> Statement:
        if isinstance(each, Assignment):
            return each._replace(target=move(each.target)[0], operands=move(*each.operands))
        if isinstance(each, Product):
            target, left, right = move(each.target, each.left, each.right)
            return each._replace(target=target, left=left, right=right)
        return each

    return [*map(rewritten, statements)]


def _transposed(view: View, rows: int, width: int) -> View | None:
    """Return the view as it lies in the transposed matrix, or None if a dimension spans rows."""
    row, column = divmod(view.offset, width)
    dims = list(zip(view.shape, view.strides, strict=True))
    reach = column + sum((size - 1) * step for size, step in dims if step % width)
    if reach >= width or view.buffer.nbytes != rows * width * view.dtype.itemsize:
        return None
    strides = tuple(step * rows if step % width else step // width for _, step in dims)
    return view._replace(offset=column * rows + row, strides=strides)


def in_registers(steps: list[Step]) -> set[Buffer]:
    """Return the temporaries that need no memory, since one loop computes and uses each element."""
    owners, stored = dict[Buffer, Step](), set[Buffer]()
    for step in steps:
        for view in (*step.reads, *step.writes):
            is_shared = owners.setdefault(view.buffer, step) is not step
            if is_shared or view.buffer.memory is not None or not isinstance(step, FusedLoop):
                stored.add(view.buffer)
        computed = set[View]()
        for each in step.assignments if isinstance(step, FusedLoop) else ():
            stored.update(view.buffer for view in each.operands if view not in computed)
            stored.update([each.target.buffer] if each.reduction else [])
            computed.add(each.target)
    return owners.keys() - stored


def allocate(steps: list[Step | Split], unstored: set[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Return each temporary's offset and the arena's size.

    Low gaps go first, being in the cache.
    """
    used = [
        [v.buffer for v in (*step.reads, *step.writes) if v.buffer.memory is None] for step in steps
    ]
    last_use = {buffer: place for place, buffers in enumerate(used) for buffer in buffers}
    offsets, live, size = dict[Buffer, int](), dict[Buffer, tuple[int, int]](), ALIGNMENT
    for place, buffers in enumerate(used):
        for buffer in buffers:
            if buffer not in offsets and buffer not in unstored:
                start, length = 0, -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT
                for taken, end in sorted(live.values()):
                    if taken - start >= length:
                        break
                    start = end
                offsets[buffer], live[buffer] = start, (start, start + length)
                size = max(size, start + length)
        for buffer in buffers:
            if last_use[buffer] == place:
                live.pop(buffer, None)
    return offsets, size
