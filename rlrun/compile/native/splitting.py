"""Splitting large steps into parts, which threads can share and which fit in the cache.

Consecutive steps are split alike where they can be, so that a part takes its rows through several
layers without waiting for the others. How a function is split depends on its shapes alone, and so
its bits depend neither on the number of threads nor on which of them takes a part.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rlrun.compile.native.graph import (
    Assignment,
    Buffer,
    FusedLoop,
    Product,
    Split,
    Step,
    TorchCall,
    View,
)

_MOST_PARTS = 16
_CYCLES_WORTH_SPLITTING = 40_000
_LINE = 16  # Floats in a cache line, which two threads should not both write.
# Each part of a product's rows copies the right matrix again, and each part of its depth gives a
# whole result to be added. Parts of its columns need only fill the widest tile.
_LEAST_ROWS, _LEAST_COLUMNS = 128, 64

# Which part owns an element: (bytes from one index to the next, number of indices). None if the
# parts' elements are shared or mingled.
_Ownership = tuple[int, int] | None


class _Cut(NamedTuple):
    """A way to split a step, along something of this `size`, and the most parts that it suits."""

    step: FusedLoop | Product
    size: int
    most: int
    dims: dict[View, int]  # Of each view that is narrowed.
    summed: dict[View, str]  # Targets to which every part contributes, with their reductions.


def split(steps: list[Step], unstored: set[Buffer]) -> list[Step | Split]:
    result: list[Step | Split] = []
    chain = _Chain(1, unstored)
    for step in steps:
        cuts = [*_cuts_of(step)]
        is_large = _cycles(step) >= _CYCLES_WORTH_SPLITTING
        if is_large and isinstance(step, Product):  # Its other ways cost more than a wait does.
            cuts = cuts[:1]
        if any(map(chain.join, cuts)):
            continue
        fresh = _Chain(max(cuts[0].most, 1 + is_large) if cuts else 1, unstored)
        if _cycles(step) >= _CYCLES_WORTH_SPLITTING / 16 and any(map(fresh.join, cuts[:1])):
            result += chain.steps()
            chain = fresh
        elif isinstance(step, TorchCall) or is_large:
            result += [*chain.steps(), step]
            chain = _Chain(1, unstored)
        else:
            chain.follow_with(step)
    return result + chain.steps()


class _Chain:
    """Steps that are each split into `count` parts, followed by small steps that are not."""

    def __init__(self, count: int, unstored: set[Buffer]) -> None:
        self.count, self._unstored = count, unstored
        self._cuts, self._followers = list[_Cut](), list[Step]()
        self._owners = defaultdict[Buffer, set[_Ownership]](set)
        self._written, self._read_later, self._written_later = (set[Buffer]() for _ in range(3))

    def follow_with(self, step: Step) -> None:
        self._followers.append(step)
        self._read_later.update(view.buffer for view in step.reads)
        self._written_later.update(view.buffer for view in step.writes)

    def join(self, cut: _Cut) -> bool:
        """Add a step, if each of its parts needs only the same part of the steps before."""
        views = [v for v in (*cut.step.reads, *cut.step.writes) if v.buffer not in self._unstored]
        writes = {view.buffer for view in cut.step.writes}
        if not 1 < self.count <= cut.size or writes & self._read_later:
            return False
        is_large = _cycles(cut.step) >= _CYCLES_WORTH_SPLITTING
        if is_large and isinstance(cut.step, Product) and not 1 <= self.count / cut.most <= 2:
            return False
        if any(view.buffer in self._written_later for view in views):
            return False
        owners = defaultdict[Buffer, set[_Ownership]](set)
        for view in (view for view in views if view not in cut.summed):
            owners[view.buffer].add(_ownership(view, cut))
        for buffer, own in owners.items():
            own |= self._owners[buffer]
            if (buffer in writes or buffer in self._written) and (None in own or len(own) > 1):
                return False
        self._owners.update(owners)
        self._written |= writes
        self._written_later.update(view.buffer for view in cut.summed)
        self._cuts.append(cut)
        return True

    def steps(self) -> list[Step | Split]:
        if sum(_cycles(cut.step) for cut in self._cuts) < _CYCLES_WORTH_SPLITTING:
            return [*(cut.step for cut in self._cuts), *self._followers]
        parts, totals = zip(*(_apply(cut, self.count) for cut in self._cuts), strict=True)
        return [Split([*zip(*parts, strict=True)]), *itertools.chain(*totals), *self._followers]


def _cycles(step: Step) -> float:
    """Estimate a step's time. It is the same for every processor, as the bits depend on it."""
    if isinstance(step, Product):
        return step.target.numel * (step.right.shape[0] + 4) / 16
    return math.prod(step.shape) * len(step.assignments) / 4 if isinstance(step, FusedLoop) else 0


def _cuts_of(step: Step) -> Iterator[_Cut]:
    """Yield the ways to split a step, the best first."""
    if isinstance(step, Product):
        yield from _product_cuts(step)
    elif isinstance(step, FusedLoop):
        yield from _loop_cuts(step)


def _product_cuts(product: Product) -> Iterator[_Cut]:
    (target, left, right, row_dims, adds), (depth, columns) = product, product.right.shape
    if len({target, left, right}) < 3:  # A view could not be narrowed in two ways.
        return
    rows = target.numel // columns
    cuts = [_Cut(product, left.shape[0], rows // _LEAST_ROWS, {target: 0, left: 0}, {})]
    if len(target.shape) == 2:
        cuts.append(_Cut(product, columns, columns // _LEAST_COLUMNS, {target: 1, right: 1}, {}))
    if _is_dense(target) and not adds:
        dims, size = {left: row_dims, right: 0}, left.shape[row_dims]
        cuts.append(_Cut(product, size, depth // _LEAST_ROWS, dims, {target: "sum"}))
    for cut in sorted(cuts, key=lambda cut: -min(cut.most, cut.size)):
        yield cut._replace(most=_count(min(cut.most, cut.size)))


def _loop_cuts(loop: FusedLoop) -> Iterator[_Cut]:
    views = {*loop.reads, *loop.writes}
    reductions = {each.target: each.reduction for each in loop.assignments if each.reduction}
    for dim in sorted(range(len(loop.shape)), key=lambda dim: loop.shape[dim] < 2 * _LINE):
        size, summed = loop.shape[dim], {v: k for v, k in reductions.items() if not v.strides[dim]}
        # A reduction's target must be dense in each part too.
        if all(v.strides[dim] == max(v.strides) for v in reductions.keys() - summed.keys()):
            most = min(
                size, max(size // _LEAST_ROWS, int(_cycles(loop)) // _CYCLES_WORTH_SPLITTING)
            )
            yield _Cut(loop, size, _count(most), dict.fromkeys(views - summed.keys(), dim), summed)


def _count(most: int) -> int:
    """Round down to a power of two, so that the parts of different steps tend to match."""
    return 1 << min(max(most, 1), _MOST_PARTS).bit_length() - 1


def _is_dense(view: View) -> bool:
    return view.span[1] - view.span[0] == view.numel * view.dtype.itemsize


def _ownership(view: View, cut: _Cut) -> _Ownership:
    if (dim := cut.dims.get(view)) is None or not view.strides[dim]:
        return None
    unit = view.shape[dim] // cut.size  # A convolution's gradient has many rows for each image.
    stride, sizes = unit * view.strides[dim], (*view.shape[:dim], unit, *view.shape[dim + 1 :])
    period = stride * cut.size
    reach = sum(
        (n - 1) * step for n, step in zip(sizes, view.strides, strict=True) if step % period
    )
    is_apart = view.offset % period + reach < stride
    return (stride * view.dtype.itemsize, cut.size) if is_apart else None


def _apply(cut: _Cut, count: int) -> tuple[list[FusedLoop | Product], list[FusedLoop]]:
    """Return a step's parts, and the loops that combine what they have each summed."""
    grain = _LINE if cut.size >= 2 * _LINE * count else 1
    bounds = [cut.size * part // count // grain * grain for part in range(count)] + [cut.size]
    shares = {view: _shares_of(view, count) for view in cut.summed}

    def part_of(part: int) -> FusedLoop | Product:
        start, size, step = bounds[part], bounds[part + 1] - bounds[part], cut.step

        def narrow(view: View) -> View:
            if own := shares.get(view):
                return view._replace(buffer=own.buffer, offset=part * own.strides[0])
            if (dim := cut.dims.get(view)) is None:
                return view
            unit = view.shape[dim] // cut.size
            return view.narrowed(dim, unit * start, unit * size)

        if isinstance(step, Product):
            return Product(narrow(step.target), narrow(step.left), narrow(step.right), *step[3:])
        shape = narrow(next(iter(cut.dims))).shape
        assignments = [
            each._replace(
                target=narrow(each.target)._replace(shape=shape),
                operands=tuple(map(narrow, each.operands)),
            )
            for each in step.assignments
        ]
        return FusedLoop(shape, assignments)

    totals = []
    for view, own in shares.items():
        total = view._replace(shape=own.shape, strides=(0, 1))
        combine = Assignment(total, "{0}", (own,), view.dtype, cut.summed[view])
        totals.append(FusedLoop(own.shape, [combine]))
    return [*map(part_of, range(count))], totals


def _shares_of(target: View, count: int) -> View:
    """Make room for a copy of this dense target in each part."""
    size = (target.span[1] - target.span[0]) // target.dtype.itemsize
    stride = -(-size // _LINE) * _LINE
    buffer = Buffer(count * stride * target.dtype.itemsize)
    return View(buffer, target.dtype, 0, (count, size), (stride, 1))
