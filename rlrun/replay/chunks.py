"""Runs of rows outside shared memory: in files, and on their way from one replay to another."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rlrun.data.columns import Field
from rlrun.data.spec import Arrays
from rlrun.errors import InputError
from rlrun.formats.storage import Header
from rlrun.replay.frames import is_packed, unpack
from rlrun.replay.rings import Rings, Window

_LENGTHS = "#lengths"


class Chunk(NamedTuple):
    """A stretch of rows from each ring, with the index at which each stretch starts."""

    fields: dict[str, Field]
    starts: list[int]
    rows: list[Arrays]

    @classmethod
    def read(cls, rings: Rings, window: Window) -> "Chunk":
        spans = enumerate(zip(*window, strict=True))
        return cls(rings.fields, window.tails.tolist(), [rings.read(r, *span) for r, span in spans])

    @classmethod
    def join(cls, chunks: Iterable["Chunk"]) -> "Chunk":
        """Join consecutive chunks into one."""
        first, *others = chunks
        by_ring = zip(first.rows, *(other.rows for other in others), strict=True)
        return first._replace(rows=[_concatenate(parts) for parts in by_ring])

    @property
    def steps(self) -> int:
        return sum(int(np.count_nonzero(rows["t"][1:])) for rows in self.rows)

    def to_arrays(self) -> tuple[Arrays, Header]:
        arrays = _concatenate(self.rows)
        for name in [name for name, values in arrays.items() if is_packed(values)]:
            arrays[name + _LENGTHS] = np.array([len(frame) for frame in arrays[name]], "int64")
            arrays[name] = np.frombuffer(b"".join(arrays[name]), "uint8")
        counts = [len(rows["t"]) for rows in self.rows]
        return arrays, {"fields": self.fields, "starts": self.starts, "counts": counts}

    @classmethod
    def from_arrays(cls, arrays: Arrays, header: Header) -> "Chunk":
        fields = {
            name: Field(tuple(shape), dtype) for name, (shape, dtype) in header["fields"].items()
        }
        columns = {name: arrays[name] for name in fields}
        for name in [name for name in fields if name + _LENGTHS in arrays]:
            frames = [arrays[name][a:b].tobytes() for a, b in _spans(arrays[name + _LENGTHS])]
            columns[name] = np.array(frames, object)
        rows = [_cut(columns, *span) for span in _spans(header["counts"])]
        return cls(fields, header["starts"], rows)

    def restore(self, rings: Rings) -> None:
        """Put the rows back at their own indices."""
        for ring, (start, rows) in enumerate(zip(self.starts, self.rows, strict=True)):
            if rings.window.heads[ring] != start:
                rings.restart(ring, start)
            rings.append(ring, rows)

    def append_to(self, rings: Rings) -> None:
        """Append the episodes to rings of any number and size, oldest first."""
        for name, wanted in rings.fields.items():
            held = self.fields.get(name)
            if held is None or held.shape != wanted.shape or not _casts(held.dtype, wanted.dtype):
                found = f"{held.dtype} {held.shape}" if held else "missing"
                raise InputError(
                    f"The experience does not fit: its {name} is {found}, "
                    f"and {wanted.dtype} {wanted.shape} is needed."
                )
        cast = [k for k, field in rings.fields.items() if field.dtype != self.fields[k].dtype]
        episodes = []
        for source, rows in enumerate(self.rows):
            starts = [0, *(np.flatnonzero(rows["t"][1:] == 0) + 1).tolist(), len(rows["t"])]
            episodes += [(a - starts[-1], source, a, b) for a, b in itertools.pairwise(starts)]
        for _, source, start, stop in sorted(episodes):
            if stop - start > 1:
                # An episode whose start was overwritten now starts at its oldest row.
                episode = _cut(self.rows[source], start, stop) | {"t": np.arange(stop - start)}
                for name in cast:
                    values = unpack(episode[name], self.fields[name])
                    episode[name] = values.astype(rings.fields[name].dtype)
                rings.append(int(rings.window.heads.argmin()), episode)


def _casts(source: str, target: str) -> bool:
    return np.can_cast(source, target, "same_kind" if target.startswith("float") else "safe")


def _cut(rows: Arrays, start: int, stop: int) -> Arrays:
    return {name: values[start:stop] for name, values in rows.items()}


def _concatenate(parts: Iterable[Arrays]) -> Arrays:
    first, *others = parts
    return {name: np.concatenate([first[name], *(rows[name] for rows in others)]) for name in first}


def _spans(lengths: Iterable[int]) -> Iterable[tuple[int, int]]:
    return itertools.pairwise(itertools.accumulate(lengths, initial=0))
