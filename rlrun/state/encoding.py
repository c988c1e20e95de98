"""Changes to a snapshot as JSON, and back. Nothing is pickled, and reading it imports nothing.

An object that the snapshot has is written as its name there. One that was made since is written as
its class and its contents, and is rebuilt without calling that class.
"""

import array
import base64
import enum
import functools
import sys
import types
from collections import defaultdict, deque
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.amp import grad_scaler

from rlrun.data.values import freeze, thaw
from rlrun.errors import InputError
from rlrun.state import contents
from rlrun.state.contents import ABSENT, HIDDEN, MEMORY, VALUES, Memory, Raw
from rlrun.state.snapshot import Slot, Snapshot
from rlrun.system import usercode, userfile

_FROM_TEXT: dict[str, Any] = {
    kind.__name__: kind for kind in (complex, Decimal, Fraction, Path, torch.device, np.dtype)
}
# Besides the user's own, a file may name only the classes of these modules.
_TRUSTED = (
    *("collections", "random", "array", "torch.nn.", "torch.optim.", "torch.distributions."),
    *("torch.return_types", "numpy.random", "rlrun.nets.", "rlrun.algos.", "rlrun.data.batches"),
)
_TRUSTED_BY_NAME: tuple[Any, ...] = (
    *(bool, int, float, str, dict, list, set, frozenset, tuple, bytearray, types.SimpleNamespace),
    *(Tensor, torch.Size, torch.Generator, np.ndarray),
    *(grad_scaler.OptState, grad_scaler._refresh_per_optimizer_state),
)
_BY_NAME = {f"{kind.__module__}:{kind.__qualname__}": kind for kind in _TRUSTED_BY_NAME}


class Unsavable(InputError):
    def __init__(self, name: str, value: Any) -> None:
        super().__init__(
            f"{name} is a {type(value).__name__}, whose state no checkpoint could keep. Keep state "
            "in tensors, arrays, numbers, random generators, containers or objects of those."
        )


class Encoder:
    """Writes slots as JSON values. `renamed` gives tensors another name, or none, by their ids."""

    def __init__(self, snapshot: Snapshot, renamed: dict[int, str | None]) -> None:
        self._snapshot, self._renamed = snapshot, renamed
        self._made: dict[int, tuple[int, Any]] = {}  # Each is held, so that no id is reused.

    def shares_memory(self, memory: Memory) -> bool:
        """Whether this memory lies in a tensor that the constructor made and that has not moved."""
        return _storage_of(memory.data) in self._homes

    @functools.cached_property
    def _uses_gpu(self) -> bool:
        return any(tensor.is_cuda for tensor in self._snapshot.tensors.values())

    @functools.cached_property
    def _homes(self) -> dict[Any, str]:
        snapshot = self._snapshot
        return {
            _storage_of(tensor): name
            for name, tensor in reversed(snapshot.tensors.items())
            if tensor.numel()
            and id(tensor) not in self._renamed
            and snapshot.first((name, MEMORY)) == Memory(tensor.detach())
        }

    def encode(self, slot: Slot, value: Any) -> Any:
        if slot[1] == HIDDEN:
            raise Unsavable(slot[0], self._snapshot.objects[slot[0]])
        return [*slot, self._value(value, self._snapshot.describe(slot))]

    def _value(self, value: Any, where: str) -> Any:
        if type(value) is int and (name := self._snapshot.name_at(value)):
            return ["id", name]  # As in a dict that is keyed by id(parameter).
        if value is None or type(value) in (bool, int, float, str):
            return value
        if name := self._renamed.get(id(value), self._snapshot.name_of(value)):
            return ["known", name]
        if id(value) in self._made:
            return ["again", self._made[id(value)][0]]
        return self._constant(value, where) or self._object(value, where)

    def _constant(self, value: Any, where: str) -> Any:
        if value is ABSENT:
            return ["absent"]
        if isinstance(value, Raw):
            return ["raw", value.dtype, value.shape, base64.b64encode(value.data).decode()]
        if isinstance(value, Memory):
            data, home = value.data, self._homes[_storage_of(value.data)]
            return ["memory", home, data.shape, data.stride(), data.storage_offset()]
        if isinstance(value, np.generic):
            return ["scalar", freeze(value, where)]
        if isinstance(value, bytes):
            return ["bytes", base64.b64encode(value).decode()]
        if isinstance(value, torch.dtype):
            return ["dtype", str(value).removeprefix("torch.")]
        for name, kind in _FROM_TEXT.items():
            if isinstance(value, PurePath if kind is Path else kind):
                return ["text", name, str(value)]
        if isinstance(value, range | slice):
            return [type(value).__name__, self._value((value.start, value.stop, value.step), where)]
        if isinstance(value, enum.Enum):
            return ["member", self._value(type(value), where), value.name]
        if isinstance(value, tuple | frozenset):
            items = [self._value(item, f"{where}[{place}]") for place, item in enumerate(value)]
            return ["tuple", self._class_of(value, where), items]
        if isinstance(value, type | types.FunctionType):
            name = f"{userfile.label(value.__module__)}:{value.__qualname__}"
            if _look_up(name, self._snapshot) is not value:
                raise Unsavable(where, value)
            return ["named", name]
        return None

    def _object(self, value: Any, where: str) -> Any:
        kind = self._class_of(value, where)
        try:
            held = contents.read(value)
        except Exception:
            raise Unsavable(where, value) from None
        if HIDDEN in held:
            raise Unsavable(where, value)
        if MEMORY in held and not self.shares_memory(held[MEMORY]):
            del held[MEMORY]
        arguments = self._value(_arguments(value, held, self._uses_gpu), where)
        self._made[id(value)] = (len(self._made), value)
        parts = {
            k: self._value(v, where if k[0] == "(" else f"{where}.{k}") for k, v in held.items()
        }
        return ["new", kind, arguments, parts]

    def _class_of(self, value: Any, where: str) -> Any:
        try:
            return self._value(type(value), where)
        except Unsavable:
            raise Unsavable(where, value) from None


class Decoder:
    """Reads what an `Encoder` wrote. New tensors go to `device`, unless kept off a GPU."""

    def __init__(self, snapshot: Snapshot, device: torch.device) -> None:
        self._snapshot, self._device, self._made = snapshot, device, list[Any]()

    def decode(self, encoded: Any) -> Any:
        match encoded:
            case ["known", name]:
                return self._snapshot.objects[name]
            case ["id", name]:
                return id(self._snapshot.objects[name])
            case ["memory", name, shape, strides, offset]:
                home = self._snapshot.objects[name].detach()
                return Memory(home.as_strided(shape, strides, offset))
            case ["again", number]:
                return self._made[number]
            case ["absent"]:
                return ABSENT
            case ["raw", dtype, shape, data]:
                return Raw(dtype, tuple(shape), base64.b64decode(data))
            case ["scalar", frozen]:
                return thaw(frozen)
            case ["bytes", data]:
                return base64.b64decode(data)
            case ["dtype", name] if isinstance(getattr(torch, name), torch.dtype):
                return getattr(torch, name)
            case ["text", name, text]:
                return _FROM_TEXT[name](text)
            case ["range" | "slice" as kind, limits]:
                return (range if kind == "range" else slice)(*self.decode(limits))
            case ["member", kind, name]:
                return self.decode(kind)[name]
            case ["tuple", kind, items]:
                return _immutable(self.decode(kind), [*map(self.decode, items)])
            case ["named", name]:
                if not (found := _look_up(name, self._snapshot)):
                    raise KeyError(name)
                return found
            case ["new", kind, arguments, parts]:
                made = _blank(self.decode(kind), self.decode(arguments), self._device)
                self._made.append(made)
                for key, part in parts.items():
                    contents.write(made, key, self.decode(part))
                return made
        return encoded


def _storage_of(tensor: Tensor) -> tuple[int, torch.dtype]:
    return tensor.untyped_storage().data_ptr(), tensor.dtype


def _arguments(value: Any, held: dict[str, Any], uses_gpu: bool) -> tuple[Any, ...]:
    """Return what an object must be given when it is made, and take that out of `held`."""
    if isinstance(value, Tensor):
        return held.pop(VALUES), value.is_cpu and uses_gpu  # Then it is on the CPU on purpose.
    if isinstance(value, np.ndarray):
        return (held.pop(VALUES, value.shape),)
    if isinstance(value, np.random.Generator):
        return (held.pop("bit_generator"),)
    if isinstance(value, deque):
        return (), value.maxlen
    if isinstance(value, defaultdict):
        return (value.default_factory,)
    return (value.typecode,) if isinstance(value, array.array) else ()


def _blank(kind: Any, arguments: tuple[Any, ...], device: torch.device) -> Any:
    if issubclass(kind, Tensor):
        values = arguments[0].unpacked().to("cpu" if arguments[1] else device)
        return nn.Parameter(values, False) if issubclass(kind, nn.Parameter) else values
    if issubclass(kind, np.ndarray):
        (given,) = arguments
        return given.unpacked() if isinstance(given, Raw) else np.empty(given, object)
    if issubclass(kind, (np.random.Generator, array.array, *contents.GENERATORS)):
        return kind(*arguments)
    made = kind.__new__(kind)
    for base in (deque, defaultdict):
        if issubclass(kind, base):
            base.__init__(made, *arguments)
    return made


def _immutable(kind: Any, items: list[Any]) -> Any:
    if issubclass(kind, frozenset) or hasattr(kind, "_fields"):
        base: Any = frozenset if issubclass(kind, frozenset) else tuple
        return base.__new__(kind, items)
    return kind(items) if issubclass(kind, tuple) else None


def _look_up(name: str, snapshot: Snapshot) -> Any:
    """Find a class, or a function of the user's, among the modules that are already imported."""
    if name in _BY_NAME:
        return _BY_NAME[name]
    home, _, qualified = name.partition(":")
    files = [name for name in list(sys.modules)[::-1] if name.startswith(userfile.PREFIX)]
    modules = (sys.modules.get(each) for each in (home, *files) if userfile.label(each) == home)
    # One file may have been imported twice, by its path and by its module's name.
    for module in sorted(filter(None, modules), key=snapshot.follows, reverse=True):
        found: Any = module
        for part in qualified.split("."):
            found = vars(found).get(part) if hasattr(found, "__dict__") else None
        origin = getattr(found, "__module__", None) or ""
        if isinstance(found, type) and origin.startswith(_TRUSTED):
            return found
        if isinstance(found, type | types.FunctionType) and usercode.is_users(origin):
            return found
    return None
