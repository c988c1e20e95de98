"""The boundary at which gymnasium spaces become specs. Nothing past it sees a space."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from rlrun.data.actions import ActionSpec
from rlrun.data.columns import Leaf
from rlrun.data.values import freeze
from rlrun.errors import InputError

_SMALLEST_IMAGE, _SMALLEST_GREY = 8, 32  # A smaller table of fractions is more likely a table.
Path = tuple[str | int, ...]


def observation_leaves(space: Any) -> tuple[tuple[Leaf, ...], list[str]]:
    """Return the arrays in an observation, and the names of the text fields that are left out."""
    leaves, texts = [], []
    for path, part in _parts(space, ()):
        name = _name("observation", path)
        if isinstance(part, spaces.Text) or getattr(part, "dtype", None) == np.dtype(str):
            texts.append(name)
        elif (leaf := _leaf(name, path, part)).size:
            leaves.append(leaf)
    if not leaves:
        raise InputError(f"The observation space {space} holds no numbers to learn from.")
    return tuple(leaves), texts


def action_spec(space: Any, bounds: tuple[float, float] | None = None) -> ActionSpec:
    found = [_plain_action(path, part, bounds) for path, part in _parts(space, ())]
    if bounds is not None and not any(part.floats for part in found):
        raise InputError(f"action_bounds is for Box actions, and these are {space}. Remove it.")
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return found[0]
    parts = sorted(found, key=lambda part: not part.floats)
    low, high = (sum((getattr(part, end) for part in parts), ()) for end in ("low", "high"))
    if not low or len({part.name for part in parts}) < len(parts):
        raise InputError(f"The action space {space} is empty, or has two keys of one name.")
    layout = json.dumps(freeze(_numbered(space, map(parts.index, found)), "The action space"))
    kind: Any = "Dict" if isinstance(space, spaces.Dict) else "Tuple"
    return ActionSpec(kind, (), "float32", low, high, tuple(parts), layout)


def blank_of(space: Any) -> Any:
    """Return an observation of zeros, with each choice at its first option."""
    if isinstance(space, spaces.Dict):
        return {key: blank_of(child) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(blank_of, space))
    if space.shape is None or space.dtype == np.dtype(str):
        return None
    return np.full(space.shape, getattr(space, "start", 0), space.dtype)


def _numbered(space: Any, numbers: Iterator[int]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _numbered(child, numbers) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple([_numbered(child, numbers) for child in space])
    return next(numbers)


def _name(root: str, path: Path) -> str:
    return "/".join([root, *(str(key).replace("/", "|") for key in path)])


def _plain_action(path: Path, space: Any, bounds: tuple[float, float] | None) -> ActionSpec:
    kind: Any
    if isinstance(space, spaces.Box):
        kind, low, high = "Box", space.low, space.high
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        kind = "Discrete" if isinstance(space, spaces.Discrete) else "MultiDiscrete"
        low = np.array(space.start, "int64")
        high = low + _counts(space) - 1
    elif isinstance(space, spaces.MultiBinary):
        kind, low, high = "MultiBinary", np.zeros(space.shape), np.ones(space.shape)
    else:
        raise _unsupported("action", space)
    if bounds is not None and kind == "Box":
        low = np.maximum(low, bounds[0]).astype(space.dtype)
        high = np.minimum(high, bounds[1]).astype(space.dtype)
        if (low > high).any() or bounds[0] >= bounds[1]:
            raise InputError(f"action_bounds={list(bounds)} leaves nothing of {space}.")
    ends = _flat(low), _flat(high)
    return ActionSpec(kind, space.shape or (), _dtype(space), *ends, name=_name("action", path))


def _parts(space: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from _parts(child, (*path, key))
    else:
        yield path, space


def _leaf(name: str, path: Path, space: Any) -> Leaf:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts, starts = _flat(_counts(space)), _flat(space.start)
        return Leaf(name, "categorical", space.shape or (), _dtype(space), path, counts, starts)
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        raise _unsupported("observation", space)
    if isinstance(space, spaces.MultiBinary) or space.dtype == bool:
        return Leaf(name, "binary", space.shape, _dtype(space), path)
    if _is_image(space):
        brightest = float(space.high.max())
        return Leaf(name, "image", space.shape, _dtype(space), path, brightest=brightest)
    return Leaf(name, "continuous", space.shape, _dtype(space), path)


def _is_image(space: spaces.Box) -> bool:
    """Whether a Box holds frames: bytes, or values in [0, 1] or [0, 255], in an image's shape."""
    shape = space.shape
    if len(shape) not in (2, 3, 4):
        return False
    sides = shape if len(shape) == 2 else (shape[-2], max(shape[-3], shape[-1]))
    if space.dtype == np.uint8:
        return min(sides) >= _SMALLEST_IMAGE
    brightness = (space.low == 0).all() and any((space.high == top).all() for top in (1, 255))
    return bool(brightness) and min(sides) >= (
        _SMALLEST_GREY if len(shape) == 2 else _SMALLEST_IMAGE
    )


def _counts(space: Any) -> np.ndarray:
    return np.array(space.n if isinstance(space, spaces.Discrete) else space.nvec, "int64")


def _flat(values: Any) -> tuple[Any, ...]:
    return tuple(np.ravel(values).tolist())


def _dtype(space: Any) -> str:
    return str(np.dtype(space.dtype).name)


def _unsupported(role: str, space: Any) -> InputError:
    allowed = "Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those"
    if type(space).__module__.startswith("gym."):
        return InputError(f"The {role} space comes from the old gym package. Use gymnasium.spaces.")
    return InputError(f"rlrun cannot serve the {role} space {space}. Use {allowed}.")
