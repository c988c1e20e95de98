"""An environment's actions as plain data, and between its terms and an algorithm's."""

import itertools
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from torch.utils._pytree import key_get, tree_leaves_with_path, tree_map

from rlrun.data.values import as_array, is_by_env, thaw
from rlrun.trees import tupled

# A range this wide stands for "no limit", as dm_control's ±1e10 does.
_BOUNDLESS_WIDTH = 1e9
_MOST_JOINTS_OF_A_SMALL_BODY = 8
_MINUS_ONE, _ONE = np.array(-1, "float32"), np.array(1, "float32")


@dataclass(frozen=True)
class ActionSpec:
    """An action space. Algorithms see it as one vector: values in [-1, 1], then choices from 0.

    A Dict or Tuple has `parts`, in the order of that vector, and a `layout` of their numbers.
    """

    space: Literal["Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    parts: tuple["ActionSpec", ...] = ()
    layout: str = ""  # JSON, of `freeze`.
    name: str = "action"

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # It never changes, and a checkpoint can save only a copy that shares it.

    @property
    def pieces(self) -> tuple["ActionSpec", ...]:
        return self.parts or (self,)

    @cached_property
    def floats(self) -> int:
        """How many of its values are continuous."""
        return sum(piece.size for piece in self.pieces if piece.space == "Box")

    @cached_property
    def continuous(self) -> bool:
        return all(piece.space == "Box" for piece in self.pieces)

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def has_many_joints(self) -> bool:
        return self.floats > _MOST_JOINTS_OF_A_SMALL_BODY

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """How many options each discrete choice has."""
        ranges = zip(self.low[self.floats :], self.high[self.floats :], strict=True)
        return tuple(int(high - low) + 1 for low, high in ranges)

    @property
    def bounded(self) -> bool:
        return bool((np.subtract(self.high, self.low) < _BOUNDLESS_WIDTH).all())

    @cached_property
    def blank(self) -> np.ndarray:
        """What stands for "no action" in the row that opens an episode."""
        values = [0] * self.floats + [-1] * len(self.counts)
        return np.array(values, "float32" if self.floats else "int64")

    @cached_property
    def compact_dtype(self) -> np.dtype:
        """The smallest dtype that holds an algorithm's actions exactly."""
        return self.blank.dtype if self.floats else np.min_scalar_type(max(self.counts))

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The centre, half-range, low and high of each dimension.

        An unbounded one is only clipped.
        """
        low, high = np.array(self.low, "float64"), np.array(self.high, "float64")
        centre, half = np.clip(0.0, low, high), np.ones(self.size)
        bounded = high / 2 - low / 2 < _BOUNDLESS_WIDTH / 2
        half[bounded] = (high[bounded] - low[bounded]) / 2
        centre[bounded] = low[bounded] + half[bounded]
        return centre, half, low, high

    def split(self, actions: Any) -> list[tuple["ActionSpec", Any]]:
        """Return each piece with its columns of [batch, size]."""
        ends = itertools.accumulate(piece.size for piece in self.pieces)
        return [
            (p, actions[:, end - p.size : end]) for p, end in zip(self.pieces, ends, strict=True)
        ]

    def nested(self, values: Sequence[Any]) -> Any:
        """Arrange a value for each part in the dicts and tuples of the space."""
        return tree_map(values.__getitem__, self._layout)

    def to_columns(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """Convert actions to the environment's terms, with an array under each piece's name."""
        return {piece.name: piece.to_array(own) for piece, own in self.split(actions)}

    def from_columns(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        encoded = [piece.encode(columns[piece.name]) for piece in self.pieces]
        return np.concatenate(encoded, axis=1).astype(self.blank.dtype)

    def unnested(self, given: Any) -> list[Any]:
        """Take each part's value out of its dicts and tuples. A part that is not given is None."""
        found: list[Any] = [None] * len(self.parts)
        for path, number in tree_leaves_with_path(self._layout):
            with suppress(KeyError):
                found[number] = key_get(given, path)
        return found

    @cached_property
    def _layout(self) -> Any:
        return thaw(json.loads(self.layout))

    @cached_property
    def _is_plain_tuple(self) -> bool:
        return bool(self._layout == tuple(range(len(self.parts))))

    def to_array(self, actions: np.ndarray) -> Any:
        """Convert an algorithm's actions [batch, size] to the environment's [batch, *shape]."""
        if self.parts:
            return self.nested([*self.to_columns(actions).values()])
        if (limit := self._symmetric_limit) is not None and actions.dtype is limit.dtype:
            # These are the values of the general formula, in fewer calls.
            values = np.minimum(np.maximum(actions, _MINUS_ONE), _ONE)
            values = values if limit is _ONE else values * limit
        elif self.continuous:
            centre, half, low, high = self.scaling
            values = np.minimum(np.maximum(centre + half * actions, low), high)
            values = (values if self.dtype.startswith("float") else values.round()).astype(
                self.dtype
            )
        else:
            values = (actions + self._first_choices).astype(self.dtype, copy=False)
        return values.reshape(-1, *self.shape)

    @cached_property
    def _symmetric_limit(self) -> np.ndarray | None:
        """The upper bounds, if the actions are of float32 and their lower bounds mirror those."""
        centre, half, _, high = self.scaling
        is_symmetric = self.dtype == "float32" and not centre.any() and (half == high).all()
        limit = _ONE if (half == 1).all() else half.astype("float32")
        return limit if is_symmetric and self.bounded and (limit == half).all() else None

    @cached_property
    def _first_choices(self) -> np.ndarray:
        return np.array(self.low, "int64")

    def decode(self, actions: np.ndarray) -> list[Any]:
        """Convert an algorithm's actions to a list, each ready for an environment's `step`."""
        if self.parts:
            each = (part.decode(own.astype(part.blank.dtype)) for part, own in self.split(actions))
            by_env = zip(*each, strict=True)
            return [*by_env] if self._is_plain_tuple else [*map(self.nested, by_env)]
        if self.space == "Discrete":
            return (actions + int(self.low[0]) if self.low[0] else actions).ravel().tolist()
        values = self.to_array(actions)
        return [values[index, ...] for index in range(len(values))]

    def read_mask(self, mask: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """Return one flag for each option of each choice. With no mask, every option is allowed."""
        options = sum(self.counts)
        if mask is None:
            return np.ones((*batch, options), bool)
        if batch and is_by_env(mask):
            return np.array([self.read_mask(each) for each in mask]).reshape(*batch, options)
        if self.parts and isinstance(mask, Mapping):
            mask = tuple(self.unnested(mask))
        parts = mask if isinstance(mask, tuple) else (mask,)
        flat = [np.reshape(as_array(part), (*batch, -1)) for part in parts if part is not None]
        flags = np.concatenate(flat, axis=-1).astype(bool)
        if flags.shape[-1] != options:
            raise ValueError(f"action mask has {flags.shape[-1]} flags, for {options} options")
        # A choice with no option left, as at a game's end, would give infinite targets.
        has_option = np.logical_or.reduceat(flags, np.cumsum((0, *self.counts[:-1])), axis=-1)
        return flags | np.repeat(~has_option, self.counts, axis=-1)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Convert one piece's actions from the environment's terms to an algorithm's."""
        centre, half, low, _ = self.scaling
        flat = actions.reshape(len(actions), self.size)
        encoded = (flat - centre) / np.where(half > 0, half, 1) if self.continuous else flat - low
        return np.asarray(encoded, self.blank.dtype)

    def sample(self, rng: np.random.Generator, count: int, mask: np.ndarray | None) -> np.ndarray:
        """Return uniformly random actions, among those that a mask [count, options] allows."""
        values = rng.uniform(-1, 1, (count, self.floats)).astype("float32")
        return self.from_draws(values, rng.random((count, sum(self.counts))), mask)

    def from_draws(
        self, values: np.ndarray, scores: np.ndarray, mask: np.ndarray | None
    ) -> np.ndarray:
        """Join continuous values with the allowed options whose `scores` in [0, 1) are highest."""
        if self.continuous:
            return values
        scores = scores + (0 if mask is None else mask)
        choices = np.split(scores, np.cumsum(self.counts)[:-1], axis=1)
        chosen = [choice.argmax(axis=1) for choice in choices]
        return np.column_stack([values, *chosen]).astype(self.blank.dtype)

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "ActionSpec":
        parts = [*map(cls.from_tree, tree.get("parts", ()))]
        return cls(**tupled(tree | {"parts": parts}))
