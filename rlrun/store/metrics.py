"""metrics.jsonl, and the same numbers for TensorBoard."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlrun.store.checkpoints import Progress
from rlrun.store.folder import METRICS


class Metrics:
    """Appends to a run's metrics, after dropping whatever followed its checkpoint."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        from tensorboard.compat.proto.event_pb2 import SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._progress = progress
        self._file = (folder / METRICS).open("ab")
        self._file.truncate(min(progress.metrics_bytes, self._file.tell()))
        self._file.seek(0, os.SEEK_END)
        (folder / "tensorboard").mkdir(exist_ok=True)
        events = folder / "tensorboard" / f"events.out.tfevents.{time.time_ns()}.rlrun"
        self._board = RecordWriter(events.open("wb"))
        self._unplotted: dict[str, list[float]] = defaultdict(list)
        self._event(file_version="brain.Event:2")
        # A start event makes TensorBoard forget what it has read from that step on.
        self._event(step=progress.step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, values: Mapping[str, float]) -> None:
        progress = self._progress
        row = {
            "step": progress.step,
            "updates": progress.updates,
            "seconds": round(progress.seconds, 3),
        }
        self._file.write(json.dumps(row | dict(values)).encode() + b"\n")
        for name, value in values.items():
            self._unplotted[name].append(value)

    def flush(self) -> None:
        """TensorBoard gets the means since the last flush: its events are slow to write."""
        means = [{"tag": k, "simple_value": sum(v) / len(v)} for k, v in self._unplotted.items()]
        if means:
            self._event(step=self._progress.step, summary={"value": means})
        self._unplotted.clear()
        self._file.flush()
        self._board.flush()

    def sync(self) -> int:
        """Put all rows on the disk, and return their length in bytes."""
        self.flush()
        os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        for finish in (self.flush, self._file.close, self._board.close):
            with suppress(OSError):  # A full disk has been reported already.
                finish()

    def _event(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._board.write(Event(wall_time=time.time(), **fields).SerializeToString())


def read_metrics(folder: Path) -> Iterator[dict[str, float]]:
    """Every whole row. A run that is still going may have half of one at its end."""
    with (folder / METRICS).open("rb") as file:
        for line in file:
            with suppress(ValueError):
                yield json.loads(line)
