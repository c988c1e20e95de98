"""Tracing a function whose weights will never change, so that work on them alone is done now."""

import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from rlrun.compile.native import fusion
from rlrun.compile.native.formulas import formula_for
from rlrun.compile.native.graph import Assignment, Buffer, Statement, TorchCall, View
from rlrun.compile.native.source import TYPES
from rlrun.compile.native.tracing import UNWRITTEN, Tracer
from rlrun.compile.portable import lowering
from rlrun.compile.recording import Guard, Unrecordable, tensors_in
from rlrun.errors import place_in

aten = torch.ops.aten


def freeze(
    function: Callable[[], object], ports: list[Tensor]
) -> tuple[list[Statement], list[Buffer]]:
    """Trace a function that reads and writes `ports`. Return its statements and their buffers.

    Any other buffer with memory is a constant. The only call left to torch is `take`.
    """
    tracer = _Freezer(ports)
    # torch's fused kernels for attention and LSTMs would hide the operations that they consist of.
    unfused = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None)
    with torch.no_grad(), unfused, sdpa_kernel(SDPBackend.MATH), Guard(), tracer:
        function()
    statements = _without_constant_copies(fusion.prune(tracer.statements), tracer.ports)
    if tracer.unserved:
        raise Unrecordable(f"it has no C form for torch's {', '.join(tracer.unserved)}")
    return statements, tracer.ports


def values_of(view: View) -> Tensor:
    """Return the values of a constant."""
    assert view.buffer.memory is not None
    storage = view.buffer.memory.untyped_storage()
    return torch.empty(0, dtype=view.dtype).set_(storage, view.offset, view.shape, view.strides)


class _Freezer(Tracer):
    def __init__(self, ports: list[Tensor]) -> None:
        super().__init__()
        self.ports = [self._view(tensor).buffer for tensor in ports]
        self._lowering = list[Any]()  # The operations that are being rewritten.
        self.unserved: dict[str, None] = {}  # Those that could not be, with their lines of code.

    def _dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, given = op.overloadpacket.__name__, tensors_in((args, kwargs))
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise Unrecordable(f"it draws random numbers ({name})")
        changed = _changed_by(op, args, kwargs)
        # A constant that has been read must keep its value for that reader.
        is_read = any(each.untyped_storage() in self._buffers for each in changed)
        if name not in UNWRITTEN and not is_read and not any(map(self._varies, given)):
            return op(*args, **kwargs)
        for tensor in changed:
            self._make_variable(tensor)
        return super()._dispatch(op, args, kwargs)

    def perform(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for tensor in tensors_in((args, kwargs)):
            if tensor.dtype not in TYPES:
                raise Unrecordable(f"it computes in {tensor.dtype}")
        count, result = len(self.statements), super().perform(op, args, kwargs)
        last = self.statements[-1] if len(self.statements) > count else None
        if not (isinstance(last, TorchCall) and last.op is op):
            return result
        if op is aten.take.default and all(each.is_contiguous() for each in (*args, result)):
            return result
        self.statements.pop()
        is_circular = op in self._lowering
        self._lowering.append(op)
        with self:
            parts = NotImplemented if is_circular else lowering.lower(op, args, kwargs, result)
            if parts is NotImplemented:
                name = self._lowering[0].overloadpacket.__name__
                self.unserved[name + place_in(traceback.extract_stack())] = None
            else:
                for whole, part in zip(tensors_in(result), tree_leaves(parts), strict=False):
                    if part is not whole and whole.numel():
                        whole.copy_(part)
        self._lowering.pop()
        return result

    def _decompose(self, op: Any, args: Any, kwargs: Any, arguments: dict[str, Any]) -> Any:
        if op is aten.mm.default and args[0].dtype == torch.float32:
            return NotImplemented  # Even with one row, a product is faster than a sum in C.
        return super()._decompose(op, args, kwargs, arguments)

    def _formula(self, name: str, arguments: dict[str, Any]) -> str | None:
        return formula_for(name, arguments) or lowering.formula_for(name, arguments)

    def _varies(self, tensor: Tensor) -> bool:
        buffer = self._buffers.get(tensor.untyped_storage())
        return buffer is not None and (buffer.memory is None or buffer in self.ports)

    def _make_variable(self, tensor: Tensor) -> None:
        """Turn a constant that is about to be changed into a temporary that starts as its copy."""
        if self._varies(tensor):
            return
        constant, count = self._view(tensor).buffer, tensor.untyped_storage().nbytes()
        assert constant.memory is not None
        constant.memory = constant.memory.clone()
        self._buffers[tensor.untyped_storage()] = temporary = Buffer(count)
        shape = (count // tensor.dtype.itemsize,)
        old, new = (
            View(x, tensor.dtype, 0, shape, (1,)).spread(shape) for x in (constant, temporary)
        )
        self.statements.append(Assignment(new, "{0}", (old,), tensor.dtype))


def _changed_by(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    if torch.Tag.inplace_view in op.tags:
        return []
    declared = op._schema.arguments
    given = dict(zip((each.name for each in declared), args, strict=False)) | kwargs
    written = (x.name for x in declared if x.alias_info and x.alias_info.is_write)
    return tensors_in([given.get(name) for name in written])


def _without_constant_copies(statements: list[Statement], ports: list[Buffer]) -> list[Statement]:
    """Make now the copies that only rearrange a constant, as that of a convolution's weights."""
    writers, kept = Counter(view.buffer for each in statements for view in each.writes), []
    for each in statements:
        if isinstance(each, Assignment) and each.formula == "{0}" and not each.reduction:
            (source,), buffer = each.operands, each.target.buffer
            is_constant = source.buffer.memory is not None and source.buffer not in ports
            if is_constant and buffer.memory is None and writers[buffer] == 1:
                buffer.memory = torch.zeros(buffer.nbytes, dtype=torch.uint8)
                values_of(each.target).copy_(values_of(source))
                continue
        kept.append(each)
    return kept
