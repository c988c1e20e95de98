"""Nested dicts of plain values. Unlike OmegaConf's, their strings are never more than text."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

Tree = dict[str, Any]


def to_tree(value: Any) -> Any:
    """Convert a value to the dicts, lists and scalars that YAML and JSON can hold."""
    if isinstance(value, str | os.PathLike):
        return str.__str__(os.fspath(value))
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: to_tree(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return [to_tree(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def tupled(tree: Tree) -> Tree:
    """Turn lists back into tuples, for a frozen dataclass that `to_tree` has converted."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in tree.items()}


def with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_tuples(item) for key, item in value.items()}
    return tuple(map(with_tuples, value)) if isinstance(value, list) else value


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
    """Merge trees, with later ones winning. A mapping with keys such as "0" merges into a list."""
    merged: Tree = {}
    for layer in layers:
        for key, value in layer.items():
            earlier = merged.get(key)
            if isinstance(value, Mapping) and isinstance(earlier, Mapping):
                value = merge(earlier, value)
            elif isinstance(value, Mapping) and isinstance(earlier, list | tuple):
                by_place = {str(place): item for place, item in enumerate(earlier)}
                if value and value.keys() <= by_place.keys():
                    value = list(merge(by_place, value).values())
            merged[key] = value
    return merged


def differences(old: Any, new: Any) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each dotted key that differs. Here NaN equals NaN."""
    olds, news = flatten(to_tree(old)), flatten(to_tree(new))
    pairs = {key: (olds.get(key), news.get(key)) for key in olds | news}
    return {key: (a, b) for key, (a, b) in pairs.items() if a != b and repr(a) != repr(b)}
