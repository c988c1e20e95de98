"""A small network's forward pass as a flat list of calls on fixed buffers, with no compiler.

The function runs once, and each operation is noted with the very tensors that it read and wrote.
To run it again is to repeat those operations into the same memory. Views then cost nothing, and
nothing is allocated or dispatched through Python's modules.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rlrun.compile.kernels import Call, Kernels, Operation

_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_LEAVES_TORCH = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr"}


class Unrecordable(Exception):
    """What the function does may differ from call to call."""


class Program:
    """`run()` does what `function()` would, from its tensors' present values, into `outputs`.

    Call `refresh()` after changing `weights`. For `by_row`, see `Kernels`.
    """

    def __init__(
        self, function: Callable[[], tuple[Tensor, ...]], weights: list[Tensor], by_row: bool
    ) -> None:
        with torch.no_grad(), _Guard(), _Recorder() as recorder:
            self.outputs = function()
        mutated = _memory([each.args for each in recorder.operations if each.mutates])
        settled, needed = _memory(weights) - mutated, _memory(self.outputs)
        kernels = Kernels(lambda tensor: _memory(tensor) <= settled, by_row)
        self._calls: list[Call] = []
        for operation in reversed(recorder.operations):
            if operation.mutates or needed & _memory(operation.results):
                wanted = [bool(needed & _memory(result)) for result in operation.results]
                self._calls[:0] = kernels.calls_for(operation, wanted)
                needed |= _memory((operation.args, operation.kwargs))
        self._preparations = kernels.preparations
        self.refresh()

    def refresh(self) -> None:
        for function, arguments in self._preparations:
            function(*arguments)

    @np.errstate(all="ignore")  # As in torch.
    def run(self) -> None:
        for function, arguments in self._calls:
            function(*arguments)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or else torch would import its compiler, which takes a second.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _READS_VALUES.intersection(op.tags) and not _indexes_by_number(op, args):
            raise Unrecordable(f"its course depends on a tensor's values ({op})")
        if op is torch.ops.aten.lift_fresh.default:  # A literal, which may be changed in place.
            op = torch.ops.aten.clone.default
        inputs = positional, named = _frozen((args, kwargs or {}))
        result = op(*args, **kwargs or {})
        operation = Operation(op, positional, named, _frozen(_tensors(result)))
        is_view = not operation.mutates and _memory(result) <= _memory(inputs)
        if not is_view and torch.Tag.inplace_view not in op.tags:
            self.operations.append(operation)
        return result


class _Guard(TorchFunctionMode):
    """Against the ways to a tensor's values that the recorder would not see."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in _LEAVES_TORCH:
            raise Unrecordable(f"it takes values out of torch ({name})")
        return func(*args, **kwargs or {})


def _indexes_by_number(op: Any, args: Any) -> bool:
    """Only a mask of booleans makes the shape of `tensor[index]` depend on values."""
    is_indexing = op is torch.ops.aten.index.Tensor
    return is_indexing and all(index.dtype != torch.bool for index in _tensors(args[1]))


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _frozen(tree: Any) -> Any:
    """The same memory, in tensors whose shapes no later operation can change."""
    return tree_map_only(Tensor, Tensor.detach, tree)


def _memory(tree: Any) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in _tensors(tree) if tensor.numel()}
