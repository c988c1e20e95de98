"""A user's raw observations, checked, as the columns that a network takes."""

from dataclasses import replace
from typing import Any

import numpy as np

from rlrun.data.spec import MASK, PIXELS, Arrays, Spec
from rlrun.data.values import as_array
from rlrun.errors import InputError


def read_one(spec: Spec, observation: Any, mask: Any = None, pixels: Any = None) -> Arrays:
    """Read one observation, with each leaf as [1, *shape]."""
    return {
        name: values[None] for name, values in _read(spec, observation, mask, pixels, ()).items()
    }


def read_batch(spec: Spec, observations: Any, masks: Any = None, pixels: Any = None) -> Arrays:
    """Read a list of observations, or their arrays stacked as a vector environment stacks them."""
    is_list = isinstance(observations, list)
    if not (count := len(observations) if is_list else _rows(spec, observations, pixels)):
        raise InputError("A batch needs at least one observation, along its first dimension.")
    if not is_list:
        return _read(spec, observations, masks, pixels, (count,))
    beside = ([None] * count if each is None else each for each in (masks, pixels))
    each = [read_one(spec, *one) for one in zip(observations, *beside, strict=True)]
    return {name: np.concatenate([columns[name] for columns in each]) for name in each[0]}


def is_batch(spec: Spec, given: Any) -> bool:
    """Whether `given` holds several observations, as its first key shows."""
    first = spec.seen()[0]
    try:
        first.read(given, {})
    except ValueError:
        return isinstance(given, list) or _rows(spec, given, None) > 0
    return not isinstance(given, list) and np.ndim(as_array(first.find(given))) > len(first.shape)


def _rows(spec: Spec, observations: Any, pixels: Any) -> int:
    first = spec.seen()[0]
    try:
        return len(pixels if first.path is None else first.find(observations))
    except (LookupError, TypeError):
        return 0


def _read(spec: Spec, given: Any, mask: Any, pixels: Any, batch: tuple[int, ...]) -> Arrays:
    columns, leaves = {}, (*spec.seen(), *spec.seen("mask"))
    if mask is not None and not spec.mask:
        raise InputError("This policy was trained without an action mask.")
    try:
        for leaf in leaves:
            # A mask that is given apart replaces the one in the observation.
            where = replace(leaf, path=None) if leaf is spec.mask and mask is not None else leaf
            columns[leaf.name] = spec.read(where, given, {MASK: mask, PIXELS: pixels}, batch)
            if misfit := leaf.first_misfit(columns[leaf.name]):
                raise ValueError(f"{leaf.name} is not finite" if leaf.is_float else misfit[1])
    except (KeyError, IndexError, TypeError, ValueError) as error:
        wanted = ", ".join(f"{leaf.name} {leaf.shape}" for leaf in leaves)
        raise InputError(f"This policy takes {wanted}. The input does not fit: {error}.") from None
    return columns
