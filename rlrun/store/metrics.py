"""metrics.jsonl: one row of numbers a line."""

import json
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rlrun.store.names import METRICS

Row = dict[str, float]
_PIECE_BYTES = 32_768


class MetricsFile:
    """Appends to a run's metrics, keeping only the whole rows in their first `kept_bytes`."""

    def __init__(self, folder: Path, kept_bytes: int) -> None:
        self._file = (folder / METRICS).open("a+b")
        if size := min(kept_bytes, self._file.tell()):
            with mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ) as content:
                size = content.rfind(b"\n") + 1
        self._file.truncate(size)
        self._file.seek(0, os.SEEK_END)

    def write(self, row: Row) -> None:
        self._file.write(json.dumps(row).encode() + b"\n")

    def flush(self) -> None:
        self._file.flush()

    def sync(self) -> int:
        """Put all rows on the disk, and return their length in bytes."""
        self._file.flush()
        os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        with suppress(OSError):  # A full disk has been reported already.
            self._file.close()


def read_metrics(folder: Path, containing: Sequence[str] = ()) -> Iterator[Row]:
    """Yield every whole row, or those with any of these keys. A live run may end in half a row."""
    keys = [json.dumps(key).encode() for key in containing] or [b""]
    with (folder / METRICS).open("rb") as file:
        for line in file:
            if any(key in line for key in keys):
                with suppress(ValueError):
                    yield json.loads(line)


def newest_metrics(folder: Path, key: str) -> Iterator[Row]:
    """Yield the whole rows that have this key, newest first. It reads only as far as it must."""
    with (folder / METRICS).open("rb") as file:
        end, wanted, rest = file.seek(0, os.SEEK_END), json.dumps(key).encode(), b""
        while end:
            start = file.seek(max(0, end - _PIECE_BYTES))
            piece, end = file.read(end - start) + rest, start
            rest, _, lines = piece.partition(b"\n") if start else (b"", b"", piece)
            for line in reversed(lines.split(b"\n")) if wanted in lines else ():
                if wanted in line:
                    with suppress(ValueError):
                        yield json.loads(line)
