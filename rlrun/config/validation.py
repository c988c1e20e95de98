"""From nested values as people write them to a checked dataclass, or to an error that names one."""

import dataclasses
import functools
import math
import operator
import re
import typing
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rlrun.config.fields import Key, Role, keys
from rlrun.config.recipes import TARGET, as_recipes, spelt_out
from rlrun.errors import InputError, suggest
from rlrun.system import usercode
from rlrun.trees import Tree, flatten, merge, nest, to_tree

T = TypeVar("T")
_DATA_SET_ID = re.compile(r"\w[-\w/]*-v\d+")
_LISTS = {"trackers": "[csv]", "obs.actor": "[sensors]", "obs.critic": "[sensors,state]"}
_LIMITS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}


def canonical(settings: Mapping[str, Any]) -> Tree:
    """Nest dotted keys, and read `algo: NAME` as `algo.name`."""
    layers = []
    for key, value in settings.items():
        if key == "algo" and not isinstance(value, Mapping):
            key, value = "algo.name", "auto" if value is None else value
        layers.append(nest({str(key): value}))
    return merge(*layers)


def parse(schema: type[T], given: Any, prefix: str = "", **sections: Any) -> T:
    """Build the dataclass `schema`. `sections` replaces the type of a group."""
    known = keys(typing.cast(Any, schema), **sections)
    hints = typing.get_type_hints(schema) | sections
    if not isinstance(given, Mapping):
        example = prefix + next(iter(known))
        raise InputError(f"{prefix[:-1]} is a group of settings. Set one of them, as in {example}.")
    values = {}
    for name, value in merge({name: {} for name in sections}, given).items():
        if name in known:
            values[name] = _read(prefix + name, value, hints[name], known[name])
        elif dataclasses.is_dataclass(hints.get(name)):
            values[name] = parse(hints[name], value, f"{prefix}{name}.")
        else:
            key = next(iter(flatten({name: value}, prefix)), f"{prefix}{name}")
            nested = [prefix + other for other in known if other.endswith(f".{name}")]
            advice = suggest(nested[0] if nested else key, (prefix + other for other in known))
            raise InputError(f"There is no setting {key}. {advice or 'Try --help.'}")
    return schema(**values)


def check_storable(key: str, value: Any) -> None:
    """Refuse a value that later commands could not read back unchanged from a file."""
    if isinstance(value, Mapping):
        if not all(isinstance(name, str) for name in value):
            raise InputError(f"The keys in {key} must be text. Wrap the environment in a factory.")
        value = list(value.values())
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        for item in value:
            check_storable(key, item)
    elif not isinstance(value, str | int | float | np.generic | None):
        kind = type(value).__name__
        raise InputError(f"{key} cannot hold a {kind}. Wrap the environment in a factory.")


def _read(name: str, value: Any, hint: Any, key: Key) -> Any:
    if Role.CODE in key.roles and (callable(value) or isinstance(value, usercode.Reference)):
        return usercode.refer_to(value)
    if Role.RECIPES in key.roles:
        check_storable(name, recipes := as_recipes(name, value))
        return tuple(to_tree(recipe) | {TARGET: recipe[TARGET]} for recipe in recipes)
    if typing.get_origin(hint) is dict:
        check_storable(name, value)
    value = _convert(name, to_tree(value), hint)
    if name == "eval.task":
        return spelt_out(value)
    for number in value if isinstance(value, tuple) else (value,):
        limits = key.limits.items() if isinstance(number, int | float) else ()
        if not all(_LIMITS[kind](number, limit) for kind, limit in limits):
            bounds = " and ".join(f"{kind.replace('_', ' ')} {limit}" for kind, limit in limits)
            raise InputError(f"{name}={value} is out of range: it must be {bounds}.")
    if value and Role.PATH in key.roles:
        is_id = (
            Role.DATA in key.roles and _DATA_SET_ID.fullmatch(value) and not Path(value).exists()
        )
        return value if is_id else str(Path(value).expanduser().resolve())
    return usercode.locate(value) if value and Role.CODE in key.roles else value


@functools.cache
def _adapter(hint: Any) -> Any:
    import pydantic  # Slow to import, and only the orchestrator's start needs it.

    rules = pydantic.ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
    return pydantic.TypeAdapter(hint, config=rules)


def _convert(key: str, value: Any, hint: Any) -> Any:
    if isinstance(value, bool) and bool not in (hint, *typing.get_args(hint)):
        raise InputError(f"{key}={value} is not valid: it should not be true or false.")
    try:
        return _adapter(hint).validate_python(value)
    except ValueError as error:
        reasons = [problem["msg"] for problem in error.errors()]  # type: ignore[attr-defined]
    if isinstance(value, str):
        if value.lower() == "none" and type(None) in typing.get_args(hint):
            return None
        with suppress(ValueError):  # As in steps="1e5".
            if math.isfinite(float(value)):
                return _adapter(hint).validate_python(float(value))
    wanted = dict.fromkeys(text.removeprefix("Input should be ") for text in reasons)
    expected = " or ".join(text.partition(", unable")[0] for text in wanted)
    expected = expected.replace("a valid tuple", f"a list such as {_LISTS.get(key, '[64,64]')}")
    raise InputError(f"{key}={value} is not valid: it should be {expected}.")
