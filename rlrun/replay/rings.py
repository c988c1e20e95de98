"""Rows in shared memory: one ring for each environment, and one writer for each ring.

A row holds an observation with the action and reward that led to it, and never changes. An episode
of T steps is T + 1 rows, numbered `t` = 0 to T. So a row with t > 0 and the row before it make a
step, and no observation is stored twice. A row's index counts up for ever; its slot wraps around.
"""

import copy
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rlrun.data.columns import Field
from rlrun.data.spec import Arrays
from rlrun.replay.frames import PackedColumn, unpack
from rlrun.system.shared_memory import SharedArrays, SharedLock

BOOKKEEPING = {
    "t": Field((), "int32"),
    "last": Field((), "bool"),
    "terminal": Field((), "bool"),
    "time": Field((), "float64"),
    "serial": Field((), "int64"),  # Steps in this ring through this row; `append` fills it in.
}
_LARGE_ROW, _MANY = 4096, 1000


class Window(NamedTuple):
    """The rows from `tails` up to, and not including, `heads`, for each ring."""

    tails: np.ndarray
    heads: np.ndarray

    @classmethod
    def newest(cls, heads: np.ndarray, rows: int) -> "Window":
        return cls(np.maximum(heads - rows, 0), heads)

    def indices(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the ring and the index of every row, ring by ring."""
        counts = np.maximum(self.heads - self.tails, 0)
        ring = np.arange(len(counts)).repeat(counts)
        return ring, np.arange(len(ring)) + (self.heads - counts.cumsum())[ring]


class Rings:
    def __init__(
        self, fields: Mapping[str, Field], count: int, size: int, packed: Collection[str] = ()
    ) -> None:
        self.fields, self.count, self.size = {**fields, **BOOKKEEPING}, count, size
        self.lock, self._size = SharedLock(), np.array(size)  # numpy would convert it each time.
        self._packed = {name: PackedColumn(fields[name], count, size) for name in packed}
        plain = {name: field for name, field in self.fields.items() if name not in packed}
        columns = {k: Field((count * size, *shape), dtype) for k, (shape, dtype) in plain.items()}
        self.row_bytes = sum(field.nbytes for field in self.fields.values())
        self._memory = SharedArrays(columns, lazy=self.row_bytes > _LARGE_ROW)
        self._cursors = SharedArrays({"cursors": Field((2, count), "int64")})
        self._names: Mapping[str, str] = {}
        # The columns that are kept outside `_memory`.
        self._apart: Mapping[str, PackedColumn | np.ndarray] = self._packed

    def renamed(self, names: Mapping[str, str]) -> "Rings":
        """Return the same rings, for a reader that knows their columns by the keys of `names`."""
        view = copy.copy(self)
        view._names, view.fields = (
            names,
            {k: self.fields[x] for k, x in names.items()} | BOOKKEEPING,
        )
        return view

    def with_column(self, name: str, values: np.ndarray) -> "Rings":
        """Return the same rings, for a reader that keeps a number of its own for each slot."""
        view = copy.copy(self)
        view._apart = {**self._apart, name: values}
        view.fields = self.fields | {name: Field((), values.dtype.name)}
        return view

    @property
    def window(self) -> Window:
        """The live cursors. Hold the lock while using them."""
        cursors = self._cursors.arrays["cursors"]
        return Window(cursors[0], cursors[1])

    def in_pieces(self, most_bytes: int = 2_000_000) -> Iterator[Window]:
        """Yield windows over all rows in order, each small enough to take little memory."""
        (starts, heads), rows = self.window, max(1, most_bytes // self.row_bytes // self.count)
        while (starts < heads).any():
            yield Window(starts, starts := np.minimum(starts + rows, heads))

    def slots(self, ring: np.ndarray | int, index: np.ndarray) -> np.ndarray:
        # On long arrays, numpy divides by one number much faster than it takes remainders.
        size = self._size
        places = index % size if index.size < _MANY else index - index // size * size
        return places if self.count == 1 else places + ring * size

    def take(self, name: str, slots: np.ndarray) -> np.ndarray:
        if (name := self._names.get(name, name)) in self._apart:
            return self._apart[name].take(slots)
        return self._memory.arrays[name].take(slots, axis=0)

    def read(self, ring: int, start: int, stop: int) -> Arrays:
        """Read whole rows, and leave compressed frames as they are."""
        slots = self.slots(ring, np.arange(start, stop))
        return {
            name: self._packed[name].read(slots) if name in self._packed else self.take(name, slots)
            for name in self.fields
        }

    def append(self, ring: int, rows: Arrays, at: int | None = None) -> int:
        """Write rows at the head, or again from index `at`, and return the new head.

        Hold the lock. The tail moves first and the head last, so a writer that dies midway leaves
        whole rows between them.
        """
        tails, heads = self.window
        at, count = int(heads[ring]) if at is None else at, len(rows["t"])
        if count >= self.size:  # In pieces, so that each has the row before it to build on.
            for start in range(0, count, self.size - 1):
                piece = {
                    name: values[start : start + self.size - 1] for name, values in rows.items()
                }
                at = self.append(ring, piece, at)
            return at
        if not count:
            return at
        previous = ring * self.size + (at - 1) % self.size if at > tails[ring] else None
        self.drop_before(ring, at + count - self.size)
        slots, columns = self.slots(ring, np.arange(at, at + count)), self._memory.arrays
        earlier_steps = 0 if previous is None else columns["serial"][previous]
        rows = rows | {"serial": earlier_steps + np.cumsum(rows["t"] > 0)}
        for name, field in self.fields.items():
            if name in self._packed:
                self._packed[name].write(slots, rows[name], previous)
            else:
                columns[name][slots] = unpack(rows[name], field)
        heads[ring] = at + count
        return at + count

    def append_each(self, first: int, window: Window, rows: Arrays) -> None:
        """Append to the rings from `first` on, all at once. `rows` fill `window`, ring by ring."""
        counts = window.heads - window.tails
        starts, own = counts.cumsum() - counts, np.arange(first, first + len(counts))
        if self._packed:  # Their bytes are laid out frame by frame in any case.
            for each, at, start, count in zip(own, window.tails, starts, counts, strict=True):
                piece = {name: values[start : start + count] for name, values in rows.items()}
                self.append(int(each), piece, int(at))
            return
        (tails, heads), columns, (ring, index) = self.window, self._memory.arrays, window.indices()
        earlier = columns["serial"][self.slots(own, window.tails - 1)] * (window.tails > tails[own])
        steps = np.concatenate([[0], np.cumsum(rows["t"] > 0)])
        rows = rows | {"serial": steps[1:] + (earlier - steps[starts])[ring]}
        tails[own] = np.maximum(tails[own], window.heads - self.size)
        slots = self.slots(ring + first, index)
        for name in self.fields:
            columns[name][slots] = rows[name]
        heads[own] = window.heads

    def drop_before(self, ring: int, index: int) -> None:
        tails = self.window.tails
        if index > (old_tail := int(tails[ring])):
            tails[ring] = index
            for column in self._packed.values():
                column.release(*self.slots(ring, np.array([old_tail, index - 1])).tolist())

    def restart(self, ring: int, index: int = 0) -> None:
        """Empty a ring. Its next row gets this index."""
        self.drop_before(ring, int(self.window.heads[ring]))
        self._cursors.arrays["cursors"][:, ring] = index

    def episode_ends(self, ring: np.ndarray, index: np.ndarray, heads: np.ndarray) -> np.ndarray:
        """Return the index of the newest row below `heads` in each row's episode."""
        start, newest = index - self.take("t", self.slots(ring, index)), heads[ring] - 1

        def same_episode(other: np.ndarray) -> np.ndarray:
            return np.asarray(other - self.take("t", self.slots(ring, other)) == start)

        # Gallop past the longest episode, then bisect: the cost follows its length, not the ring's.
        reach = 32
        while (same_episode(np.minimum(index + reach, newest)) & (index + reach <= newest)).any():
            reach *= 4
        while reach := reach // 2:
            ahead = np.minimum(index + reach, newest)
            index = np.where(same_episode(ahead), ahead, index)
        return index
