"""An environment's observations and actions, as plain data that a policy file can hold."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from rlrun.core.trees import differences, to_tree

Arrays = dict[str, np.ndarray]
MASK = "action_mask"
PIXELS = "pixels"
ACHIEVED_GOAL = "observation/achieved_goal"
DESIRED_GOAL = "observation/desired_goal"

# A range this wide stands for "no limit", as dm_control's ±1e10 does.
_BOUNDLESS_WIDTH = 1e9


class Field(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Leaf:
    """One array of an observation. It keeps the environment's shape and dtype until sampled."""

    name: str
    kind: Literal["continuous", "categorical", "binary", "image", "mask", "recorded"]
    shape: tuple[int, ...]
    dtype: str
    path: tuple[str | int, ...] | None = None  # None: it comes beside the observation, by name.
    counts: tuple[int, ...] = ()  # Of a categorical leaf: how many values each element has,
    starts: tuple[int, ...] = ()  # and the first of them.
    brightest: float = 255.0  # Of an image.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels_last(self) -> bool:
        return len(self.shape) == 3 and self.shape[2] <= self.shape[0]

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Channels, height and width."""
        first, second, third = (1, *self.shape)[-3:]
        return (third, first, second) if self.channels_last else (first, second, third)

    def read(self, observation: Any, beside: dict[str, Any]) -> np.ndarray:
        """A copy of this leaf, for environments may reuse their arrays."""
        value = beside[self.name] if self.path is None else observation
        for key in self.path or ():
            value = value[key]
        is_float = self.dtype.startswith("float")
        array = np.array(value, self.dtype) if is_float else self._exact(value)
        if array.shape == self.shape:
            return array
        if array.squeeze().shape != tuple(side for side in self.shape if side != 1):
            raise ValueError(f"{self.name} has shape {array.shape}; its space says {self.shape}")
        return array.reshape(self.shape)

    def _exact(self, value: Any) -> np.ndarray:
        """Whole numbers, which a cast or a one-hot encoding would otherwise change unnoticed."""
        array = np.array(value)
        if array.dtype != self.dtype:
            with np.errstate(invalid="ignore"):
                given, array = array, array.astype(self.dtype)
            if len(lost := given[array != given]):
                raise ValueError(f"{self.name} holds {lost[0]}; its space says {self.dtype}")
        choices = array.ravel().tolist() if self.counts else ()
        for choice, start, count in zip(choices, self.starts, self.counts, strict=False):
            last = start + count - 1
            if not start <= choice <= last:
                raise ValueError(f"{self.name} holds {choice}; its space says {start} to {last}")
        return array


@dataclass(frozen=True)
class ActionSpec:
    """Algorithms act with a flat vector: values in [-1, 1], or one index from 0 for each choice."""

    space: Literal["Box", "Discrete", "MultiDiscrete", "MultiBinary"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    @cached_property
    def continuous(self) -> bool:
        return self.space == "Box"

    @property
    def size(self) -> int:
        return len(self.low)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """How many options each discrete choice has."""
        return tuple(int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True))

    @property
    def bounded(self) -> bool:
        return bool((np.subtract(self.high, self.low) < _BOUNDLESS_WIDTH).all())

    @cached_property
    def blank(self) -> np.ndarray:
        """What stands for "no action" in the row that opens an episode."""
        return np.zeros(self.size, "float32") if self.continuous else np.full(self.size, -1)

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Centre, half-range, low and high. A boundless dimension is only clipped."""
        low, high = np.array(self.low, "float64"), np.array(self.high, "float64")
        centre, half = np.clip(0.0, low, high), np.ones(self.size)
        bounded = high / 2 - low / 2 < _BOUNDLESS_WIDTH / 2
        half[bounded] = (high[bounded] - low[bounded]) / 2
        centre[bounded] = low[bounded] + half[bounded]
        return centre, half, low, high

    def decode(self, actions: np.ndarray) -> list[Any]:
        """Actions [batch, size] of an algorithm, each ready for `env.step`."""
        centre, half, low, high = self.scaling
        if self.space == "Discrete":
            return [index + int(self.low[0]) for index in actions[:, 0].tolist()]
        if self.continuous:
            values = np.minimum(np.maximum(centre + half * actions, low), high)
            values = values if self.dtype.startswith("float") else values.round()
        else:
            values = actions + low
        shaped = values.astype(self.dtype).reshape(-1, *self.shape)
        return [shaped[index, ...] for index in range(len(shaped))]

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `decode`, for a batch of the environment's actions."""
        centre, half, low, _ = self.scaling
        flat = actions.reshape(len(actions), self.size)
        encoded = (flat - centre) / np.where(half > 0, half, 1) if self.continuous else flat - low
        return np.asarray(encoded, self.blank.dtype)

    def sample(self, rng: np.random.Generator, count: int, mask: np.ndarray | None) -> np.ndarray:
        """Uniformly random actions, among those that a mask [count, options] allows."""
        if self.continuous:
            return rng.uniform(-1, 1, (count, self.size)).astype("float32")
        scores = rng.random((count, sum(self.counts))) + (0 if mask is None else mask)
        choices = np.split(scores, np.cumsum(self.counts)[:-1], axis=1)
        return np.stack([choice.argmax(axis=1) for choice in choices], axis=1)


@dataclass(frozen=True)
class Spec:
    """All that a network must know of its task."""

    leaves: tuple[Leaf, ...]
    action: ActionSpec
    reward_size: int = 1
    frame_stack: int = 1
    prev_actions: int = 0

    def of_kind(self, *kinds: str) -> tuple[Leaf, ...]:
        return tuple(leaf for leaf in self.leaves if leaf.kind in kinds)

    @property
    def vector_size(self) -> int:
        """The length of the "vector" that networks are given."""
        frame = sum(leaf.size for leaf in self.of_kind("continuous", "binary"))
        frame += sum(sum(leaf.counts) for leaf in self.of_kind("categorical"))
        action = self.action.size if self.action.continuous else sum(self.action.counts)
        return frame * self.frame_stack + action * self.prev_actions

    @property
    def image_shapes(self) -> dict[str, tuple[int, int, int]]:
        """Channels, height and width of each image that networks are given."""
        shapes = {leaf.name: leaf.image_shape for leaf in self.of_kind("image")}
        return {name: (c * self.frame_stack, h, w) for name, (c, h, w) in shapes.items()}

    @property
    def depths(self) -> dict[str, int]:
        """The row fields that a policy sees, and how many of the latest values of each."""
        stacked = self.of_kind("continuous", "categorical", "binary", "image")
        depths = {leaf.name: self.frame_stack for leaf in stacked}
        depths |= {leaf.name: 1 for leaf in self.of_kind("mask")}
        return depths | ({"action": self.prev_actions} if self.prev_actions else {})

    @property
    def fields(self) -> dict[str, Field]:
        """What a row holds besides the replay's own bookkeeping."""
        return {leaf.name: Field(leaf.shape, leaf.dtype) for leaf in self.leaves} | {
            "action": Field((self.action.size,), self.action.blank.dtype.name),
            "reward": Field((self.reward_size,), "float32"),
        }

    def differences(self, other: "Spec") -> str:
        """The first few ways in which `other` is unlike this; empty if there is none."""
        old, new = (
            to_tree(spec) | {"leaves": {leaf.name: leaf for leaf in spec.leaves}}
            for spec in (self, other)
        )
        facts = [
            f"{key.removeprefix('leaves.')} was {before} and is {now}"
            for key, (before, now) in differences(old, new).items()
        ]
        return "; ".join(facts[:3])

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Spec":
        def tupled(values: dict[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}

        leaves = tuple(Leaf(**tupled(leaf)) for leaf in tree["leaves"])
        parts: dict[str, Any] = {"leaves": leaves, "action": ActionSpec(**tupled(tree["action"]))}
        return cls(**tree | parts)
