"""Telling whether a class or function that no file supplies is the one that it was."""

import functools
import hashlib
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_DEEPEST = 12


def fingerprint(target: Any) -> str:
    """Hash an object's code and the plain values that it uses, but not its place in its file."""
    return hashlib.sha256("\n".join(_facts(target, set(), 0)).encode(errors="replace")).hexdigest()


def _facts(value: Any, seen: set[int], depth: int) -> Iterator[str]:
    if isinstance(value, bool | int | float | str | bytes | np.generic | None):
        yield repr(value)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield hashlib.sha256(value.tobytes()).hexdigest()
    elif depth < _DEEPEST and id(value) not in seen:
        for part in _parts(value):
            yield from _facts(part, seen | {id(value)}, depth + 1)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, Mapping):
        return [part for pair in value.items() for part in pair]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType | staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, type | types.FunctionType) and _is_importable(value):
        return [value.__module__, value.__qualname__]
    if isinstance(value, types.FunctionType):
        named = [value.__globals__.get(name) for name in names_in(value.__code__)]
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, named, cells]
    if isinstance(value, type):
        own = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("_")}
        return [value.__bases__, own]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    return [type(value), {k: v for k, v in getattr(value, "__dict__", {}).items() if k[:1] != "_"}]


def _is_importable(value: Any) -> bool:
    return value.__module__ != "__main__" and "<" not in value.__qualname__


def names_in(code: types.CodeType) -> list[str]:
    """List the globals and attributes that this code and its inner functions name."""
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*code.co_names, *(name for each in inner for name in names_in(each))]
