"""Reading what one Python object holds, one level deep, and writing it back.

An object's contents are a dict. Its attributes stand under their own names, and whatever else it
holds stands under one of the keys below, which no attribute can have.
"""

import array
import copyreg
import json
import random
import sys
import types
from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from torch import Tensor

from rlrun.data.values import freeze, thaw

ITEMS = "(items)"  # Of a container. A dict's are its keys and its values, in turn.
VALUES = "(values)"  # Of an array or a tensor.
DRAWS = "(draws)"  # The state of a random generator.
GRAD, REQUIRES_GRAD, MEMORY = "(grad)", "(requires_grad)", "(memory)"  # Of a tensor.
GRAD_HOOKS = ("(_backward_hooks)", "(_post_accumulate_grad_hooks)")  # Of a tensor too.
HIDDEN = "(hidden)"  # Of an object that is written in C. It can be compared, but not written.
ABSENT: Any = object()  # Stands for an attribute that has been deleted.

CONTAINERS = (dict, list, set, deque, bytearray, array.array)
GENERATORS = (random.Random, np.random.RandomState, np.random.BitGenerator, torch.Generator)
_PRIMITIVES = (bool, int, float, complex, str, bytes, np.generic)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


class Raw(NamedTuple):
    """A copy of the values of an array or a tensor, which compares bit by bit."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def of(cls, values: Tensor | np.ndarray) -> "Raw":
        if isinstance(values, np.ndarray):
            dtype = json.dumps(freeze(np.lib.format.dtype_to_descr(values.dtype), "A dtype"))
            return cls(dtype, values.shape, values.tobytes())
        flat = values.detach().cpu().resolve_conj().resolve_neg().reshape(-1)
        data = torch.empty_like(flat, memory_format=torch.contiguous_format).copy_(flat)
        content = data.view(torch.uint8).numpy().tobytes() if len(data) else b""
        return cls(str(values.dtype), tuple(values.shape), content)

    def unpacked(self) -> Any:
        if not self.dtype.startswith("torch."):
            dtype = np.lib.format.descr_to_dtype(thaw(json.loads(self.dtype)))
            return np.ndarray(self.shape, dtype, bytearray(self.data))
        tensor = torch.empty(self.shape, dtype=getattr(torch, self.dtype.removeprefix("torch.")))
        if self.data:
            tensor.view(-1).view(torch.uint8).numpy()[:] = np.frombuffer(self.data, "uint8")
        return tensor


@dataclass(eq=False)
class Memory:
    """Where a tensor's values lie. Assigning to its `.data` moves them."""

    data: Tensor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Memory) and self._place == other._place

    @property
    def _place(self) -> tuple[Any, ...]:
        return self.data.data_ptr(), self.data.shape, self.data.stride(), self.data.dtype


@dataclass(eq=False)
class Globals:
    """The global variables of one of the user's files that the algorithm's code names."""

    namespace: dict[str, Any]
    names: dict[str, None]


def is_dense(value: Any) -> bool:
    """Whether this is a tensor whose values can be read as they lie."""
    if not isinstance(value, Tensor) or torch.nn.parameter.is_lazy(value):
        return False
    is_special = value.is_quantized or value.is_nested or value.is_meta
    return value.layout == torch.strided and not is_special


def read(owner: Any, with_values: bool = True) -> dict[str, Any]:
    """Return the object's contents. A tensor's values are left out unless `with_values`."""
    if type(owner) in (dict, OrderedDict):
        return {ITEMS: _flat(owner)}
    if isinstance(owner, Globals):
        return {name: owner.namespace[name] for name in owner.names if name in owner.namespace}
    if isinstance(owner, types.CellType):
        return {} if owner == types.CellType() else {"cell_contents": owner.cell_contents}
    if isinstance(owner, type):
        return {k: v for k, v in vars(owner).items() if callable(v) or not _is_special(k)}
    found = dict(getattr(owner, "__dict__", ()))
    slots = copyreg._slotnames(type(owner))  # type: ignore[attr-defined]
    found |= {name: getattr(owner, name) for name in slots if hasattr(owner, name)}
    if is_dense(owner):
        found[MEMORY] = Memory(owner.detach())
        found |= {VALUES: Raw.of(owner)} if with_values else {}
        is_leaf = owner.is_leaf
        found[REQUIRES_GRAD] = is_leaf and owner.requires_grad
        found[GRAD] = owner.grad if is_leaf else None
        found |= {key: hooks for key in GRAD_HOOKS if (hooks := getattr(owner, key.strip("()")))}
    elif isinstance(owner, np.ndarray):
        is_boxed = owner.dtype.hasobject
        found |= {ITEMS: tuple(owner.flat)} if is_boxed else {VALUES: Raw.of(owner)}
    elif isinstance(owner, CONTAINERS):
        found[ITEMS] = _flat(owner) if isinstance(owner, dict) else tuple(owner)
    elif isinstance(owner, GENERATORS):
        found[DRAWS] = json.dumps(freeze(_generator_state(owner), "A generator"))
    elif isinstance(owner, np.random.Generator):
        found["bit_generator"] = owner.bit_generator
    elif has_hidden_state(type(owner)) and not (isinstance(owner, Tensor) and owner.is_meta):
        found[HIDDEN] = cloudpickle.dumps(owner)
    return found


@torch.no_grad()
def write(owner: Any, key: str, value: Any) -> None:
    """Give the object one of its contents, in place."""
    if key == ITEMS:
        _write_items(owner, value)
    elif key == VALUES:
        _write_values(owner, value.unpacked())
    elif key == DRAWS:
        _set_generator_state(owner, thaw(json.loads(value)))
    elif key == MEMORY:
        owner.data = value.data
    elif key in (GRAD, REQUIRES_GRAD, *GRAD_HOOKS):
        setattr(owner, key.strip("()"), None if value is ABSENT else value)
    elif isinstance(owner, Globals) or _is_in_dict(owner, key):
        namespace = owner.namespace if isinstance(owner, Globals) else vars(owner)
        if value is ABSENT:
            namespace.pop(key, None)
        else:
            namespace[key] = value
    elif key != HIDDEN and not isinstance(owner, np.random.Generator):
        # The base class's methods are used, since a frozen dataclass overrides them.
        base: Any = type if isinstance(owner, type) else object
        if value is ABSENT:
            base.__delattr__(owner, key)
        else:
            base.__setattr__(owner, key, value)


def same(first: Any, second: Any) -> bool:
    """Whether two contents are the same objects, or equal values that cannot change."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, Raw | Memory | str | bytes):
        return bool(first == second)
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    return isinstance(first, _PRIMITIVES) and repr(first) == repr(second)


def has_hidden_state(kind: type) -> bool:
    """Whether a class is written in C, so that its attributes are not all that it holds."""
    bases = (base for base in kind.__mro__ if base not in (object, types.SimpleNamespace))
    return any(
        base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE
        or type(base).__module__ not in sys.modules  # As with pybind11's classes.
        for base in bases
        if base.__module__ != "typing" and base is not types.FunctionType
    )


def _flat(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    return tuple(part for pair in mapping.items() for part in pair) if mapping else ()


def _is_special(name: str) -> bool:
    return name.startswith("__") or name == "_abc_impl"


def _is_in_dict(owner: Any, key: str) -> bool:
    has_dict = hasattr(owner, "__dict__") and not isinstance(owner, type)
    is_slot = isinstance(getattr(type(owner), key, None), types.MemberDescriptorType)
    return has_dict and not is_slot


def _write_items(owner: Any, items: tuple[Any, ...]) -> None:
    if isinstance(owner, np.ndarray):
        for place, item in enumerate(items):
            owner[np.unravel_index(place, owner.shape)] = item
    elif isinstance(owner, dict):
        owner.clear()
        for key, value in zip(items[::2], items[1::2], strict=True):
            owner[key] = value
    elif isinstance(owner, array.array):
        owner[:] = array.array(owner.typecode, items)
    else:
        owner.clear()
        (owner.update if isinstance(owner, set) else owner.extend)(items)


def _write_values(owner: Any, values: Any) -> None:
    if isinstance(owner, np.ndarray):
        owner[...] = values
    elif (owner.shape, owner.dtype) == (values.shape, values.dtype):
        owner.data.copy_(values)
    else:
        owner.data = values.to(owner.device)


def _generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
