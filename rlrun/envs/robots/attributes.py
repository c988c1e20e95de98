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
    """Saves those of these live attributes that have changed since this object was made.

    A constant is thereby left to the code, so an edit of it takes effect in a resumed run.
    """

    def __init__(self, values: dict[str, Any], ignored: tuple[str, ...]) -> None:
        self._values, self._ignored = values, ignored
        self._first = self._copy()
        self._first_bytes = {name: pickle.dumps(each) for name, each in self._first.items()}

    def save(self) -> Saved:
        return {
            k: x for k, x in self._copy().items() if pickle.dumps(x) != self._first_bytes.get(k)
        }

    def restore(self, saved: Saved) -> None:
        """Put the values back. Arrays are filled in place, since they may be views of others."""
        _restore(self._values, self._first | saved, in_place=True)

    def separate(self, saved: Saved) -> None:
        """Replace the arrays that have lost their values, by sharing memory with another."""
        _restore(self._values, self._first | saved, in_place=False)

    def _copy(self) -> Saved:
        return _copy({k: x for k, x in self._values.items() if k not in self._ignored})


def _copy(values: dict[Any, Any], depth: int = 0) -> Saved:
    """Copy the numbers, arrays and generators, also from within the user's own objects.

    Anything else, such as a model, and any array that is read-only, counts as constant.
    """
    saved: Saved = {}
    for name, value in values.items():
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            if value.flags.writeable:
                saved[name] = "array", value.copy()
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
            if not _is_plain(now) or freeze(now, "") != value or name not in values:
                values[name] = thaw(value)
        elif not _can_hold(now, value):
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
