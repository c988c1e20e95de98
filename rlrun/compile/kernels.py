"""The cheapest calls that repeat one of torch's operations into the tensors that it first gave.

On small arrays a call of numpy costs a fraction of one of torch, so the common operations go
through numpy's views of the same memory. Any other is torch's own.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

KernelCall = tuple[Callable[..., Any], tuple[Any, ...]]
# Multiplications in a matrix product above which numpy's library would start threads.
_SMALL_PRODUCT = 1 << 18
_NUMPY_TYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool)
_ELEMENTWISE = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "lt": np.less,
}


class Operation(NamedTuple):
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Tensor]

    @property
    def mutates(self) -> bool:
        return bool(self.op._schema.is_mutable)


class Kernels:
    """Turns recorded torch operations into quick calls, mostly of numpy.

    `is_settled` says of a tensor that only a change of weights changes it. With `by_row`, small
    matrix products are taken a row at a time. That is slower for many rows, but each gets the bits
    that it would get alone.
    """

    def __init__(self, is_settled: Callable[[Tensor], bool], by_row: bool) -> None:
        self._is_settled, self._by_row = is_settled, by_row
        self.preparations: list[KernelCall] = []  # To be made after each change of weights.

    def calls_for(self, operation: Operation, wanted: list[bool]) -> list[KernelCall]:
        """Return the calls that perform an operation. Only the `wanted` results need be written."""
        op, args, kwargs, results = operation
        tensors = [value for value in (*args, *results) if isinstance(value, Tensor)]
        is_plain = len(results) == 1 and not kwargs.keys() - {"dtype"}
        if is_plain and all(each.dtype in _NUMPY_TYPES for each in tensors):
            name, out = op.overloadpacket.__name__, results[0].numpy()
            calls = _moving(name, args, out)
            # The two libraries promote whole numbers differently.
            if not calls and all(each.is_floating_point() for each in tensors[:-1]):
                calls = self._arithmetic(
                    name.removesuffix("_"), args, results[0], operation.mutates
                )
            if calls:
                return calls
        if op is torch.ops.aten.native_layer_norm.default:
            op = torch.native_layer_norm  # The same, without boxing its arguments.
        # One that mutates returns its argument, which is in place already.
        kept = [] if operation.mutates and len(results) == 1 else np.flatnonzero(wanted).tolist()

        def repeat() -> None:
            new = op(*args, **kwargs)
            for place in kept:
                results[place].copy_(new if isinstance(new, Tensor) else new[place])

        return [(repeat, ())]

    def _arithmetic(self, name: str, args: Any, result: Tensor, in_place: bool) -> list[KernelCall]:
        out = result.numpy()
        whole = functools.partial(self._whole, args[0], out.shape)
        raised, lowered = (functools.partial(each, out=out) for each in (np.maximum, np.minimum))
        match name, args:
            case _, [Tensor(), *_] if name in _ELEMENTWISE and len(args) == _ELEMENTWISE[name].nin:
                return [(_ELEMENTWISE[name], (*map(whole, args), out))]
            case "relu", [values]:
                return [(raised, (whole(values), whole(0)))]
            case "clamp" | "clamp_min", [values, low] if low is not None:
                return [(raised, (whole(values), whole(low)))]
            case "clamp", [values, low, high] if low is not None and high is not None:
                return [(raised, (whole(values), whole(low))), (lowered, (out, whole(high)))]
            case "addcmul", [start, left, right] if not in_place:
                product = (np.multiply, (whole(left), whole(right), out))
                return [product, (np.add, (out, whole(start), out))]
            case "addmm", [bias, left, right] if not in_place:
                if right.numel() * (1 if self._by_row else len(left)) > _SMALL_PRODUCT:
                    return [(functools.partial(torch.addmm, out=result), args)]
                rows, matrix = left.numpy(), self._whole(right, right.shape, right)
                stacked = (np.matmul, (rows[:, None], matrix, out[:, None]))
                return [
                    stacked if self._by_row else (rows.dot, (matrix, out)),
                    (np.add, (out, whole(bias), out)),
                ]
            case "argmax", [values, int(axis), *_] if values.ndim > 1:
                return [(values.numpy().argmax, (axis, out.reshape(np.delete(values.shape, axis))))]
            case "sum" | "mean", [values, [axis], *_] if values.ndim:
                if (terms := values.shape[axis]) == 1:
                    return [(out.__setitem__, (..., values.numpy().reshape(out.shape, copy=False)))]
                total = (np.add.reduce, (values.numpy(), axis, None, out, out.ndim == values.ndim))
                return [total] + [(np.divide, (out, whole(terms), out))] * (name == "mean")
        return []

    def _whole(self, first: Tensor, shape: tuple[int, ...], operand: Any) -> np.ndarray:
        """Broadcast an operand to `shape` ahead of time, as numpy is quickest on equal shapes."""
        if not isinstance(operand, Tensor):
            is_small = math.prod(shape) <= _SMALL_PRODUCT  # Or else reading it costs more.
            return np.full(shape if is_small else (), operand, first.numpy().dtype)
        array = operand.numpy()
        if not self._is_settled(operand) or (array.shape == shape and array.flags.c_contiguous):
            return array
        spread = torch.empty(shape, dtype=operand.dtype).numpy()
        self.preparations.append((spread.__setitem__, (..., array)))
        return spread


def _moving(name: str, args: Any, out: np.ndarray) -> list[KernelCall]:
    """Return the calls for an operation that only copies, chooses or compares, in any dtype."""
    given = [each.numpy() if isinstance(each, Tensor) else each for each in args]
    match name, given:
        case "_to_copy" | "clone" | "scalar_tensor", [values]:
            return [(out.__setitem__, (..., values))]
        case "eq", [left, right]:
            return [(np.equal, (left, right, out))]
        case "where", [condition, chosen, other]:
            return [
                (out.__setitem__, (..., other)),
                (np.copyto, (out, chosen, "unsafe", condition)),
            ]
        case "cat", [tensors, *axis]:
            parts = [tensor.numpy() for tensor in tensors]
            if all(part.dtype == out.dtype and part.ndim == out.ndim for part in parts):
                return [(np.concatenate, (parts, axis[0] if axis else 0, out))]
    return []
