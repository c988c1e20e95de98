"""Watching a function's operations as it runs once, and refusing one that may differ next time."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_LEAVES_TORCH = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr"}
_LEAVES_TORCH |= {"__float__", "__int__", "__index__"}
_FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_CONTAINERS, _DEEPEST = (dict, list, tuple, set, deque), 4


class Unrecordable(Exception):
    """What the function does may differ from call to call."""


class Recorder(TorchDispatchMode):
    """Use it inside a `Guard`."""

    def perform(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Give the operation's result, and note it."""
        raise NotImplementedError

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or else torch would import its compiler, which takes a second.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _READS_VALUES.intersection(op.tags) and not _indexes_by_number(op, args):
            raise Unrecordable(f"its course depends on a tensor's values ({op})")
        if op is torch.ops.aten.lift_fresh.default:  # A literal, which may be changed in place.
            op = torch.ops.aten.clone.default
        return self.perform(op, args, kwargs or {})


class Guard(TorchFunctionMode):
    """Against the ways to a tensor's values that a recorder would not see."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in _LEAVES_TORCH:
            raise Unrecordable(f"it takes values out of torch ({name})")
        lists = [
            each for each in (*args, *(kwargs or {}).values()) if isinstance(each, list | tuple)
        ]
        if name in _FROM_LISTS and tensors_in(lists):
            raise Unrecordable(f"it takes values out of torch ({name} of tensors: use stack)")
        return (_one_hot if func is functional.one_hot else func)(*args, **kwargs or {})


def python_state(module: nn.Module) -> list[Any]:
    """What a recording takes as fixed: the module's plain values, and its tensors' memory."""
    return [fact for part in module.modules() for fact in _facts(vars(part), _DEEPEST)]


def _facts(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, Tensor):
        yield value.untyped_storage()  # Equal only to itself.
        yield value.is_leaf and value.grad is None
    elif isinstance(value, int | float | str | np.generic):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield value.tobytes()
    elif depth and not callable(value) and not _is_frozen(value):
        parts = getattr(value, "__dict__", ()) if not isinstance(value, _CONTAINERS) else value
        for part in parts.values() if isinstance(parts, Mapping) else parts:
            yield from _facts(part, depth - 1)


def _is_frozen(value: Any) -> bool:
    """As a spec is, though it caches what it is asked."""
    return getattr(getattr(value, "__dataclass_params__", None), "frozen", False)


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """torch's own reads the values, to check their range."""
    if num_classes < 0:
        raise Unrecordable("it calls one_hot without num_classes")
    return (input.unsqueeze(-1) == torch.arange(num_classes)).long()


def _indexes_by_number(op: Any, args: Any) -> bool:
    """Only a mask of booleans makes the shape of `tensor[index]` depend on values."""
    is_indexing = op is torch.ops.aten.index.Tensor
    return is_indexing and all(index.dtype != torch.bool for index in tensors_in(args[1]))
