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

    def link(self, library: ctypes.CDLL, kernels: list[str] | None = None) -> None:
        """Look up the functions in a library of these `kernels`, which are its own by default."""
        self._run, address, count = library.run, ctypes.c_void_p, ctypes.c_long
        self._run.argtypes, self._run.restype = [address, count, address, *[count] * 3], None
        self._run_once = ctypes.PYFUNCTYPE(None, address)(("run_once", library))
        self._names = {body: f"kernel_{n}" for n, body in enumerate(kernels or self.kernels)}
        self._tables: list[np.ndarray] = []  # They must live as long as their addresses do.
        self._stages: list[np.ndarray | Callable[[], None]] = []
        for is_torch, group in itertools.groupby(self._steps, lambda s: isinstance(s, TorchCall)):
            steps: list[Any] = list(group)
            if is_torch:
                self._stages += map(self._torch_call, steps)
            else:
                calls = [call for step in steps for call in self._calls(library, step)]
                self._stages.append(np.array([*calls, (0, 0, 0, 0)], "int64"))

    def as_call(self) -> Callable[[], object]:
        """Return the cheapest way to call a function that leaves nothing to torch."""
        (calls,) = self._stages
        assert isinstance(calls, np.ndarray)
        return functools.partial(self._run_once, ctypes.c_void_p(calls.ctypes.data))

    def run(
        self, columns: Sequence[Tensor], picked: Sequence[Tensor] = (), picks: Any = None
    ) -> list[Tensor]:
        """Call the function for each row of `columns`, and return the outputs of all the calls.

        Any inputs before those are gathered: `picks` [calls, batch] names rows of each in `picked`.
        """
        count, given = len(columns[0]), [each.contiguous() for each in (*picked, *columns)]
        if picked and not (
            len(picks) == count and 0 <= picks.min() <= picks.max() < min(map(len, picked))
        ):
            raise IndexError("A batch names a row that its columns do not have.")
        for place, (column, fixed) in enumerate(zip(given, self._inputs, strict=True)):
            shape = (
                (*picks.shape[1:], *column.shape[1:]) if place < len(picked) else column.shape[1:]
            )
            is_short = place >= len(picked) and len(column) != count
            if shape != fixed.shape or column.dtype is not fixed.dtype or is_short:
                raise ValueError(
                    f"The update was compiled for {fixed.dtype} {list(fixed.shape)}, and got "
                    f"{column.dtype} {list(shape)}. Keep them fixed, or set compile=false."
                )
        results = [fixed.new_empty((count, *fixed.shape)) for fixed in self._outputs]
        pairs = zip(given + results, self._inputs + self._outputs, strict=True)
        table = np.array([(a.data_ptr(), b.data_ptr(), b.nbytes, 1, 0) for a, b in pairs], "int64")
        if picked:
            picks = np.ascontiguousarray(picks, "int64")
            table[: len(picked), 2] //= picks.shape[1]
            table[: len(picked), 3:] = picks.shape[1], picks.ctypes.data
        self._run_rows(table, count)
        return results

    def _run_rows(self, table: np.ndarray, count: int) -> None:
        """Make the calls on a table of runtime.cpp's `Column`, with the inputs first."""
        inputs, outputs, threads = len(self._inputs), len(self._outputs), self._threads
        if len(self._stages) == 1 and isinstance(calls := self._stages[0], np.ndarray):
            self._run(calls.ctypes.data, threads, table.ctypes.data, inputs, outputs, count)
            return
        nothing, is_picked = np.zeros(4, "int64"), table[:, 4] > 0
        with torch.no_grad():
            for _ in range(count):
                self._run(nothing.ctypes.data, 1, table.ctypes.data, inputs, 0, 1)
                for stage in self._stages:
                    if isinstance(stage, np.ndarray):
                        self._run(stage.ctypes.data, threads, None, 0, 0, 1)
                    else:
                        stage()
                self._run(nothing.ctypes.data, 1, table[inputs:].ctypes.data, 0, outputs, 1)
                table[:, 0] += table[:, 2] * ~is_picked
                table[:, 4] += table[:, 3] * 8 * is_picked

    def _calls(
        self, library: ctypes.CDLL, step: FusedLoop | Product | Split
    ) -> list[tuple[Any, ...]]:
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
