"""A loop as the body of a C++ function of `char* const* p`, the addresses of its views.

No address and none of Python's numbers is in the text, so like loops share one function.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import torch

from rlrun.compile.native.graph import Assignment, Buffer, FusedLoop, View

TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int64: "long",
    torch.int32: "int",
    torch.uint8: "unsigned char",
    torch.bool: "unsigned char",
}
_SHORT = 8  # A loop over fewer elements is not worth vectorizing.


class Kernel(NamedTuple):
    body: str
    views: list[View]


class _Dimension(NamedTuple):
    size: int
    strides: dict[View, int]


class Dialect:
    """The parts of a loop's text that depend on its language. These are C++'s."""

    types = TYPES

    def register(self, dtype: torch.dtype) -> str:
        """Return the type of a local value. A flag is as wide as a float, which suits vectors."""
        return "int" if dtype == torch.bool else self.types[dtype]

    def pointer(self, place: int, view: View) -> str:
        return f"auto p{place} = ({self.types[view.dtype]}*)p[{place}];"

    def formula(self, text: str, dtype: torch.dtype) -> str:
        """Spell a formula that calls the functions of arithmetic.h on values of this type."""
        return text

    def start(self, reduction: str, dtype: torch.dtype) -> str:
        return f"{reduction}_start<{self.register(dtype)}>"

    def before_innermost(self, clauses: str) -> list[str]:
        return [f"#pragma omp simd{clauses}"]


_CPP = Dialect()


def write_loop(loop: FusedLoop, unstored: set[Buffer], dialect: Dialect = _CPP) -> Kernel:
    views = [v for v in dict.fromkeys((*loop.reads, *loop.writes)) if v.buffer not in unstored]
    dims = _nest(loop.shape, views)
    inner = len(dims) - 1
    # Lines that stand before and after the loop of each depth. The innermost has the arithmetic.
    opening, closing = defaultdict[int, list[str]](list), defaultdict[int, list[str]](list)

    def element(view: View) -> str:
        terms = (f"i{d} * {dim.strides[view]}" for d, dim in enumerate(dims) if dim.strides[view])
        return f"p{views.index(view)}[{' + '.join(terms) or 0}]"

    def depth_of(view: View) -> int:
        """Return the depth of the first loop in which the view's element is known."""
        return max((d + 1 for d, dim in enumerate(dims) if dim.strides[view]), default=0)

    for place, view in enumerate(views):
        opening[0].append(dialect.pointer(place, view))
    names, clauses, body = dict[View, str](), "", opening[len(dims)]
    for number, each in enumerate(loop.assignments):
        for view in each.operands:
            if view not in names:
                names[view] = f"x{views.index(view)}"
                load = f"const {dialect.register(view.dtype)} {names[view]} = {element(view)};"
                opening[depth_of(view)].append(load)
        target, kind, value = each.target, dialect.register(each.target.dtype), f"v{number}"
        body.append(f"const {kind} {value} = {_expression(each, names, dialect)};")
        if not each.reduction:
            names[target] = value
            continue
        combine = dialect.formula(f"{each.reduction}_of", target.dtype)
        start = dialect.start(each.reduction, target.dtype)
        count = math.prod(dim.size for dim in dims if dim.strides[target])
        opening[0].append(
            f"for (long i = 0; i < {count}; i++) p{views.index(target)}[i] = {start};"
        )
        if dims[inner].strides[target]:
            body.append(f"{element(target)} = {combine}({element(target)}, {value});")
            continue
        total, lost, others = f"total{number}", f"nan{number}", f"others{number}"
        opening[inner].append(f"{kind} {total} = {start};")
        if each.reduction == "sum":
            clauses += f" reduction(+: {total})"
            body.append(f"{total} += {value};")
        else:
            clauses += f" reduction({each.reduction}: {total})"
            sign = ">" if each.reduction == "max" else "<"
            body.append(f"{total} = {value} {sign} {total} ? {value} : {total};")
            if target.dtype.is_floating_point:
                # A vector's max and min would lose a NaN, and clang's start from a finite number.
                clauses += f" reduction(+: {lost}, {others})"
                opening[inner].append(f"{kind} {lost} = 0, {others} = 0;")
                body.append(f"{others} += {value} != {start} ? 1 : 0;")
                body.append(f"{lost} += {value} != {value} ? {value} : 0;")
                total = f"({others} ? {total} + {lost} : {start})"
        closing[inner].append(f"{element(target)} = {combine}({element(target)}, {total});")
    for view in dict.fromkeys(each.target for each in loop.assignments if not each.reduction):
        if view.buffer not in unstored:
            body.append(f"{element(view)} = {names[view]};")

    lines = opening[len(dims)]
    for depth in reversed(range(len(dims))):
        header = dialect.before_innermost(clauses) if depth == inner else []
        header.append(f"for (long i{depth} = 0; i{depth} < {dims[depth].size}; i{depth}++) {{")
        lines = [*opening[depth], *header, *("  " + line for line in lines), "}", *closing[depth]]
    return Kernel("\n".join("  " + line for line in lines), views)


def _expression(assignment: Assignment, names: dict[View, str], dialect: Dialect) -> str:
    def converted(text: str, source: torch.dtype, wanted: torch.dtype) -> str:
        if source == wanted:
            return text
        return (
            f"(int)(({text}) != 0)"
            if wanted == torch.bool
            else f"({dialect.types[wanted]})({text})"
        )

    dtype, target = assignment.dtype, assignment.target.dtype
    operands = (converted(names[view], view.dtype, dtype) for view in assignment.operands)
    text = dialect.formula(assignment.formula, dtype).format(*operands)
    return f"({text}) != 0" if target == torch.bool else text


def _nest(shape: tuple[int, ...], views: list[View]) -> list[_Dimension]:
    """Return the loops from the outermost in, in memory order, and merged where contiguous."""
    dims = [_Dimension(n, {view: view.strides[d] for view in views}) for d, n in enumerate(shape)]
    merged: list[_Dimension] = []
    for dim in sorted(
        dims,
        key=lambda dim: (-sum(s > 1 for s in dim.strides.values()), -sum(dim.strides.values())),
    ):
        if merged and all(merged[-1].strides[v] == dim.size * dim.strides[v] for v in views):
            dim = dim._replace(size=merged.pop().size * dim.size)
        merged.append(dim)
    if merged and merged[-1].size < _SHORT:
        long = [place for place, dim in enumerate(merged) if dim.size >= _SHORT]
        merged += [merged.pop(place) for place in long[-1:]]
    return merged
