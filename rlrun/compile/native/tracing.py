"""Running a function once, to write down its statements."""

import functools
import string
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

from rlrun.compile.native.convolutions import Convolutions
from rlrun.compile.native.decompositions import ALWAYS_CONTIGUOUS, DECOMPOSITIONS, ONLY_COPYING
from rlrun.compile.native.formulas import COMPARISONS, formula_for
from rlrun.compile.native.graph import Assignment, Buffer, Product, Statement, TorchCall, View
from rlrun.compile.native.source import TYPES
from rlrun.compile.recording import Guard, Recorder, Unrecordable, tensors_in

_REDUCTIONS = {"sum": "sum", "amax": "max", "amin": "min"}
UNWRITTEN = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_NUMBERS_IN_A_PAGE = 512


def trace(function: Callable[[], object]) -> list[Statement]:
    """Record all that `function` does to the tensors that outlive it, and leave them as they were.

    Python's numbers become data too, so the statements' code does not depend on their values.
    """
    with torch.random.fork_rng(devices=[]):
        tracer = Tracer()
        try:
            with Guard(), tracer:
                function()
            tracer.check_generator()
        finally:
            for memory, original in tracer.originals:
                memory.copy_(original)
    return tracer.statements


class Tracer(Recorder):
    """Turns each operation into statements, or else into a call that is left to torch."""

    def __init__(self) -> None:
        super().__init__()
        self.statements: list[Statement] = []
        self.originals: list[tuple[Tensor, Tensor]] = []
        self._buffers = weakref.WeakKeyDictionary[torch.UntypedStorage, Buffer]()
        self._page, self._numbers = Buffer(0), 0
        self._convolutions = Convolutions()

    def perform(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = tensors_in((args, kwargs))
        for tensor in given:  # Before it can be changed.
            self._view(tensor)
        if op is torch.ops.aten.view.dtype:
            raise Unrecordable("it reads a tensor's memory as another type")
        arguments = _bind(op, args, kwargs)
        if (result := self._decompose(op, args, kwargs, arguments)) is not NotImplemented:
            return result
        result = op(*args, **kwargs)
        results, name = tensors_in(result), op.overloadpacket.__name__
        is_new = [tensor.untyped_storage() not in self._buffers for tensor in results]
        if torch.Tag.inplace_view in op.tags or not (op._schema.is_mutable or any(is_new)):
            return result
        is_constant = not given and torch.Tag.nondeterministic_seeded not in op.tags
        if is_constant and name not in UNWRITTEN and not self._formula(name, arguments):
            name, arguments = "clone", {"self": result.clone()}  # As arange's result is.
        for tensor in (tensor for tensor, new in zip(results, is_new, strict=True) if new):
            shape = tuple(tensor.shape) if tensor.is_contiguous() else ()
            storage = tensor.untyped_storage()
            self._buffers.setdefault(storage, Buffer(storage.nbytes(), None, shape))
        if name in UNWRITTEN or (results and not any(tensor.numel() for tensor in results)):
            return result
        is_plain = op.namespace == "aten" and not any(a.is_out for a in op._schema.arguments)
        if is_plain and all(tensor.dtype in TYPES for tensor in given + results):
            if len(results) == 1 and (
                one := self._lower(name.removesuffix("_"), arguments, *results)
            ):
                self.statements.append(one)
                return result
            placed = tree_map_only(Tensor, self._view, (arguments, result))
            if several := self._convolutions.lower(name, *placed):
                self.statements += several
                return result
        args, kwargs = tree_map_only(Tensor, self._view, (args, kwargs))
        own = (self._view(t) if new else None for t, new in zip(results, is_new, strict=True))
        self.statements.append(TorchCall(op, args, kwargs, tuple(own), torch.is_grad_enabled()))
        return result

    def _decompose(self, op: Any, args: Any, kwargs: Any, arguments: dict[str, Any]) -> Any:
        if op not in DECOMPOSITIONS:  # Unless torch itself defines it in terms of others.
            if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE):
                return NotImplemented
            with self:
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        given = tensors_in((args, kwargs))
        # For other types, such as float16, torch computes in a wider one, or with other formulas.
        if arguments.get("dtype") not in (None, *TYPES) or any(x.dtype not in TYPES for x in given):
            return NotImplemented
        if op not in ONLY_COPYING and not all(each.numel() for each in given):
            return NotImplemented
        with self:
            parts = DECOMPOSITIONS[op](*arguments.values())
        if parts is NotImplemented:
            return parts
        # Strides decide whether a later `reshape` copies, so they must be the ones torch gives.
        is_dense = op in ALWAYS_CONTIGUOUS or all(each.is_contiguous() for each in given)
        models = parts if is_dense else op(*args, **kwargs)
        with self:
            return tree_map(functools.partial(_laid_out, is_dense), parts, models)

    def _lower(self, name: str, arguments: dict[str, Any], result: Tensor) -> Statement | None:
        target, values = self._view(result), arguments.get("self")
        if name == "mm" and result.dtype == torch.float32 and arguments["mat2"].numel():
            return Product(target, self._view(arguments["self"]), self._view(arguments["mat2"]))
        if name in _REDUCTIONS and isinstance(values, Tensor) and values.numel():
            return _reduction(_REDUCTIONS[name], target, self._view(values), arguments.get("dim"))
        if (formula := self._formula(name, arguments)) is None:
            return None
        names = [*dict.fromkeys(key for _, key, *_ in string.Formatter().parse(formula) if key)]
        inputs, dtype = [arguments[key] for key in names], result.dtype
        if name in COMPARISONS:
            dtype = torch.result_type(*inputs)
        elif name == "isnan" or name.startswith("logical"):
            is_whole = not any(each.is_floating_point() for each in inputs)
            dtype = max((each.dtype for each in inputs), key=lambda kind: kind.itemsize)
            dtype = dtype if is_whole or len(inputs) == 1 else torch.float64
        operands = (
            self._view(each) if isinstance(each, Tensor) else self._number(each, dtype)
            for each in inputs
        )
        return Assignment(
            target.spread(target.shape),
            formula.format(**{key: f"{{{place}}}" for place, key in enumerate(names)}),
            tuple(view.spread(target.shape) for view in operands),
            dtype,
        )

    def _formula(self, name: str, arguments: dict[str, Any]) -> str | None:
        return formula_for(name, arguments)

    def _view(self, tensor: Tensor) -> View:
        if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
            raise Unrecordable("it has a tensor that is sparse, or lazily conjugated")
        if (storage := tensor.untyped_storage()) not in self._buffers:
            memory = torch.empty(0, dtype=torch.uint8).set_(storage)
            self._buffers[storage] = Buffer(storage.nbytes(), memory)
            self.originals.append((memory, memory.clone()))
        buffer = self._buffers[storage]
        buffer.nbytes = max(buffer.nbytes, storage.nbytes())  # `out=` may have resized it.
        offset, shape = int(tensor.storage_offset()), tuple(tensor.shape)
        return View(buffer, tensor.dtype, offset, shape, tensor.stride())

    def _number(self, value: float, dtype: torch.dtype) -> View:
        """Give a Python number a place of its own, even if it equals another number now."""
        place, self._numbers = self._numbers % _NUMBERS_IN_A_PAGE, self._numbers + 1
        if not place:
            size = 8 * _NUMBERS_IN_A_PAGE
            self._page = Buffer(size, torch.zeros(size, dtype=torch.uint8))
        assert self._page.memory is not None
        offset = 8 * place // dtype.itemsize
        exact = torch.float64 if isinstance(value, float) else torch.int64
        self._page.memory.view(dtype)[offset] = torch.tensor(value, dtype=exact)
        return View(self._page, dtype, offset, (), ())


def _laid_out(is_dense: bool, part: Tensor | None, model: Tensor | None) -> Tensor | None:
    if part is None or model is None or is_dense or model.is_contiguous():
        return None if part is None else part.contiguous()
    return torch.empty_strided(model.shape, model.stride(), dtype=model.dtype).copy_(part)


def _bind(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return every argument, by name and in order."""
    return {
        each.name: args[place] if place < len(args) else kwargs.get(each.name, each.default_value)
        for place, each in enumerate(op._schema.arguments)
    }


def _reduction(kind: str, target: View, values: View, dims: list[int] | None) -> Assignment | None:
    if target.dtype == torch.bool or 0 in values.shape:
        return None
    rank = len(values.shape)
    reduced = {dim % max(1, rank) for dim in dims} if dims else set(range(rank))
    if len(target.shape) != rank:  # Put back the dimensions that it has lost.
        own = iter(target.strides)
        target = target._replace(
            shape=tuple(1 if dim in reduced else values.shape[dim] for dim in range(rank)),
            strides=tuple(0 if dim in reduced else next(own) for dim in range(rank)),
        )
    spread, combines = values.spread(values.shape), target.numel < values.numel
    return Assignment(
        target.spread(values.shape), "{0}", (spread,), target.dtype, kind if combines else None
    )
