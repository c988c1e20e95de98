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
from torch.utils._pytree import tree_map_only

from rlrun.compile.kernels import KernelCall, Kernels, Operation
from rlrun.compile.recording import Guard, Recorder, tensors_in


class Program:
    """A recorded `function()`. `run()` repeats it on the tensors' present values, into `outputs`.

    Call `refresh()` after changing `weights`. For `by_row`, see `Kernels`.
    """

    def __init__(
        self, function: Callable[[], tuple[Tensor, ...]], weights: list[Tensor], by_row: bool
    ) -> None:
        with torch.no_grad(), Guard(), _Recorder() as recorder:
            self.outputs = function()
        recorder.check_generator()
        mutated = _memory([each.args for each in recorder.operations if each.mutates])
        settled, needed = _memory(weights) - mutated, _memory(self.outputs)
        kernels = Kernels(lambda tensor: _memory(tensor) <= settled, by_row)
        self._calls: list[KernelCall] = []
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


class _Recorder(Recorder):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []

    def perform(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs = positional, named = _frozen((args, kwargs))
        result = op(*args, **kwargs)
        operation = Operation(op, positional, named, _frozen(tensors_in(result)))
        is_view = not operation.mutates and _memory(result) <= _memory(inputs)
        if not is_view and torch.Tag.inplace_view not in op.tags:
            self.operations.append(operation)
        return result


def _frozen(tree: Any) -> Any:
    """Return tensors on the same memory, whose shapes no later operation can change."""
    return tree_map_only(Tensor, Tensor.detach, tree)


def _memory(tree: Any) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors_in(tree) if tensor.numel()}
