"""The cheapest calls that repeat one of torch's operations into the tensors that it first gave.

On small arrays a call of numpy costs a fraction of one of torch, so the common operations go
through numpy's views of the same memory. Any other is torch's own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Call = tuple[Callable[..., Any], tuple[Any, ...]]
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


def calls_for(operation: Operation, wanted: list[bool], by_row: bool) -> list[Call]:
    """Only the `wanted` results need be written. For `by_row`, see `Program`."""
    op, args, kwargs, results = operation
    tensors = [value for value in (*args, *results) if isinstance(value, Tensor)]
    is_plain = len(results) == 1 and not kwargs.keys() - {"dtype"}
    suits_numpy = is_plain and all(each.dtype in _NUMPY_TYPES for each in tensors)
    if suits_numpy and (calls := _in_numpy(op.overloadpacket.__name__, args, results[0], by_row)):
        return calls
    # One that mutates returns its argument, which is in place already.
    kept = [] if operation.mutates and len(results) == 1 else np.flatnonzero(wanted).tolist()

    if op is torch.ops.aten.native_layer_norm.default:
        op = torch.native_layer_norm  # The same, without boxing its arguments.

    def repeat() -> None:
        new = op(*args, **kwargs)
        for place in kept:
            results[place].copy_(new if isinstance(new, Tensor) else new[place])

    return [(repeat, ())]


def _in_numpy(name: str, args: tuple[Any, ...], result: Tensor, by_row: bool) -> list[Call] | None:
    out, given = result.numpy(), [a.numpy() if isinstance(a, Tensor) else a for a in args]
    if name in ("_to_copy", "clone", "scalar_tensor"):
        return [(out.__setitem__, (..., given[0]))]
    if name == "eq":
        return [(np.equal, (*given, out))]
    if name == "where" and len(given) == 3:
        return [
            (out.__setitem__, (..., given[2])),
            (np.copyto, (out, given[1], "unsafe", given[0])),
        ]
    if name == "cat":
        parts, axis = [part.numpy() for part in args[0]], args[1] if len(args) > 1 else 0
        if all(part.dtype == out.dtype and part.ndim == out.ndim for part in parts):
            return [(np.concatenate, (parts, axis, out))]
    arrays = [value for value in given if isinstance(value, np.ndarray)]
    if not arrays or any(array.dtype.kind != "f" for array in arrays):
        return None  # The two libraries promote whole numbers differently.

    def operand(value: Any) -> np.ndarray:
        """Ready for numpy's quickest path, which neither converts nor broadcasts."""
        array = value if isinstance(value, np.ndarray) else np.array(value, arrays[0].dtype)
        return array[(None,) * (out.ndim - array.ndim)] if array.ndim else array

    match name.removesuffix("_"), given:
        case kind, _ if kind in _ELEMENTWISE and len(given) == _ELEMENTWISE[kind].nin:
            return [(_ELEMENTWISE[kind], (*map(operand, given), out))]
        case "relu", [values]:
            return [_bound(np.maximum, values, operand(0), out)]
        case "clamp" | "clamp_min", [values, low] if low is not None:
            return [_bound(np.maximum, values, operand(low), out)]
        case "clamp", [values, low, high] if low is not None and high is not None:
            raised = _bound(np.maximum, values, operand(low), out)
            return [raised, _bound(np.minimum, out, operand(high), out)]
        case "addcmul", [start, left, right] if name == "addcmul":
            product = (np.multiply, (operand(left), operand(right), out))
            return [product, (np.add, (out, operand(start), out))]
        case "addmm", [bias, left, right] if name == "addmm":
            if (right.size if by_row else left.size * right.shape[1]) > _SMALL_PRODUCT:
                return [(lambda: torch.addmm(*args, out=result), ())]
            stacked = (np.matmul, (left[:, None], right, out[:, None]))
            return [
                stacked if by_row else (left.dot, (right, out)),
                (np.add, (out, operand(bias), out)),
            ]
        case "argmax", [values, int(axis), *_] if values.ndim > 1:
            return [(values.argmax, (axis, out.reshape(np.delete(values.shape, axis))))]
        case "sum" | "mean" as kind, [values, [axis], *_] if values.ndim:
            if (terms := values.shape[axis]) == 1:
                return [(out.__setitem__, (..., values.reshape(out.shape, copy=False)))]
            total = (np.add.reduce, (values, axis, None, out, out.ndim == values.ndim))
            return [total] + [(np.divide, (out, operand(terms), out))] * (kind == "mean")
    return None


def _bound(function: np.ufunc, values: np.ndarray, limit: np.ndarray, out: np.ndarray) -> Call:
    # A number is spread out beforehand, since only two whole arrays take numpy's vector path.
    limit = limit if limit.base is not None else np.full_like(out, limit)
    return lambda: function(values, limit, out=out), ()
