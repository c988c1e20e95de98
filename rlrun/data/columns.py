"""One column of the rows: its shape, who sees it, and reading it from what an environment gives."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from rlrun.data.values import as_array

# The groups of columns. An algorithm gets those of the last as the environment gave them.
ACTOR, CRITIC, RAW = "actor", "critic", "raw"
# The kinds of column that make up what a network perceives, and of which frames are stacked.
PERCEIVED = ("continuous", "categorical", "binary", "image")
FEW = 100  # Python adds up so many values in less time than a function of numpy takes to start.


def first_false(flags: np.ndarray) -> int:
    """Return the flat index of the first false flag, or -1. It is ten times as quick as `all`."""
    return flags.tobytes().find(0)


def first_nonfinite(values: np.ndarray) -> int:
    """Return the flat index of the first NaN or infinity, or -1."""
    if values.size <= FEW and math.isfinite(sum(values.ravel().tolist())):
        return -1
    return first_false(np.isfinite(values))


class Field(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Leaf:
    """One array of an observation or of `info`. It keeps its shape and dtype until it is sampled.

    A "label" and an "outcome" are what a `Column` of the observation and of the step become.
    """

    name: str
    kind: Literal[
        "continuous", "categorical", "binary", "image", "mask", "recorded", "label", "outcome"
    ]
    shape: tuple[int, ...]
    dtype: str
    path: tuple[str | int, ...] | None = None  # None: it comes beside the observation, by name.
    counts: tuple[int, ...] = ()  # Of a categorical leaf: how many values each element has,
    starts: tuple[int, ...] = ()  # and the first of them.
    brightest: float = 255.0  # Of an image.
    groups: tuple[str, ...] = (ACTOR, CRITIC)

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # It never changes, and a checkpoint can save only a copy that shares it.

    @property
    def key(self) -> str:
        """The name by which users know it, such as "arm/angles"."""
        return self.name.removeprefix("observation/")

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
        self, observation: Any, beside: Mapping[Any, Any], batch: tuple[int, ...] = ()
    ) -> np.ndarray:
        """Read this leaf as [*batch, *shape]. The caller must copy it into the leaf's dtype."""
        shape, value = batch + self.shape, None
        try:
            value = beside[self.name] if self.path is None else self.find(observation)
            if type(value) is np.ndarray and value.shape == shape and value.dtype == self._dtype:
                return value
            given = np.asarray(as_array(value))
            if given.dtype.kind not in "biuf":
                given = np.array([*map(operator.pos, given.ravel().tolist())], float).reshape(
                    given.shape
                )
        except (LookupError, TypeError, ValueError) as error:
            problem = "is missing, or is not an array of numbers"
            if isinstance(value, Mapping) and self.path is not None:
                problem = f"is a dict of {[*value]}, while its space is no Dict of those keys"
            raise ValueError(f"{self.name} {problem}") from error
        array = given.astype(self.dtype, copy=False) if self.is_float else self._exact(given)
        if array.shape == shape:
            return array
        if array.squeeze().shape != tuple(side for side in shape if side != 1):
            wanted = f"{batch[0]} rows of {self.shape}" if batch else self.shape
            source = "rlrun expects" if self.kind in ("label", "outcome") else "its space says"
            raise ValueError(f"{self.name} has shape {array.shape}; {source} {wanted}")
        return array.reshape(shape)

    def find(self, observation: Any) -> Any:
        return reduce(operator.getitem, self.path or (), observation)

    def first_misfit(self, column: np.ndarray) -> tuple[int, str] | None:
        """Return the first row that no network could take, and what is wrong with it."""
        if self.is_float:
            if (place := first_nonfinite(column)) >= 0:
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
