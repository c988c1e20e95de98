"""A column of losslessly compressed frames, which costs only the memory that it uses."""

import mmap
import zlib

import numpy as np

from rlrun.data.columns import Field
from rlrun.system.shared_memory import SharedArrays

_PAGE = mmap.PAGESIZE


def is_packed(values: np.ndarray) -> bool:
    return bool(values.dtype == object)


def pack(frames: np.ndarray) -> np.ndarray:
    """Compress frames [count, ...] into an array of `bytes`."""
    if is_packed(frames):
        return frames
    return np.array([zlib.compress(frame.tobytes(), 1) for frame in frames], object)


def unpack(values: np.ndarray, field: Field) -> np.ndarray:
    if not is_packed(values):
        return values
    content = bytearray().join(map(zlib.decompress, values))
    return np.frombuffer(content, field.dtype).reshape(len(values), *field.shape)


class PackedColumn:
    """A ring of bytes beside each ring of rows. Offsets count up for ever and wrap when used."""

    def __init__(self, field: Field, rings: int, size: int) -> None:
        self.field = field
        worst_frame = field.nbytes + field.nbytes // 8 + 64
        self._span = (size * worst_frame // _PAGE + 3) * _PAGE
        self._bytes = SharedArrays({"bytes": Field((rings, self._span), "uint8")}, lazy=True)
        self._index = SharedArrays({"bounds": Field((rings * size, 2), "int64")}, lazy=True)
        self._size = size

    def write(self, slots: np.ndarray, frames: np.ndarray, after: int | None) -> None:
        """Store frames in one ring's `slots`, following the frame in the slot `after`."""
        bounds = self._index.arrays["bounds"]
        store = self._bytes.arrays["bytes"][slots[0] // self._size]
        offset = 0 if after is None else int(bounds[after, 1])
        for slot, frame in zip(slots, pack(frames), strict=True):
            content, start = np.frombuffer(frame, "uint8"), offset % self._span
            fits = min(len(content), self._span - start)
            store[start : start + fits] = content[:fits]
            store[: len(content) - fits] = content[fits:]
            bounds[slot] = offset, offset + len(content)
            offset += len(content)

    def read(self, slots: np.ndarray) -> np.ndarray:
        """Return the packed frames in `slots` [count]."""
        stores, frames = self._bytes.arrays["bytes"], []
        bounds = self._index.arrays["bounds"][slots].tolist()
        for ring, (start, stop) in zip((slots // self._size).tolist(), bounds, strict=True):
            frame = stores[ring, start % self._span :][: stop - start].tobytes()
            frames.append(frame + stores[ring, : stop - start - len(frame)].tobytes())
        return np.array(frames, object)

    def take(self, slots: np.ndarray) -> np.ndarray:
        """Return the frames in `slots` of any shape.

        Stacks overlap, and each frame is decoded once.
        """
        distinct, places = np.unique(slots, return_inverse=True)
        return unpack(self.read(distinct), self.field)[places.reshape(slots.shape)]

    def release(self, first: int, last: int) -> None:
        """Free the pages of one ring's frames from the slot `first` through the slot `last`."""
        bounds, base = self._index.arrays["bounds"], first // self._size * self._span
        start, stop = int(bounds[first, 0]) // _PAGE * _PAGE, int(bounds[last, 1]) // _PAGE * _PAGE
        wrapped = start % self._span
        length = min(stop - start, self._span - wrapped)
        self._bytes.release(base + wrapped, base + wrapped + length)
        self._bytes.release(base, base + stop - start - length)
