"""A user's raw observations, checked, as the columns that a network takes."""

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
    if not (
        count := len(observations) if isinstance(observations, list) else _rows(spec, observations)
    ):
        raise InputError("A batch needs at least one observation, along its first dimension.")
    if not isinstance(observations, list):
        return _read(spec, observations, masks, pixels, (count,))
    beside = ([None] * count if each is None else each for each in (masks, pixels))
    each = [read_one(spec, *one) for one in zip(observations, *beside, strict=True)]
    return {name: np.concatenate([columns[name] for columns in each]) for name in each[0]}


def is_batch(spec: Spec, given: Any) -> bool:
    try:
        read_one(spec, given)
    except InputError:
        return True
    return not isinstance(given, list) and np.ndim(as_array(spec.leaves[0].find(given))) > len(
        spec.leaves[0].shape
    )


def _rows(spec: Spec, observations: Any) -> int:
    try:
        return len(spec.leaves[0].find(observations))
    except (LookupError, TypeError):
        return 0


def _read(spec: Spec, given: Any, mask: Any, pixels: Any, batch: tuple[int, ...]) -> Arrays:
    columns = {}
    if mask is not None and not spec.mask:
        raise InputError("This policy was trained without an action mask.")
    try:
        if mask is None and spec.mask and spec.mask.path:
            mask = spec.mask.find(given)
        beside = {MASK: spec.mask and spec.action.read_mask(mask, batch), PIXELS: pixels}
        for leaf in (leaf for leaf in spec.leaves if leaf.kind != "recorded"):
            columns[leaf.name] = leaf.read(given, beside, batch)
            if misfit := leaf.first_misfit(columns[leaf.name]):
                raise ValueError(f"{leaf.name} is not finite" if leaf.is_float else misfit[1])
    except (KeyError, IndexError, TypeError, ValueError) as error:
        wanted = ", ".join(f"{leaf.name} {leaf.shape}" for leaf in spec.leaves)
        raise InputError(f"This policy takes {wanted}. The input does not fit: {error}.") from None
    return columns
