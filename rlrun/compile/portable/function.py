"""A frozen function as the text of its constants, its workspace and its body."""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rlrun.compile.native import fusion, layout
from rlrun.compile.native.graph import Assignment, Buffer, FusedLoop, Product, Statement, Step, View
from rlrun.compile.native.source import write_loop
from rlrun.compile.portable.dialect import C99, literal
from rlrun.compile.portable.freezing import freeze, values_of
from rlrun.compile.portable.products import COLUMNS, LANES, within, write_product


class Source(NamedTuple):
    definitions: str  # Constants and small functions, which the body needs.
    members: str  # Of the struct that the body reaches through a pointer called `work`.
    body: str
    constant_bytes: int
    workspace_bytes: int


def write_function(function: Callable[[], object], ports: dict[str, Tensor], prefix: str) -> Source:
    """Write `function()`, which works on these tensors. In C they are pointers of these names."""
    return _Writer(function, ports, prefix).source()


class _Writer:
    def __init__(
        self, function: Callable[[], object], ports: dict[str, Tensor], prefix: str
    ) -> None:
        statements, buffers = freeze(function, [*ports.values()])
        self._prefix, self._ports = prefix, dict(zip(buffers, ports, strict=True))
        self._dialect = C99(prefix, self._address)
        self._constants: dict[tuple[torch.dtype, bytes], Buffer] = {}
        self._names: dict[Buffer, str] = {}
        self._steps = fusion.fuse([*map(self._with_own_constants, statements)])
        self._unstored = layout.in_registers(self._steps)
        for loop in (step for step in self._steps if isinstance(step, FusedLoop)):
            _drop_unread(loop, self._unstored)
        views = [view for step in self._steps for view in (*step.reads, *step.writes)]
        self._written = {view.buffer for step in self._steps for view in _results(step)}
        # C lets memory have only one type, so each type has an arena of its own.
        self._offsets, self._sizes = dict[Buffer, int](), dict[torch.dtype, int]()
        for dtype in dict.fromkeys([torch.float32, *(view.dtype for view in views)]):
            skipped = self._unstored | {view.buffer for view in views if view.dtype != dtype}
            offsets, size = layout.allocate([*self._steps], skipped)
            self._offsets |= offsets
            if offsets or dtype == torch.float32:
                self._sizes[dtype] = size

    def source(self) -> Source:
        blocks = ("{\n" + self._write(step) + "\n}" for step in self._steps if step.writes)
        unused = [f"(void){name};" for name in (*self._ports.values(), "work")]
        body, types = "\n".join([" ".join(unused), *blocks]), self._dialect.types
        arrays = [self._define(buffer, key[0]) for key, buffer in self._constants.items()]
        members = (
            f"{types[dtype]} {_member(dtype)}[{size // dtype.itemsize}];"
            for dtype, size in self._sizes.items()
        )
        return Source(
            "\n".join([*filter(None, arrays), *self._dialect.helpers.values()]),
            "\n".join(members),
            body,
            sum(buffer.nbytes for buffer in self._names),
            sum(self._sizes.values()),
        )

    def _is_constant(self, view: View) -> bool:
        return view.buffer.memory is not None and view.buffer not in self._ports

    def _constant(self, values: Tensor) -> Buffer:
        """Return a buffer of just these values. Equal ones share it."""
        content = values.contiguous().numpy().tobytes()
        memory = torch.frombuffer(bytearray(content), dtype=torch.uint8)
        return self._constants.setdefault((values.dtype, content), Buffer(len(content), memory))

    def _compact(self, view: View) -> View:
        """Give a constant a buffer that holds only what this view sees, in the same order."""
        if not self._is_constant(view):
            return view
        order = sorted(range(len(view.shape)), key=lambda dim: -view.strides[dim])
        distinct = tuple(n if step else 1 for n, step in zip(view.shape, view.strides, strict=True))
        dense = values_of(view._replace(shape=distinct)).permute(order).contiguous()
        strides = [dense.stride(order.index(d)) if n > 1 else 0 for d, n in enumerate(distinct)]
        return view._replace(buffer=self._constant(dense), offset=0, strides=tuple(strides))

    def _with_own_constants(self, statement: Statement) -> Statement:
        """Write single numbers into a formula, and compact its other constants."""
        if not isinstance(statement, Assignment):
            return statement
        operands, spelt = list[View](), []
        for view in statement.operands:
            if self._is_constant(view) and not any(view.strides):
                number = values_of(view._replace(shape=(), strides=())).to(statement.dtype).item()
                spelt.append(f"({literal(number, statement.dtype)})")
            else:
                spelt.append(f"{{{len(operands)}}}")
                operands.append(self._compact(view))
        return statement._replace(formula=statement.formula.format(*spelt), operands=(*operands,))

    def _address(self, view: View) -> tuple[str, bool]:
        """Spell where a view begins, and say whether it is only ever read."""
        buffer, offset = view.buffer, view.offset
        if buffer in self._ports:
            name = self._ports[buffer]
        elif buffer.memory is not None:
            name = self._names.setdefault(buffer, f"{self._prefix}_constant{len(self._names)}")
        else:
            name = f"work->{_member(view.dtype)}"
            offset += self._offsets[buffer] // view.dtype.itemsize
        return f"{name} + {offset}" if offset else name, buffer not in self._written

    def _define(self, buffer: Buffer, dtype: torch.dtype) -> str | None:
        assert buffer.memory is not None
        if buffer not in self._names:
            return None
        numbers = [literal(each, dtype) + "," for each in buffer.memory.view(dtype).tolist()]
        rows = ("  " + " ".join(numbers[at : at + 8]) for at in range(0, len(numbers), 8))
        heading = f"static const {self._dialect.types[dtype]} {self._names[buffer]}[{len(numbers)}]"
        return "\n".join([heading + " = {", *rows, "};"])

    def _write(self, step: Step) -> str:
        if isinstance(step, FusedLoop):
            return write_loop(step, self._unstored, self._dialect).body
        if isinstance(step, Product):
            return textwrap.indent("\n".join(self._product(step)), "  ")
        (values, places), (target,) = map(self._compact, step.args), _results(step)
        pointers = (self._dialect.pointer(*each) for each in enumerate((target, values, places)))
        # An index that is out of range must not make a robot's controller read foreign memory.
        place = f"p2[i] < 0 || p2[i] >= {values.numel} ? 0 : p2[i]"
        lines = [*pointers, f"for (long i = 0; i < {target.numel}; i++) p0[i] = p1[{place}];"]
        return textwrap.indent("\n".join(lines), "  ")

    def _product(self, product: Product) -> list[str]:
        """Sum the terms of a block of columns side by side, for one row after another."""
        target, left, right, split, _ = product
        left, (depth, columns), lines = self._compact(left), right.shape, list[str]()
        whole = columns // COLUMNS * COLUMNS
        for first, blocks, width in ((0, whole // COLUMNS, COLUMNS), (whole, 1, columns - whole)):
            if not blocks * width:
                continue
            (down, across), own = right.strides, right.narrowed(1, first, blocks * width)
            own = own._replace(shape=(blocks, depth, width), strides=(width * across, down, across))
            if self._is_constant(own):  # Each block's weights then lie in the order of their use.
                packed = functional.pad(values_of(own), (0, -width % LANES * (width > 2)))
                own = View(
                    self._constant(packed), own.dtype, 0, packed.shape, packed.contiguous().stride()
                )
            results = target.narrowed(split, first, blocks * width)
            pointers = [self._dialect.pointer(*each) for each in enumerate((results, left, own))]
            lines += within("", pointers + write_product(results, left, own, split))
        return lines


def _drop_unread(loop: FusedLoop, unstored: set[Buffer]) -> None:
    """Drop the values that lead nowhere, of which a C compiler would warn."""
    read, kept = set[View](), list[Assignment]()
    for each in reversed(loop.assignments):
        if each.target.buffer not in unstored or each.target in read:
            read.discard(each.target)
            read.update(each.operands)
            kept.append(each)
    loop.assignments = kept[::-1]


def _results(step: Step) -> list[View]:
    """Return what a step really writes. Of a call of `take`, that is none of its arguments."""
    return [*(step.writes if isinstance(step, FusedLoop | Product) else filter(None, step.results))]


def _member(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.") + "s"
