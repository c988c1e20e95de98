"""Watching a function's operations as it runs once, and refusing one that may differ next time."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_LEAVES_TORCH = {
    "numpy",
    "tolist",
    "__array__",
    "__dlpack__",
    "data_ptr",
    "apply_",
    "map_",
    "map2_",
}
_LEAVES_TORCH |= {"__float__", "__int__", "__index__", "__complex__", "__repr__", "__format__"}
_LEAVES_TORCH |= {"storage", "__reduce_ex__"}
_FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor", "new"}
_INDEXING = {"__getitem__", "__setitem__"}
_CALLING_BACK = (torch.autograd.grad, torch.autograd.backward, Tensor.backward)


class Unrecordable(Exception):
    """A function cannot be recorded, since what it does may differ from call to call."""


class Recorder(TorchDispatchMode):
    """Use it inside a `Guard`."""

    def __init__(self) -> None:
        super().__init__()
        torch.rand(())  # So that no seed could give the state that the generator now has.
        self._draws = _draws()

    def check_generator(self) -> None:
        """Refuse a function that sets torch's generator, which no operation would show."""
        if self._draws != _draws():
            raise Unrecordable("it seeds or rewinds torch's generator, as checkpointing does")

    def perform(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Give the operation's result, and note it."""
        raise NotImplementedError

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or else torch would import its compiler, which takes a second.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():  # The guard is for the function, and not for us.
            return self._dispatch(op, args, kwargs or {})

    def _dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _READS_VALUES.intersection(op.tags) and not _indexes_by_number(op, args):
            raise Unrecordable(f"its course depends on a tensor's values ({op})")
        if op is torch.ops.aten.lift_fresh.default:  # A literal, which may be changed in place.
            op = torch.ops.aten.clone.default
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return self.perform(op, args, kwargs)
        if any(isinstance(each, torch.Generator) for each in (*args, *kwargs.values())):
            raise Unrecordable("it draws on a generator of its own")
        self.check_generator()
        result = self.perform(op, args, kwargs)
        self._draws = _draws()
        return result


class Guard(TorchFunctionMode):
    """Refuses the ways to a tensor's values that a recorder would not see."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in _LEAVES_TORCH or (name == "tensor_split" and tensors_in((args[1:], kwargs))):
            raise Unrecordable(f"it takes values out of torch ({name})")
        if name in _FROM_LISTS or name in _INDEXING:
            given = args[1] if name in _INDEXING and isinstance(args[1], tuple) else args
            lists = [each for each in (*given, *kwargs.values()) if isinstance(each, list | tuple)]
            if tensors_in(lists):
                raise Unrecordable(f"it takes values out of torch ({name} with a list of tensors)")
        if func is functional.one_hot:
            return _one_hot(*args, **kwargs)
        if func not in _CALLING_BACK:
            return func(*args, **kwargs)
        with self:  # These call the user's own functions, which need guarding too.
            return redispatch_function(func, types, args, kwargs)


class Transcript(Recorder):
    """Notes each operation with its shapes and its plain numbers, to be compared with another's."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaves = tree_leaves((args, kwargs))
        if op is torch.ops.aten.lift_fresh.default:  # A literal.
            leaves = args[0].flatten().tolist()
        self.lines.append(repr([op, *(getattr(each, "shape", each) for each in leaves)]))
        return op(*args, **kwargs or {})


def _draws() -> bytes:
    with torch._C.DisableTorchFunction():
        return torch.get_rng_state().numpy().tobytes()


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """Encode one-hot without reading the values, as torch's own does to check their range."""
    if num_classes < 0:
        raise Unrecordable("it calls one_hot without num_classes")
    return (input.unsqueeze(-1) == torch.arange(num_classes)).long()


def _indexes_by_number(op: Any, args: Any) -> bool:
    """Whether this indexes by integers. With a boolean mask, the shape would depend on values."""
    is_indexing = op is torch.ops.aten.index.Tensor
    return is_indexing and all(index.dtype != torch.bool for index in tensors_in(args[1]))
