"""The numbers in `info`: their sums over a step, and their reduction over an episode."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rlrun.data.columns import Leaf
from rlrun.data.spec import Arrays
from rlrun.data.values import as_array

_DEEPEST = 5
_COMBINE = {"sum": np.add, "mean": np.add, "max": np.maximum, "min": np.minimum}


class Reductions:
    """Reduces the keys of `log.info` over each episode. Its steps count, but its reset does not."""

    def __init__(self, rules: Mapping[str, str], num_envs: int) -> None:
        self.rules = rules
        # For each name, its value so far and the number of steps that gave one.
        self.held = {name: (np.zeros(num_envs), np.zeros(num_envs, int)) for name in rules}

    def add(self, name: str, env_ids: Any, values: Any) -> None:
        """Add finite values, for one environment or for an array of them."""
        held, counts = self.held[name]
        if combine := _COMBINE.get(self.rules[name]):
            values = np.where(counts[env_ids], combine(held[env_ids], values), values)
        held[env_ids] = values
        counts[env_ids] += 1

    def clear(self, env_ids: np.ndarray) -> None:
        for _, counts in self.held.values():
            counts[env_ids] = 0

    def over(self, last: dict[str, float], env_id: int) -> dict[str, float]:
        """Return the episode's `last` values, with the reduced ones in their place."""
        if not self.rules:
            return last
        found = {k: value for k, value in last.items() if self.rules.get(k, "last") == "last"}
        for name, rule in self.rules.items():
            values, counts = self.held[name]
            if count := counts[env_id]:
                found[name] = float(values[env_id] / (count if rule == "mean" else 1))
        return found


class Outcomes:
    """Holds what the step under way has given of the columns that are summed as rewards are."""

    def __init__(self, leaves: tuple[Leaf, ...], num_envs: int) -> None:
        self.leaves = [replace(leaf, dtype="float64") for leaf in leaves]  # As rewards are.
        self.held = {leaf.name: np.zeros((num_envs, *leaf.shape)) for leaf in leaves}

    def add(self, info: Mapping[Any, Any], env_id: int) -> None:
        """Add what one environment's `info` has of them."""
        for leaf in self.leaves:
            if is_reported(leaf, info):
                self.held[leaf.name][env_id] += leaf.read(info, {})

    def take(self, env_ids: np.ndarray) -> Arrays:
        """Return the values of these environments, and begin the next step from zero."""
        taken = {name: values[env_ids] for name, values in self.held.items()}
        for values in self.held.values():
            values[...] = 0
        return taken


def is_reported(leaf: Leaf, info: Mapping[Any, Any]) -> bool:
    try:
        leaf.find(info)
    except (LookupError, TypeError):
        return False
    return True


def info_name(leaf: Leaf) -> str:
    """Return the name that `entries` gives to an outcome."""
    return "/".join(map(str, leaf.path or ()))


def entries(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield each name, with nested keys joined by /, its value, and a vector's mask for it."""
    for key, value in info.items():
        if not isinstance(value, Mapping):
            yield f"{prefix}{key}", value, info.get(f"_{key}", True)
        elif prefix.count("/") < _DEEPEST:
            yield from entries(value, f"{prefix}{key}/")


def as_number(value: Any) -> float:
    """Return a value as a float, or NaN if it is no number. Nothing in `info` may end a run."""
    with suppress(Exception):
        if getattr(value, "shape", ()) == () and not isinstance(
            value, str | bytes | np.timedelta64 | np.complexfloating
        ):
            return float(as_array(value))
    return math.nan
