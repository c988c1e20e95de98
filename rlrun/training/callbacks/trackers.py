"""Callbacks that only watch the metrics: the console's progress line, and TensorBoard."""

import time
from collections import defaultdict, deque
from contextlib import ExitStack, suppress
from statistics import fmean
from typing import Any

from rlrun.store.metrics import Row
from rlrun.training.callbacks import Callback
from rlrun.training.loop import Loop


class ProgressLine(Callback):
    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        self._marks = deque([(run.progress.seconds, run.progress.step)], maxlen=10)
        self._returns: deque[float] = deque(maxlen=20)

    def on_metrics(self, run: Loop, row: Row) -> None:
        if "episode/return" in row:
            self._returns.append(row["episode/return"])
        if "rate/steps" not in row:
            return
        seconds, step = run.progress.seconds, run.progress.step
        if step == self._marks[0][1]:
            self._marks.clear()  # Start-up is no guide to the time left.
        self._marks.append((seconds, step))
        since, first_step = self._marks[0]
        rate = (step - first_step) / max(seconds - since, 1e-9)
        steps = run.schedule.rounds * run.schedule.round_steps
        run.console.show(step, steps, rate, fmean(self._returns) if self._returns else None)


class TensorBoard(Callback):
    """It gets the means since the last row of rates, for its events are slow to write."""

    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        from tensorboard.compat.proto.event_pb2 import SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        path = run.folder.path / "tensorboard" / f"events.out.tfevents.{time.time_ns()}.rlrun"
        path.parent.mkdir(exist_ok=True)
        self._writer = RecordWriter(cleanup.enter_context(path.open("wb", buffering=0)))
        self._unwritten: dict[str, list[float]] = defaultdict(list)
        cleanup.callback(lambda: self._write_means(run.progress.step))
        self._write(file_version="brain.Event:2")
        # A start event makes TensorBoard forget what it has read from that step on.
        pending = run.state.pending
        first_step = pending.step if pending else run.progress.step + 1
        self._write(step=first_step, session_log=SessionLog(status=SessionLog.START))
        for row in pending.later_rows if pending else ():
            self.on_metrics(run, row)

    def on_metrics(self, run: Loop, row: Row) -> None:
        values = {name: row[name] for name in row.keys() - {"step", "updates", "seconds"}}
        if "eval/return" in row:  # It may be of an earlier step.
            return self._write_values(int(row["step"]), values)
        for name, value in values.items():
            self._unwritten[name].append(value)
        if "rate/steps" in row:
            self._write_means(int(row["step"]))

    def _write_means(self, step: int) -> None:
        if self._unwritten:
            self._write_values(step, {k: fmean(v) for k, v in self._unwritten.items()})
            self._unwritten.clear()

    def _write_values(self, step: int, values: Row) -> None:
        tagged = [{"tag": name, "simple_value": value} for name, value in values.items()]
        self._write(step=step, summary={"value": tagged})

    def _write(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        with suppress(OSError):  # A full disk is for the checkpoint to report.
            self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
