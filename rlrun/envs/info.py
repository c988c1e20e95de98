"""The numbers in `info`, and their reduction over an episode."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from rlrun.core.values import as_array

_DEEPEST = 5
_COMBINE = {"sum": np.add, "mean": np.add, "max": np.maximum, "min": np.minimum}


class Reductions:
    """Of the keys in `log.info`, for each copy. An episode's steps count, not its reset."""

    def __init__(self, rules: Mapping[str, str], copies: int) -> None:
        self.rules = rules
        self._values = {name: np.zeros(copies) for name in rules}
        self._counts = {name: np.zeros(copies, int) for name in rules}

    def add(self, name: str, copies: Any, values: Any) -> None:
        """Finite values, for a copy or an array of them."""
        held, counts = self._values[name], self._counts[name]
        if combine := _COMBINE.get(self.rules[name]):
            values = np.where(counts[copies], combine(held[copies], values), values)
        held[copies] = values
        counts[copies] += 1

    def clear(self, copies: np.ndarray) -> None:
        for counts in self._counts.values():
            counts[copies] = 0

    def over(self, last: dict[str, float], copy: int) -> dict[str, float]:
        """The `last` values of this copy's episode, with these in place of theirs."""
        found = {k: value for k, value in last.items() if self.rules.get(k, "last") == "last"}
        for name, rule in self.rules.items():
            if count := self._counts[name][copy]:
                found[name] = float(self._values[name][copy] / (count if rule == "mean" else 1))
        return found


def entries(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each name, with nested keys joined by /, its value, and the mask that a vector gives it."""
    for key, value in info.items():
        if not isinstance(value, Mapping):
            yield f"{prefix}{key}", value, info.get(f"_{key}", True)
        elif prefix.count("/") < _DEEPEST:
            yield from entries(value, f"{prefix}{key}/")


def as_number(value: Any) -> float:
    """NaN for whatever is not one, since nothing in `info` may end a run."""
    with suppress(Exception):
        if getattr(value, "shape", ()) == () and not isinstance(
            value, str | bytes | np.timedelta64 | np.complexfloating
        ):
            return float(as_array(value))
    return math.nan
