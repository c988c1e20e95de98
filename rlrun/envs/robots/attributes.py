"""Saving and restoring whatever a task keeps in its attributes."""

import pickle
from typing import Any

import numpy as np

from rlrun.data.values import freeze, thaw
from rlrun.errors import RunError
from rlrun.system import usercode

Saved = dict[Any, tuple[str, Any]]  # By name, the kind of each value and a copy of it.
_DEEPEST = 4


class Attributes:
    """Saves what has changed in a task's attributes since this object was made.

    A constant is thereby left to the code, so an edit of it takes effect in a resumed run.
    """

    def __init__(self, task: Any, ignored: tuple[str, ...]) -> None:
        self._values, self._ignored = vars(task), ignored
        # Research code keeps its settings in dicts of the class, and changes them in place.
        kinds = (kind for kind in type(task).__mro__[::-1] if usercode.is_users(kind.__module__))
        self._of_class = {
            k: x
            for kind in kinds
            for k, x in vars(kind).items()
            if k[:2] != "__" and not callable(x)
        }
        self._first = self._copy()

    def save(self) -> Saved:
        return _changes(self._first, self._copy())

    def restore(self, saved: Saved) -> None:
        """Put the values back. Arrays are filled in place, since they may be views of others."""
        self._restore(saved, in_place=True)

    def separate(self, saved: Saved) -> None:
        """Replace the arrays that have lost their values, by sharing memory with another."""
        self._restore(saved, in_place=False)

    def _restore(self, saved: Saved, in_place: bool) -> None:
        whole = _with_changes(self._first, saved)
        for gained in self._copy()["own"][1].keys() - whole["own"][1].keys():
            del self._values[gained]
        _restore(self._of_class, whole["class"][1], in_place)
        _restore(self._values, whole["own"][1], in_place)

    def _copy(self) -> Saved:
        own = {name: value for name, value in self._values.items() if name not in self._ignored}
        return {"own": ("parts", _copy(own)), "class": ("parts", _copy(self._of_class))}


def _changes(first: Saved, now: Saved) -> Saved:
    changes: Saved = {name: ("gone", None) for name in first if name not in now}
    for name, (kind, value) in now.items():
        if name in first and kind == first[name][0] == "parts":
            changes[name] = kind, _changes(first[name][1], value)
        elif name not in first or pickle.dumps((kind, value)) != pickle.dumps(first[name]):
            changes[name] = kind, value
    return changes


def _with_changes(first: Saved, changes: Saved) -> Saved:
    whole = first | changes
    for name, (kind, value) in changes.items():
        if kind == "gone":
            del whole[name]
        elif name in first and kind == first[name][0] == "parts":
            whole[name] = kind, _with_changes(first[name][1], value)
    return whole


def _copy(values: dict[Any, Any], depth: int = 0) -> Saved:
    """Copy the numbers, arrays and generators, also from within the user's own objects.

    Anything else, such as a model, and any array that is read-only, counts as constant.
    """
    saved: Saved = {}
    for name, value in values.items():
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            if value.flags.writeable:
                saved[name] = "array" if value.base is None else "view", value.copy()
        elif isinstance(value, np.random.Generator):
            saved[name] = "generator", value.bit_generator.state
        elif not isinstance(value, dict) and _is_plain(value):
            saved[name] = "value", freeze(value, "")
        elif (parts := _parts_of(value)) is not None and depth < _DEEPEST:
            saved[name] = "parts", _copy(parts, depth + 1)
    return saved


def _restore(values: dict[Any, Any], saved: Saved, in_place: bool) -> None:
    for name, (kind, value) in saved.items():
        now: Any = values.get(name)
        if kind == "parts":
            if (parts := _parts_of(now)) is None:
                parts = values[name] = {}
            for gone in _copy(parts).keys() - value.keys():
                del parts[gone]
            _restore(parts, value, in_place)
        elif kind == "generator":
            values[name] = now = now or np.random.default_rng()
            now.bit_generator.state = value
        elif kind == "value":
            if name in values and _is_plain(now) and freeze(now, "") == value:
                continue
            if isinstance(now, list) and isinstance(items := thaw(value), list):
                now[:] = items
            else:
                values[name] = thaw(value)
        elif not _can_hold(now, value) or (kind == "array" and now.base is not None):
            values[name] = value.copy()
        elif in_place:
            now[...] = value
        elif now.tobytes() != value.tobytes():
            values[name] = value.copy()


def _is_plain(value: Any) -> bool:
    try:
        freeze(value, "")
    except RunError:
        return False
    return True


def _parts_of(value: Any) -> Any:
    """Return the parts of a dict, of a list of objects, or of an object of the user's own class."""
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    return getattr(value, "__dict__", None) if usercode.is_users(type(value).__module__) else None


def _can_hold(now: Any, value: np.ndarray) -> bool:
    is_open = isinstance(now, np.ndarray) and now.flags.writeable
    return is_open and (now.shape, now.dtype) == (value.shape, value.dtype)
