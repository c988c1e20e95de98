"""Saving and restoring whatever a task keeps in its attributes."""

from contextlib import suppress
from typing import Any

import numpy as np

from rlrun.data.values import freeze, thaw
from rlrun.errors import RunError
from rlrun.system import usercode

_DEEPEST = 4


def save(values: dict[Any, Any], depth: int = 0) -> dict[Any, Any]:
    """Copy the numbers, arrays and generators, also from within the user's own objects.

    Anything else, such as a model, and any array that is read-only, counts as constant.
    """
    saved: dict[Any, Any] = {}
    for name, value in values.items():
        if isinstance(value, np.ndarray) and not value.flags.writeable:
            continue
        if isinstance(value, np.random.Generator):
            saved[name] = "generator", value.bit_generator.state
        elif (parts := _parts_of(value)) is not None and depth < _DEEPEST:
            saved[name] = "parts", save(parts, depth + 1)
        else:
            with suppress(RunError):
                saved[name] = (
                    "value",
                    value.copy() if type(value) is np.ndarray else thaw(freeze(value, "")),
                )
    return saved


def restore(values: Any, saved: dict[Any, Any]) -> None:
    """Put back what `save` gave. Arrays are filled in place, since they may be views of others."""
    for name, (kind, value) in saved.items():
        now = values.get(name)
        if kind == "generator":
            values[name] = now = now or np.random.default_rng()
            now.bit_generator.state = value
        elif kind == "parts":
            parts = _parts_of(values.setdefault(name, {}))
            if parts is None:
                parts = values[name] = {}
            for gone in save(parts).keys() - value.keys():
                del parts[gone]
            restore(parts, value)
        elif _can_hold(now, value):
            now[...] = value
        else:
            values[name] = thaw(freeze(value, ""))
    # Two names may share an array here that had one each there.
    for name, (_, value) in saved.items():
        if isinstance(value, np.ndarray) and values[name].tobytes() != value.tobytes():
            values[name] = value.copy()


def _parts_of(value: Any) -> Any:
    """Return the live dict in which a dict, or an object of the user's own class, has its parts."""
    if isinstance(value, dict):
        return value
    return getattr(value, "__dict__", None) if usercode.is_users(type(value).__module__) else None


def _can_hold(now: Any, value: Any) -> bool:
    if not (isinstance(now, np.ndarray) and isinstance(value, np.ndarray)):
        return False
    return now.flags.writeable and (now.shape, now.dtype) == (value.shape, value.dtype)
