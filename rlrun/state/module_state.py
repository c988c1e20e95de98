"""A module's whole state as named arrays, which files and shared memory can hold."""

import json
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.data.spec import PYTHON_STATE, Arrays
from rlrun.data.values import as_array
from rlrun.errors import InputError
from rlrun.state import contents
from rlrun.state.contents import DRAWS, GRAD, HIDDEN, MEMORY, REQUIRES_GRAD, VALUES, Raw
from rlrun.state.encoding import Decoder, Encoder, Unsavable
from rlrun.state.own_globals import OwnGlobals
from rlrun.state.snapshot import BOOKKEEPING, Slot, Snapshot

_OF_LEARNING = (GRAD, REQUIRES_GRAD, *contents.GRAD_HOOKS, "training")
# A module's hooks are keyed by a count of all hooks in the process.
_HOOKS = ("_hooks", "_hooks)", "_hooks_with_kwargs", "_hooks_always_called")
_LARGEST_GLOBAL = 1_000_000  # Bytes. A larger global array is taken to come from a file.


class ModuleState:
    """Reads and loads the parameters and buffers of a module, which it takes to be fixed."""

    def __init__(self, module: nn.Module) -> None:
        self._module, self._tensors = module, _registered(module)
        for name in (name for name, x in self._tensors.items() if nn.parameter.is_lazy(x)):
            raise InputError(
                f"self.{name} is lazy, and has no shape yet. Call its module once in the "
                "constructor, or give the layer its sizes."
            )
        self._layouts = {name: _layout(tensor) for name, tensor in self._tensors.items()}
        self._views = {  # numpy copies a small array in a fraction of torch's time.
            name: tensor.detach().numpy()
            for name, tensor in self._tensors.items()
            if tensor.is_cpu and tensor.dtype is not torch.bfloat16
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # A copy of the module is not followed.

    def read(self, also: Collection[Slot] = ()) -> Arrays:
        """Return the present state. On the CPU, its arrays are the tensors' own memory."""
        views = self._views
        return {k: views[k] if k in views else as_array(x) for k, x in self._tensors.items()}

    def read_own(self, loaded: Arrays) -> Arrays:
        """Return what acting has changed since `loaded` was loaded, for the next `load`."""
        return {}

    def load(self, arrays: Arrays, own: Arrays | None = None) -> None:
        """Put the module in this state, whatever state it was in."""
        self._check_fit(arrays)
        for name, tensor in self._tensors.items():
            if name in self._views:
                self._views[name][...] = arrays[name]
            else:
                tensor.detach().copy_(torch.tensor(arrays[name]))

    def keep(self, stored: Iterable[Arrays]) -> None:
        """Go on storing the globals that these states have, whether or not they change again."""

    def alteration(self) -> str | None:
        """Name something that a recording of the module, as it was built, would now get wrong."""
        return None

    def unlike(self, other: "ModuleState") -> set[Slot]:
        """Return the slots of Python state in which the two modules were built to differ."""
        return set()

    def in_use(self) -> AbstractContextManager[None]:
        """Enter this around the module's code, and around `read` and `alteration`."""
        return nullcontext()

    def _check_fit(self, arrays: Arrays) -> None:
        names = arrays.keys() - {PYTHON_STATE}
        problems = [f"{name} is not in the network" for name in names - self._tensors.keys()]
        for name, (shape, _) in self._layouts.items():
            if (saved := arrays[name].shape if name in names else "missing") != shape:
                problems.append(f"{name} is {saved} there and {shape} here")
        if problems:
            listed = "; ".join(problems[:3])
            raise InputError(f"The saved weights do not fit the network as it now is: {listed}.")


class UsersState(ModuleState):
    """The state of a module with a user's code in it, which may keep state anywhere.

    The module must be as its constructor left it. Beyond its parameters and buffers, only what has
    changed since is stored, so an attribute that copies a setting follows that setting on a resume.
    A module that `only_acts` stays in eval mode, and has no gradients.
    """

    def __init__(self, module: nn.Module, only_acts: bool) -> None:
        super().__init__(module)
        self._snapshot = snapshot = Snapshot(module, [*self._tensors.values()])
        for name, value in snapshot.unsavable.items():
            raise Unsavable(name, value)
        self._only_acts, self._ignored = only_acts, _OF_LEARNING if only_acts else ()
        self._globals = OwnGlobals(snapshot)
        self._first_buffers = {
            name: as_array(tensor).copy()
            for name, tensor in self._tensors.items()
            if only_acts and not isinstance(tensor, nn.Parameter)
        }
        # These are stored even if unchanged: another process may draw them anew as it imports.
        self._kept = {
            (name, key)
            for (name, key), value in snapshot.everything().items()
            if name in snapshot.shared
            and (key == DRAWS or (key == VALUES and len(value.data) <= _LARGEST_GLOBAL))
        }

    def read(self, also: Collection[Slot] = ()) -> Arrays:
        snapshot, arrays = self._snapshot, {}
        changes, renamed = snapshot.changes(), dict[int, str | None]()
        successors = self._successors()
        for name, built in self._tensors.items():
            tensor, own_name = successors.get(id(built), built), str(snapshot.name_of(built))
            if tensor is not built:  # It is stored as if the constructor had made it.
                renamed |= {id(built): None, id(tensor): own_name}
                changes |= {(own_name, k): v for k, v in contents.read(tensor, False).items()}
                del changes[own_name, MEMORY]
            if _layout(tensor) == self._layouts[name]:
                arrays[name] = as_array(tensor)
            else:  # Arrays keep their shapes, so this tensor goes with the Python state.
                shape, dtype = self._layouts[name]
                arrays[name] = as_array(torch.zeros(shape, dtype=dtype))
                changes[own_name, VALUES] = Raw.of(built)
        if successors:
            changes = {
                slot: value
                for slot, value in changes.items()
                if not contents.same(value, _replaced(snapshot.first(slot), successors))
            }
        # A global that is back at its first value here may have another in the next process.
        self._kept |= {slot for slot in changes if slot[0] in snapshot.shared}
        changes |= {slot: snapshot.current(slot) for slot in {*self._kept, *also} - changes.keys()}
        return arrays | {PYTHON_STATE: self._encoded(changes, renamed)}

    def read_own(self, loaded: Arrays) -> Arrays:
        given, now = _slots_in(loaded), _registered(self._module)
        changes = {k: value for k, value in self._snapshot.changes().items() if k not in given}
        buffers = {name: as_array(now[name]) for name in self._first_buffers if name in now}
        own = {k: x.copy() for k, x in buffers.items() if not _equal(x, loaded[k])}
        return own | ({PYTHON_STATE: self._encoded(changes, {})} if changes else {})

    def load(self, arrays: Arrays, own: Arrays | None = None) -> None:
        """Where the learner and the acting both change a value, the learner's counts."""
        own = own or {}
        untouched = {
            name: own[name]
            for name, first in self._first_buffers.items()
            if name in own and own[name].shape == first.shape and _equal(arrays[name], first)
        }
        with self.in_use():
            self._snapshot.revert()
            super().load(arrays | untouched)
            if any([self._apply(own), self._apply(arrays)]) and self._only_acts:
                self._module.eval().requires_grad_(False)  # It may have been given new parts.
        self.keep([arrays])

    def keep(self, stored: Iterable[Arrays]) -> None:
        slots = (slot for arrays in stored for slot in _slots_in(arrays))
        self._kept |= {slot for slot in slots if slot[0] in self._snapshot.shared}

    def alteration(self) -> str | None:
        return self._snapshot.alteration(self._ignored)

    def in_use(self) -> AbstractContextManager[None]:
        return self._globals.in_use()

    def unlike(self, other: ModuleState) -> set[Slot]:
        assert isinstance(other, UsersState)
        ours, theirs = self._snapshot.everything(), other._snapshot.everything()

        def text(state: UsersState, slot: Slot, value: Any) -> str:
            return json.dumps(Encoder(state._snapshot, {}).encode(slot, value))

        return {
            (name, key)
            for name, key in ours.keys() & theirs.keys()
            if not (key in (MEMORY, HIDDEN) or name.endswith(_HOOKS))
            and name not in self._snapshot.shared
            and text(self, (name, key), ours[name, key])
            != text(other, (name, key), theirs[name, key])
        }

    def _successors(self) -> dict[int, Tensor]:
        """Return the new tensors that have taken the place of built ones, by the ids of those.

        A built tensor that is still in use somewhere, such as in a layer that moved, has none.
        """
        now, found = _registered(self._module), dict[int, Tensor]()
        for name, built in self._tensors.items():
            new = now.get(name)
            if new is None or self._snapshot.name_of(new) or any(new is x for x in found.values()):
                continue
            if type(new) is type(built) and _layout(new) == self._layouts[name]:
                found.setdefault(id(built), new)
        if not found:
            return found
        in_use = Snapshot(self._module, [*now.values(), *self._tensors.values()])
        return {address: new for address, new in found.items() if not in_use.name_at(address)}

    def _encoded(self, changes: dict[Slot, Any], renamed: dict[int, str | None]) -> np.ndarray:
        encoder = Encoder(self._snapshot, renamed)
        slots = sorted(
            slot
            for slot, value in changes.items()
            if slot[1] not in self._ignored and (slot[1] != MEMORY or encoder.shares_memory(value))
        )
        slots.sort(key=lambda slot: slot[1] == GRAD)  # A gradient must fit its tensor's new shape.
        text = json.dumps([encoder.encode(slot, changes[slot]) for slot in slots])
        return np.frombuffer(text.encode(), "uint8")

    def _apply(self, arrays: Arrays) -> bool:
        device = next((tensor.device for tensor in self._tensors.values()), torch.device("cpu"))
        decoder, entries = Decoder(self._snapshot, device), _entries(arrays)
        try:
            self._snapshot.write({(name, key): decoder.decode(x) for name, key, x in entries})
        except KeyError as error:
            raise InputError(
                f"The saved state does not fit the code as it now is, which has no {error.args[0]}."
            ) from None
        return bool(entries)


def follow(module: nn.Module, has_users_code: bool, only_acts: bool = False) -> None:
    """Begin to follow the state of a module that has just been built, for `state_of`."""
    state = UsersState(module, only_acts) if has_users_code else ModuleState(module)
    vars(module)[BOOKKEEPING] = state


def state_of(module: nn.Module) -> ModuleState:
    return vars(module).get(BOOKKEEPING) or ModuleState(module)


def first_state(module: nn.Module, twin: nn.Module) -> Arrays:
    """Read a new module, with what building it again would not give, as where a seed is missing.

    `twin` is a second module that was built in the same way.
    """
    return (state := state_of(module)).read(also=state.unlike(state_of(twin)))


def is_overwritten(first: nn.Module, second: nn.Module, stored: Arrays) -> bool:
    """Whether loading `stored` would undo some difference between two new modules."""
    ours, theirs = state_of(first), state_of(second)
    if any(key != DRAWS for _, key in ours.unlike(theirs) & _slots_in(stored)):
        return True
    one, other = ModuleState.read(ours), ModuleState.read(theirs)
    return one.keys() != other.keys() or not all(_equal(one[name], other[name]) for name in one)


def without_empty_state(arrays: Arrays) -> Arrays:
    return {name: x for name, x in arrays.items() if name != PYTHON_STATE or _entries(arrays)}


def _registered(module: nn.Module) -> dict[str, Tensor]:
    found = module.state_dict(keep_vars=True)
    return {name: value for name, value in found.items() if isinstance(value, Tensor)}


def _replaced(value: Any, successors: dict[int, Tensor]) -> Any:
    if type(value) is tuple:
        return tuple(_replaced(item, successors) for item in value)
    return successors.get(id(value), value)


def _layout(tensor: Tensor) -> tuple[tuple[int, ...], torch.dtype]:
    return tuple(tensor.shape), tensor.dtype


def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and first.tobytes() == second.tobytes()


def _entries(arrays: Arrays) -> list[list[Any]]:
    return json.loads(arrays[PYTHON_STATE].tobytes() or "[]") if PYTHON_STATE in arrays else []


def _slots_in(arrays: Arrays) -> set[Slot]:
    return {(name, key) for name, key, _ in _entries(arrays)}
