"""An environment's observations and actions, as plain data that a policy file can hold."""

import math
import operator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlrun.data.actions import ActionSpec
from rlrun.data.values import as_array
from rlrun.trees import differences, to_tree, tupled

Arrays = dict[str, np.ndarray]
MASK = "action_mask"
MASK_KEYS = (MASK, "action_masks")  # Under which environments give it.
PIXELS = "pixels"
# Among a module's weights, the bytes of JSON that hold its state beyond parameters and buffers.
PYTHON_STATE = "(python)"
ACHIEVED_GOAL = "observation/achieved_goal"
DESIRED_GOAL = "observation/desired_goal"


def first_false(flags: np.ndarray) -> int:
    """Return the flat index of the first false flag, or -1. It is ten times as quick as `all`."""
    return flags.tobytes().find(0)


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
        return len(self.shape) >= 3 and self.shape[-1] <= self.shape[-3]

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Channels, height and width. Frames that the environment has stacked count as channels."""
        height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return self.size // (height * width), height, width

    @cached_property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def read(
        self, observation: Any, beside: dict[str, Any], batch: tuple[int, ...] = ()
    ) -> np.ndarray:
        """Read this leaf as [*batch, *shape]. The caller must copy it into the leaf's dtype."""
        shape = batch + self.shape
        try:
            value = (
                beside[self.name]
                if self.path is None or self.kind == "mask"
                else self.find(observation)
            )
            if type(value) is np.ndarray and value.shape == shape and value.dtype == self._dtype:
                return value
            given = np.asarray(as_array(value))
            if given.dtype.kind not in "biuf":
                given = np.array([*map(operator.pos, given.ravel().tolist())], float).reshape(
                    given.shape
                )
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{self.name} is missing, or is not an array of numbers") from error
        array = given.astype(self.dtype, copy=False) if self.is_float else self._exact(given)
        if array.shape == shape:
            return array
        if array.squeeze().shape != tuple(side for side in shape if side != 1):
            wanted = f"{batch[0]} rows of {self.shape}" if batch else self.shape
            raise ValueError(f"{self.name} has shape {array.shape}; its space says {wanted}")
        return array.reshape(shape)

    def find(self, observation: Any) -> Any:
        return reduce(operator.getitem, self.path or (), observation)

    def first_misfit(self, column: np.ndarray) -> tuple[int, str] | None:
        """Return the first row that no network could take, and what is wrong with it."""
        if self.is_float:
            if (place := first_false(np.isfinite(column))) >= 0:
                return place // self.size, f"gave NaN or infinity in its {self.name}"
        elif self.counts:
            values, (starts, lasts) = column.reshape(-1, self.size), self._choices
            if (place := first_false((values >= starts) & (values <= lasts))) >= 0:
                row, place = divmod(place, self.size)
                allowed = f"its space says {starts[place]} to {lasts[place]}"
                return row, f"{self.name} holds {values[row, place]}; {allowed}"
        return None

    @cached_property
    def _dtype(self) -> np.dtype:
        return np.dtype(self.dtype)

    @cached_property
    def _choices(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.starts), np.add(self.starts, self.counts) - 1

    def _exact(self, array: np.ndarray) -> np.ndarray:
        """Cast whole numbers to the leaf's dtype, and raise if that would change any."""
        if array.dtype != self.dtype:
            with np.errstate(invalid="ignore"):
                given, array = array, array.astype(self.dtype)
            if len(lost := given[array != given]):
                raise ValueError(f"{self.name} holds {lost[0]}; its space says {self.dtype}")
        return array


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

    @cached_property
    def mask(self) -> Leaf | None:
        """The leaf of the action mask. With no path, it comes from `info` or from a method."""
        return next(iter(self.of_kind("mask")), None)

    @property
    def vector_size(self) -> int:
        """The length of the "vector" that networks are given."""
        frame = sum(leaf.size for leaf in self.of_kind("continuous", "binary"))
        frame += sum(sum(leaf.counts) for leaf in self.of_kind("categorical"))
        action = self.action.floats + sum(self.action.counts)
        return frame * self.frame_stack + action * self.prev_actions

    @property
    def part_sizes(self) -> dict[str, int]:
        """The width of each of the `parts`."""
        return {
            name: part.shape[1]
            for name, part in self.parts({"vector": torch.zeros(1, self.vector_size)}).items()
        }

    def parts(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        """Split the "vector" into [batch, size] for each key of a Dict, such as "arm/angles"."""
        continuous, others = (
            self.of_kind("continuous"),
            self.of_kind("categorical") + self.of_kind("binary"),
        )
        found, start = {}, 0
        # Continuous leaves are stacked together, and any other by itself.
        for group in filter(None, [continuous, *zip(others)]):
            sizes = [sum(leaf.counts) or leaf.size for leaf in group]
            end = start + sum(sizes) * self.frame_stack
            frames, start = (
                observation["vector"][:, start:end].unflatten(1, (self.frame_stack, -1)),
                end,
            )
            for leaf, part in zip(group, frames.split(sizes, dim=2), strict=True):
                found[leaf.name.removeprefix("observation/")] = part.flatten(1)
        return found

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

    def at_any_precision(self) -> "Spec":
        """Return this spec with all float types made equal, for comparing it with another."""
        leaves = (replace(leaf, dtype="float") if leaf.is_float else leaf for leaf in self.leaves)
        return replace(self, leaves=tuple(leaves))

    def differences(self, other: "Spec") -> str:
        """Describe the first few ways in which `other` differs.

        The text is empty if there is none.
        """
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
        leaves = tuple(Leaf(**tupled(leaf)) for leaf in tree["leaves"])
        parts: dict[str, Any] = {"leaves": leaves, "action": ActionSpec.from_tree(tree["action"])}
        return cls(**tree | parts)
