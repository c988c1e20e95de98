"""Declaring settings as dataclass fields, and reading them from what people type."""

import dataclasses
import functools
import math
import operator
import typing
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from rlrun.core.errors import InputError, suggest

T = TypeVar("T")
Tree = dict[str, Any]

_LIMITS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}


def setting(default: T, meaning: str, **limits: float) -> T:
    """A field with its help text and its range: `at_least`, `above`, `at_most` or `below`."""
    metadata = {"meaning": meaning, "limits": limits}
    if isinstance(default, dict):
        return typing.cast(T, dataclasses.field(default_factory=default.copy, metadata=metadata))
    return dataclasses.field(default=default, metadata=metadata)


def parse(schema: type[T], given: Any, prefix: str = "", **sections: type) -> T:
    """Build the dataclass `schema` from nested values. `sections` replaces a field's type."""
    fields = {field.name: field for field in dataclasses.fields(schema)}  # type: ignore[arg-type]
    if not isinstance(given, Mapping):
        example = prefix + next(iter(fields))
        raise InputError(f"{prefix[:-1]} is a group of settings. Set one of them, as in {example}.")
    hints = typing.get_type_hints(schema) | sections
    for name in given.keys() - fields.keys():
        known = [key for key, _ in describe(schema, prefix, **sections)]
        key = next(iter(flatten({name: given[name]}, prefix)), f"{prefix}{name}")
        nested = [other for other in known if other.endswith(f".{name}")]
        advice = f"Did you mean {nested[0]}?" if nested else suggest(key, known)
        raise InputError(f"There is no setting {key}. {advice or 'Try --help.'}")
    values = {}
    for name, field in fields.items():
        if dataclasses.is_dataclass(hints[name]):
            values[name] = parse(hints[name], given.get(name, {}), f"{prefix}{name}.")
        elif name in given:
            values[name] = _convert(prefix + name, given[name], hints[name])
            _check_range(prefix + name, values[name], field.metadata.get("limits", {}))
    return schema(**values)


def describe(
    schema: type, prefix: str = "", **sections: type
) -> Iterator[tuple[str, dataclasses.Field[Any]]]:
    """Every dotted key of a schema, with its field."""
    hints = typing.get_type_hints(schema) | sections
    for field in dataclasses.fields(schema):
        if dataclasses.is_dataclass(hints[field.name]):
            yield from describe(hints[field.name], f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


def to_tree(value: Any) -> Any:
    """Settings as the dicts, lists and scalars that YAML and JSON can hold."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: to_tree(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_tree(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def flatten(tree: Mapping[str, Any], prefix: str = "", separator: str = ".") -> Tree:
    flat: Tree = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}{separator}", separator)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nest(flat: Mapping[str, Any], separator: str = ".") -> Tree:
    tree: Tree = {}
    for key, value in flat.items():
        *parents, name = key.split(separator)
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    return tree


def merge(*layers: Mapping[str, Any]) -> Tree:
    """Nested settings laid over one another; later layers win."""
    merged: Tree = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.get(key)
            both_nested = isinstance(value, Mapping) and isinstance(below, dict)
            merged[key] = merge(merged[key], value) if both_nested else value
    return merged


@functools.cache
def _adapter(hint: Any) -> Any:
    import pydantic  # Slow to import, and only the orchestrator's start needs it.

    rules = pydantic.ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
    return pydantic.TypeAdapter(hint, config=rules)


def _convert(key: str, value: Any, hint: Any) -> Any:
    if isinstance(value, bool) and bool not in (hint, *typing.get_args(hint)):
        raise InputError(f"{key}={value} is not valid: it should not be true or false.")
    if hasattr(value, "__fspath__"):
        value = str(value)
    try:
        return _adapter(hint).validate_python(to_tree(value))
    except ValueError as error:
        if isinstance(value, str) and (number := _as_number(value)) is not None:
            return _convert(key, number, hint)
        if str(value).lower() == "none" and type(None) in typing.get_args(hint):
            return None
        reasons = (problem["msg"] for problem in error.errors())  # type: ignore[attr-defined]
        wanted = dict.fromkeys(text.removeprefix("Input should be ") for text in reasons)
        expected = " or ".join(text.partition(", unable")[0] for text in wanted)
        expected = expected.replace("a valid tuple", "a list such as [64,64]")
        raise InputError(f"{key}={value} is not valid: it should be {expected}.") from None


def _as_number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def _check_range(key: str, value: Any, limits: Mapping[str, float]) -> None:
    for number in value if isinstance(value, tuple) else (value,):
        is_number = isinstance(number, int | float)
        if is_number and not all(_LIMITS[kind](number, limit) for kind, limit in limits.items()):
            bounds = (f"{kind.replace('_', ' ')} {limit}" for kind, limit in limits.items())
            raise InputError(f"{key}={value} is out of range: it must be {' and '.join(bounds)}.")
