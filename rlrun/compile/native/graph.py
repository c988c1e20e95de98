"""What a traced function is: statements that read and write strided views of buffers."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


@dataclass(eq=False)
class Buffer:
    """A block of memory.

    With `memory` it outlives a call, as a parameter does; otherwise it is a temporary.
    """

    nbytes: int
    memory: Tensor | None = None  # Its bytes.
    shape: tuple[int, ...] = ()  # Of a temporary that was made contiguous.


class View(NamedTuple):
    buffer: Buffer
    dtype: torch.dtype
    offset: int  # In elements, as strides are.
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> tuple[int, int]:
        """Its first byte, and the one after its last."""
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return self.offset * self.dtype.itemsize, (self.offset + last + 1) * self.dtype.itemsize

    def overlaps(self, other: "View") -> bool:
        (start, end), (other_start, other_end) = self.span, other.span
        return self.buffer is other.buffer and start < other_end and other_start < end

    def spread(self, shape: tuple[int, ...]) -> "View":
        """Broadcast the view to `shape`, and then drop its dimensions of size 1."""
        own = [step * (size > 1) for size, step in zip(self.shape, self.strides, strict=True)]
        strides = [0] * (len(shape) - len(own)) + own
        kept = [dim for dim, size in enumerate(shape) if size != 1]
        return self._replace(
            shape=tuple(shape[dim] for dim in kept), strides=tuple(strides[dim] for dim in kept)
        )

    def permuted(self, *order: int) -> "View":
        shape, strides = (tuple(each[dim] for dim in order) for each in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def narrowed(self, dim: int, start: int, size: int) -> "View":
        shape = (*self.shape[:dim], size, *self.shape[dim + 1 :])
        return self._replace(offset=self.offset + start * self.strides[dim], shape=shape)


class Assignment(NamedTuple):
    """`target = formula(operands)` for each element. All its views have one shape.

    With a `reduction`, the target is dense but for strides of 0, along which values are combined.
    """

    target: View
    formula: str  # C++, with {0}, {1}... for the operands.
    operands: tuple[View, ...]
    dtype: torch.dtype  # Which the operands are converted to.
    reduction: str | None = None  # sum, max or min

    @property
    def reads(self) -> tuple[View, ...]:
        return self.operands

    @property
    def writes(self) -> tuple[View, ...]:
        return (self.target,)


@dataclass(eq=False)
class FusedLoop:
    """Assignments that are made together, an element at a time."""

    shape: tuple[int, ...]
    assignments: list[Assignment] = field(default_factory=list)

    @property
    def reads(self) -> tuple[View, ...]:
        return tuple(view for each in self.assignments for view in each.operands)

    @property
    def writes(self) -> tuple[View, ...]:
        return tuple(each.target for each in self.assignments)


class Product(NamedTuple):
    """`target = left @ right`, in float32. `right` is a plain matrix.

    Several dimensions may make up the others' rows, and the rest their columns, as a convolution's
    windows do. If it `adds` to the target, rows may overlap, unless they differ in the first.
    """

    target: View
    left: View
    right: View
    row_dims: int = 1
    adds: bool = False

    @property
    def reads(self) -> tuple[View, ...]:
        return self.left, self.right, *[self.target] * self.adds

    @property
    def writes(self) -> tuple[View, ...]:
        return (self.target,)


class TorchCall(NamedTuple):
    """An operation that is left to torch, with views for its tensors."""

    op: Any
    args: Any
    kwargs: Any
    results: tuple[View | None, ...]  # None for one that is an argument.
    with_grad: bool  # An LSTM gives what its gradient needs only then.

    @property
    def reads(self) -> tuple[View, ...]:
        return tuple(filter(is_view, tree_leaves((self.args, self.kwargs), is_view)))

    @property
    def writes(self) -> tuple[View, ...]:
        """The views that it may change.

        Arguments count too, since batch norm changes some undeclared.
        """
        return (*filter(None, self.results), *self.reads)


class Split(NamedTuple):
    """Lists of steps that are independent of each other, so that threads can share them."""

    parts: list[tuple[FusedLoop | Product, ...]]

    @property
    def reads(self) -> tuple[View, ...]:
        return tuple(view for part in self.parts for step in part for view in step.reads)

    @property
    def writes(self) -> tuple[View, ...]:
        return tuple(view for part in self.parts for step in part for view in step.writes)


Statement = Assignment | Product | TorchCall
Step = FusedLoop | Product | TorchCall


def is_view(value: object) -> bool:
    return isinstance(value, View)
