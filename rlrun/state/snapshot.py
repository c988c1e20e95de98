"""Finding every object in which a module could keep state, and noticing when one changes."""

import enum
import functools
import io
import logging
import operator
import queue
import re
import threading
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn

from rlrun.state import contents
from rlrun.state.code_names import global_names, imported_by
from rlrun.state.contents import ABSENT, ITEMS, Globals, Memory, Raw
from rlrun.system import usercode, userfile
from rlrun.system.fingerprint import names_in

Slot = tuple[str, str]  # An object's name, and the key of one of its contents.

ROOT = "self"
BOOKKEEPING = "_rlrun_state"  # The attribute in which rlrun itself follows a module's state.
VALUE_TYPES = (
    *(type(None), bool, int, float, complex, str, bytes, range, slice, Decimal, Fraction, PurePath),
    *(np.generic, np.dtype, torch.dtype, torch.device, enum.Enum, Raw, Memory),
)
# These are code, or else they hold nothing that a result could depend on.
_STATELESS = (
    *(type, types.ModuleType, types.BuiltinFunctionType, types.MethodDescriptorType, np.ufunc),
    *(types.WrapperDescriptorType, types.MemberDescriptorType, types.GetSetDescriptorType),
    *(types.FunctionType, types.MethodType, functools.partial, staticmethod, classmethod, property),
    *(logging.Logger, re.Pattern, weakref.ref, threading.Condition, type(threading.Lock())),
    *(type(threading.RLock()), operator.itemgetter, operator.attrgetter, types.GenericAlias),
)
_OUR_CONSTANTS = ("rlrun.config.", "rlrun.data.")
_ALWAYS_OPENED = (
    *(nn.Module, Tensor, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, np.ndarray),
    *(np.random.Generator, queue.Queue, types.CellType, Globals),
    *(*contents.CONTAINERS, *contents.GENERATORS),
)


class Snapshot:
    """The contents of every object that `root` leads to, as they are now.

    It follows attributes and containers to any depth. In the user's own code it also follows
    classes, closures, default arguments, and the global variables that the code names. Each object
    is named by the shortest way to it, so two equal modules name theirs alike.

    The values of the tensors in `unread` are not copied, and changes to them go unnoticed.
    """

    def __init__(self, root: Any, unread: Iterable[Tensor] = ()) -> None:
        self.objects: dict[str, Any] = {}
        self.unsavable: dict[str, Any] = {}
        self.shared: set[str] = set()  # Those that other instances in this process reach too.
        self._names: dict[int, str] = {}
        self._contents: dict[str, dict[str, Any]] = {}
        self._unread, self._files = {id(tensor) for tensor in unread}, dict[int, Globals]()
        own, shared = deque([(ROOT, root)]), deque[tuple[str, Any]]()
        while own or shared:
            is_shared = not own
            for name, child, leaves_instance in self._visit(*(own or shared).popleft(), is_shared):
                (shared if is_shared or leaves_instance else own).append((name, child))

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.objects.items() if contents.is_dense(value)}

    def name_of(self, value: Any) -> str | None:
        return self._names.get(id(value))

    def name_at(self, address: int) -> str | None:
        """Name the object whose `id` this number is, if there is one."""
        return self._names.get(address)

    def follows(self, module: types.ModuleType) -> bool:
        return id(vars(module)) in self._files

    def first(self, slot: Slot) -> Any:
        return self._contents[slot[0]].get(slot[1], ABSENT)

    def everything(self) -> dict[Slot, Any]:
        return {(name, k): v for name, held in self._contents.items() for k, v in held.items()}

    def changes(self, names: Collection[str] | None = None) -> dict[Slot, Any]:
        """Return what each slot that has changed now holds, in all objects or in those named."""
        found = {}
        for name in self._contents if names is None else sorted(self._contents.keys() & names):
            owner, before = self.objects[name], self._contents[name]
            if type(owner) is OrderedDict and not owner and not before[ITEMS]:
                continue  # A shortcut, since every module has a dozen of these for its hooks.
            now = self._read(owner)
            for key in (*before, *(key for key in now if key not in before)):
                if not contents.same(before.get(key, ABSENT), value := now.get(key, ABSENT)):
                    found[name, key] = value
        return found

    def alteration(self, ignored: Collection[str] = ()) -> str | None:
        """Name the first change that a trace would miss: any but one to a tensor's own values."""
        for name, key in self.changes():
            is_own_tensor = isinstance(self.objects[name], Tensor) and name not in self.shared
            if key not in ignored and not (key == contents.VALUES and is_own_tensor):
                return self.describe((name, key))
        return None

    def current(self, slot: Slot) -> Any:
        return self._read(self.objects[slot[0]]).get(slot[1], ABSENT)

    def write(self, changes: dict[Slot, Any]) -> None:
        for (name, key), value in changes.items():
            contents.write(self.objects[name], key, value)

    def revert(self, names: Collection[str] | None = None) -> None:
        """Put back what all objects held, or those named."""
        for _ in range(2):  # Moving a tensor back to its old memory may uncover other values.
            changed = self.changes(names)
            self.write({(name, k): self._contents[name].get(k, ABSENT) for name, k in changed})
            if not any(key == contents.MEMORY for _, key in changed):
                return

    def describe(self, slot: Slot) -> str:
        """Name a slot as the user's code would."""
        name, key = slot
        if key == ITEMS and name.endswith(("._buffers", "._parameters", "._modules")):
            before, now = self._contents[name][key], self.objects[name]
            old = dict(zip(before[::2], before[1::2], strict=True))
            key = next((k for k in (*now, *old) if now.get(k) is not old.get(k)), ITEMS)
            name = name.rpartition(".")[0]
        if key == contents.GRAD:
            return f"{name}.grad"
        if isinstance(self.objects.get(name), Globals):
            return f"{name}:{key}"
        return name if key.startswith("(") or key == "cell_contents" else f"{name}.{key}"

    def _read(self, owner: Any) -> dict[str, Any]:
        found = contents.read(owner, id(owner) not in self._unread)
        found.pop(BOOKKEEPING, None)
        return found

    def _visit(self, name: str, value: Any, is_shared: bool) -> Iterator[tuple[str, Any, bool]]:
        """Note an object. Yield those that it leads to, and whether all instances share each."""
        if isinstance(value, VALUE_TYPES) or id(value) in self._names:
            return
        if isinstance(value, tuple | frozenset):
            yield from ((f"{name}[{place}]", item, False) for place, item in enumerate(value))
            return
        is_users = _is_users(value)
        if isinstance(value, type) and is_users:
            name = f"{userfile.label(value.__module__)}:{value.__qualname__}"
        name = self._register(name, value, is_shared)
        yield from self._code_in(name, value, is_users)
        if isinstance(value, _STATELESS) and not (is_users and _has_attributes(value)):
            return
        if _is_constant(value):
            return
        if not (is_users or isinstance(value, _ALWAYS_OPENED) or _can_be_copied(value)):
            # A global that cannot be copied, such as a log file, is an output and not state.
            is_iterator = hasattr(value, "__next__") and not isinstance(value, io.IOBase)
            if is_iterator or not is_shared:
                self.unsavable[name] = value
            return
        held = self._contents[name] = self._read(value)
        if isinstance(value, nn.Module):  # First, so that they are named as in a state_dict.
            groups = (value._parameters, value._buffers, value._modules)
            yield from (
                (f"{name}.{key}", part, False) for group in groups for key, part in group.items()
            )
        for key, part in held.items():
            if key == ITEMS:
                yield from ((each, item, False) for each, item in _items(name, value, part))
            else:
                yield name if key == "cell_contents" else f"{name}.{key}", part, False

    def _register(self, name: str, value: Any, is_shared: bool) -> str:
        while name in self.objects:
            name += "'"
        self.objects[name], self._names[id(value)] = value, name
        if is_shared:
            self.shared.add(name)
        return name

    def _code_in(self, name: str, value: Any, is_users: bool) -> Iterator[tuple[str, Any, bool]]:
        """Yield what a function, a method or a class leads to, and an instance's class."""
        if isinstance(value, types.FunctionType) and is_users:
            for variable, cell in zip(
                value.__code__.co_freevars, value.__closure__ or (), strict=True
            ):
                yield f"{name}.{variable}", cell, False
            yield f"{name}.defaults", (value.__defaults__, value.__kwdefaults__), False
            code, namespace = value.__code__, value.__globals__
            yield from self._globals_in(namespace, global_names(code), names_in(code))
            for module in imported_by(value):
                yield from self._variables_of(module, names_in(code))
        elif isinstance(value, type):
            yield from ((name, base, True) for base in value.__bases__ if is_users)
        elif isinstance(value, _STATELESS):
            for part in ("__func__", "__self__", "__wrapped__", "func", "args", "keywords", "fget"):
                if not isinstance(value, types.ModuleType) and hasattr(value, part):
                    yield f"{name}.{part}", getattr(value, part), False
        elif is_users:
            yield name, type(value), True

    def _globals_in(
        self, namespace: dict[str, Any], names: list[str], attributes: list[str]
    ) -> Iterator[tuple[str, Any, bool]]:
        if id(namespace) not in self._files:
            file = self._files[id(namespace)] = Globals(namespace, {})
            label = userfile.label(namespace.get("__name__", ""))
            self._contents[self._register(label, file, True)] = {}
        file = self._files[id(namespace)]
        label, new = self._names[id(file)], [name for name in names if name not in file.names]
        file.names |= dict.fromkeys(new)
        self._contents[label] = self._read(file)
        for name in (name for name in new if name in namespace):
            yield f"{label}:{name}", namespace[name], True
        for value in (namespace.get(name) for name in names):  # As in `helpers.COUNT += 1`.
            if isinstance(value, types.ModuleType):
                yield from self._variables_of(value, attributes)

    def _variables_of(
        self, module: types.ModuleType, attributes: list[str]
    ) -> Iterator[tuple[str, Any, bool]]:
        """Yield the variables of a user's module that code with these attribute names may reach."""
        if not usercode.is_users(module.__name__):
            return
        if "getattr" in attributes:
            attributes = [*attributes, *(name for name in vars(module) if name[:2] != "__")]
        known = self._files.get(id(vars(module)))
        if not known or not known.names.keys() >= set(attributes):
            yield from self._globals_in(vars(module), attributes, attributes)


@contextmanager
def undone(root: Any) -> Iterator[Snapshot]:
    """Undo all that the block does to the objects that `root` leads to."""
    snapshot = Snapshot(root)
    try:
        yield snapshot
    finally:
        snapshot.revert()


def move_tensors(root: Any, device: torch.device) -> None:
    """Move every tensor of `root`'s own, in place. `Module.to` knows only the registered ones."""
    snapshot, moved = Snapshot(root), dict[int, torch.UntypedStorage]()
    tensors = [x for name, x in snapshot.tensors.items() if name not in snapshot.shared]
    # Whole storages move, so that a view still shows its base. All are held meanwhile.
    for tensor, storage in [(x, x.untyped_storage()) for x in tensors if x.device != device]:
        if (address := storage.data_ptr()) not in moved:
            moved[address] = storage.to(device=device)
        blank = torch.empty(0, dtype=tensor.dtype, device=device)
        tensor.data = blank.set_(
            moved[address], tensor.storage_offset(), tensor.shape, tensor.stride()
        )


def _is_users(value: Any) -> bool:
    if isinstance(value, types.FunctionType):  # A decorator may have given it another __module__.
        return usercode.is_users(value.__globals__.get("__name__", ""))
    return usercode.is_users((value if isinstance(value, type) else type(value)).__module__)


def _has_attributes(value: Any) -> bool:
    return isinstance(value, type | types.FunctionType)


def _is_constant(value: Any) -> bool:
    """Whether it is a spec, a config, or one of torch's handles on compiled code."""
    kind = type(value)
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        return any(base.__module__.startswith(_OUR_CONSTANTS) for base in kind.__mro__)
    is_torchs = kind.__module__ == "torch" or kind.__module__.startswith(("torch._", "torch.jit"))
    return is_torchs and not isinstance(value, _ALWAYS_OPENED)


def _can_be_copied(value: Any) -> bool:
    if hasattr(value, "__next__") and contents.has_hidden_state(type(value)):
        return False
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return not isinstance(value, io.IOBase)


def _items(name: str, owner: Any, items: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    if not isinstance(owner, dict):
        yield from ((f"{name}[{place}]", item) for place, item in enumerate(items))
        return
    for place, (key, item) in enumerate(zip(items[::2], items[1::2], strict=True)):
        yield f"{name}.keys[{place}]", key
        # Only text names an item, since other keys, such as a hook's, differ between processes.
        yield f"{name}[{repr(key) if isinstance(key, str) else place}]", item
