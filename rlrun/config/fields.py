"""Declaring a setting: its default, meaning, range and roles all stand on its dataclass field."""

import dataclasses
import enum
import functools
import operator
import typing
from typing import Any, NamedTuple, TypeVar

from rlrun.trees import Tree

T = TypeVar("T")


class Role(enum.Flag):
    NONE = 0
    TEXT = enum.auto()  # On the command line it is taken as typed, not read by Hydra's grammar.
    PATH = enum.auto()  # Text, which is made absolute.
    DATA = enum.auto()  # A path that may be the id of a Minari data set instead.
    CODE = enum.auto()  # Text, which may name a user's class; in Python, the class itself.
    RECIPES = enum.auto()  # A list of such classes, each with its arguments; see recipes.py.
    RESUMABLE = enum.auto()  # `resume` may change it.
    ARITHMETIC = enum.auto()  # It changes the bits, so what `auto` chose stays chosen.
    INCIDENTAL = enum.auto()  # Runs that differ only in it are one experiment.
    TASK = enum.auto()  # It defines the task, so no algorithm's preset may set it.
    PLAYING = enum.auto()  # A policy's file keeps it, to play as it was trained.
    SHAPING = enum.auto()  # Weights only fit the value that they were trained with.
    OFF_POLICY = enum.auto()  # On-policy algorithms refuse it.


class Key(NamedTuple):
    default: Any
    meaning: str
    limits: dict[str, float]
    roles: Role
    is_whole: bool = False  # Its numbers are integers.


def setting(default: T, meaning: str, roles: Role = Role.NONE, **limits: float) -> T:
    """Declare a setting with its help and limits: `at_least`, `above`, `at_most` or `below`."""
    metadata = {"meaning": meaning, "limits": limits, "roles": roles}
    if isinstance(default, dict):
        return typing.cast(T, dataclasses.field(default_factory=default.copy, metadata=metadata))
    return dataclasses.field(default=default, metadata=metadata)


def section(schema: type[T], roles: Role = Role.NONE) -> T:
    """Declare a group of settings, each of which has these roles too."""
    return setting(schema(), "", roles)


@functools.cache
def keys(schema: type, **sections: type) -> dict[str, Key]:
    """Return every dotted key of a schema. `sections` replaces the types of some groups."""
    hints, found = typing.get_type_hints(schema) | sections, {}
    for field in dataclasses.fields(schema):
        # A subclass that only gives a field another default leaves it its roles.
        declared = (getattr(base, "__dataclass_fields__", {}) for base in schema.__mro__)
        inherited = (own[field.name].metadata for own in declared if field.name in own)
        roles = functools.reduce(operator.or_, (m.get("roles", Role.NONE) for m in inherited))
        if dataclasses.is_dataclass(hints[field.name]):
            for name, key in keys(hints[field.name]).items():
                found[f"{field.name}.{name}"] = key._replace(roles=key.roles | roles)
        else:
            default = field.default_factory() if callable(field.default_factory) else field.default
            about, hint = field.metadata, hints[field.name]
            is_whole = int in (hint, *typing.get_args(hint))
            found[field.name] = Key(
                default, about.get("meaning", ""), about.get("limits", {}), roles, is_whole
            )
    return found


def named(schema: type, roles: Role, **sections: type) -> list[str]:
    """Return the dotted keys that have any of these roles."""
    return [name for name, key in keys(schema, **sections).items() if key.roles & roles]


def select(config: Any, roles: Role) -> Tree:
    """Return the values of the dotted keys that have any of these roles."""
    groups = {
        k: type(value) for k, value in vars(config).items() if dataclasses.is_dataclass(value)
    }
    return {key: operator.attrgetter(key)(config) for key in named(type(config), roles, **groups)}
