"""A traced function, as a list of calls on fixed addresses."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from rlrun.compile.native import fusion, layout, splitting
from rlrun.compile.native.graph import Buffer, FusedLoop, Product, Split, TorchCall, View, is_view
from rlrun.compile.native.products import describe, oriented
from rlrun.compile.native.source import write_loop
from rlrun.compile.native.tracing import trace
from rlrun.compile.recording import Unrecordable, tensors_in


class NativeFunction:
    """A compiled `function()`, which reads the contiguous `inputs` and writes the `outputs`.

    It needs a library of its `kernels`, given to `link`, before it can `run`.
    """

    def __init__(
        self, function: Callable[[], object], inputs: list[Tensor], outputs: list[Tensor]
    ) -> None:
        self._inputs, self._outputs = inputs, outputs
        steps = fusion.fuse(layout.transpose_narrow(fusion.prune(trace(function))))
        unstored = layout.in_registers(steps)
        self._steps = splitting.split(steps, unstored)
        self._offsets, size = layout.allocate(self._steps, unstored)
        self._arena, self._threads = torch.zeros(size, dtype=torch.uint8), torch.get_num_threads()
        parts = (s.parts if isinstance(s, Split) else [[s]] for s in self._steps)
        self._loops = {
            step: write_loop(step, unstored)
            for part in itertools.chain(*parts)
            for step in part
            if isinstance(step, FusedLoop)
        }
        self.kernels = [*dict.fromkeys(kernel.body for kernel in self._loops.values())]

    @property
    def left_to_torch(self) -> list[str]:
        return [str(step.op) for step in self._steps if isinstance(step, TorchCall)]

    def move(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Work on the second tensor of each pair in place of the first, from the next `link`."""
        storages = {}
        for old, new in pairs:
            if _layout(old) != _layout(new):
                raise Unrecordable("two instances of it lay out their tensors differently")
            storages[old.untyped_storage().data_ptr()] = new.untyped_storage()
        for buffer in {view.buffer for step in self._steps for view in (*step.reads, *step.writes)}:
            if buffer.memory is not None and buffer.memory.data_ptr() in storages:
                storage = storages[buffer.memory.data_ptr()]
                buffer.memory = torch.empty(0, dtype=torch.uint8).set_(storage)

    def link(self, library: ctypes.CDLL) -> None:
        """Look up the functions in the library, where `kernels[n]` is called `kernel_n`."""
        self._run, address, count = library.run, ctypes.c_void_p, ctypes.c_long
        self._run.argtypes = [address, count, count, address, count, count, count]
        self._names = {body: f"kernel_{number}" for number, body in enumerate(self.kernels)}
        self._tables: list[np.ndarray] = []  # They must live as long as their addresses do.
        self._stages: list[np.ndarray | Callable[[], None]] = []
        for is_torch, group in itertools.groupby(self._steps, lambda s: isinstance(s, TorchCall)):
            steps: list[Any] = list(group)
            if is_torch:
                self._stages += map(self._torch_call, steps)
            else:
                calls = [call for step in steps for call in self._calls(library, step)]
                self._stages.append(np.array(calls, "int64"))

    def as_call(self) -> Callable[[], object]:
        """Return the cheapest way to call a function that leaves nothing to torch."""
        (calls,) = self._stages
        assert isinstance(calls, np.ndarray)
        return functools.partial(self._run, calls.ctypes.data, len(calls), 1, None, 0, 0, 1)

    def run(self, columns: Sequence[Tensor]) -> list[Tensor]:
        """Call the function for each row of `columns`, and return the outputs of all the calls."""
        count = len(columns[0])
        for given, fixed in zip(columns, self._inputs, strict=True):
            if (given.shape, given.dtype) != ((count, *fixed.shape), fixed.dtype):
                raise ValueError(
                    f"The update was compiled for {fixed.dtype} {list(fixed.shape)}, and got "
                    f"{given.dtype} {list(given.shape[1:])}. Keep them fixed, or set compile=false."
                )
        results = [fixed.new_empty((count, *fixed.shape)) for fixed in self._outputs]
        columns = [column.contiguous() for column in columns]
        if len(self._stages) == 1 and isinstance(calls := self._stages[0], np.ndarray):
            pairs = zip(columns + results, self._inputs + self._outputs, strict=True)
            table = np.array([(a.data_ptr(), b.data_ptr(), b.nbytes, 1, 0) for a, b in pairs], "int64")
            sizes = (len(columns), len(results), count)
            self._run(calls.ctypes.data, len(calls), self._threads, table.ctypes.data, *sizes)
            return results
        with torch.no_grad():
            for row in range(count):
                for fixed, column in zip(self._inputs, columns, strict=True):
                    fixed.copy_(column[row])
                for stage in self._stages:
                    if isinstance(stage, np.ndarray):
                        self._run(stage.ctypes.data, len(stage), self._threads, None, 0, 0, 1)
                    else:
                        stage()
                for result, fixed in zip(results, self._outputs, strict=True):
                    result[row] = fixed
        return results

    def _calls(self, library: ctypes.CDLL, step: FusedLoop | Product | Split) -> list[tuple[Any, ...]]:
        """Return a step as rows of runtime.cpp's `Call`."""
        if isinstance(step, Split):
            calls = (self._calls(library, each) for part in step.parts for each in part)
            return [(0, 0, len(step.parts), len(step.parts[0])), *itertools.chain(*calls)]
        if isinstance(step, FusedLoop):
            kernel = self._loops[step]
            name, arguments = self._names[kernel.body], [*map(self._address, kernel.views)]
        else:
            product = oriented(step)
            tables, sizes = describe(product)
            self._tables += tables
            addresses = [*map(self._address, product[:3]), *(each.ctypes.data for each in tables)]
            name, arguments = "product", addresses + sizes
        self._tables.append(np.array(arguments, "int64"))
        function = ctypes.cast(getattr(library, name), ctypes.c_void_p).value
        return [(function, self._tables[-1].ctypes.data, 0, 0)]

    def _torch_call(self, call: TorchCall) -> Callable[[], None]:
        def placed(value: Any) -> Any:
            return self._tensor(value) if is_view(value) else value

        args, kwargs, results = tree_map(placed, call[1:4], is_leaf=is_view)

        def repeat() -> None:
            with torch.set_grad_enabled(call.with_grad):
                given = tensors_in(call.op(*args, **kwargs))
            for result, new in zip(results, given, strict=True):
                if result is not None:
                    result.copy_(new)

        return repeat

    def _bytes(self, buffer: Buffer) -> tuple[Tensor, int]:
        return (self._arena, self._offsets[buffer]) if buffer.memory is None else (buffer.memory, 0)

    def _address(self, view: View) -> int:
        memory, start = self._bytes(view.buffer)
        return memory.data_ptr() + start + view.offset * view.dtype.itemsize

    def _tensor(self, view: View) -> Tensor:
        memory, start = self._bytes(view.buffer)
        offset = start // view.dtype.itemsize + view.offset
        blank = torch.empty(0, dtype=view.dtype)
        return blank.set_(memory.untyped_storage(), offset, view.shape, view.strides)


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    place = tensor.storage_offset(), tensor.stride(), tensor.untyped_storage().nbytes()
    return tensor.dtype, tensor.shape, *place
