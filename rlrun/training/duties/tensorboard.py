"""TensorBoard's events. Writing them is so light that it needs no process, as other trackers do."""

import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

from rlrun.config import yaml_files
from rlrun.core.trees import to_tree
from rlrun.store.metrics import Row
from rlrun.training.duties import Duty
from rlrun.training.loop import Loop


class TensorBoard(Duty):
    """Of episodes it gets the means since the last row of rates: its events are slow to write."""

    def __init__(self) -> None:
        self._unwritten: dict[str, list[float]] = defaultdict(list)
        self._name = f"events.out.tfevents.{time.time_ns()}.rlrun"

    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        from tensorboard.compat.proto.event_pb2 import SessionLog

        cleanup.callback(self.on_end, run)
        self._write(run, file_version="brain.Event:2")
        # A start event makes TensorBoard forget what it has read from that step on.
        pending = run.state.pending
        first_step = pending.step if pending else run.progress.step + 1
        self._write(run, step=first_step, session_log=SessionLog(status=SessionLog.START))
        text = f"```yaml\n{yaml_files.dump(to_tree(run.config))}```".encode()
        config = {"tag": "config", "tensor": {"dtype": "DT_STRING", "string_val": [text]}}
        config |= {"metadata": {"plugin_data": {"plugin_name": "text"}}}
        self._write(run, step=run.progress.step, summary={"value": [config]})
        for row in pending.later_rows if pending else ():
            self.on_metrics(run, row)

    def on_metrics(self, run: Loop, row: Row) -> None:
        values = {name: row[name] for name in row.keys() - {"step", "updates", "seconds"}}
        if not row.keys() & {"episode/return", "rate/steps"}:
            return self._write_values(run, int(row["step"]), values)
        for name, value in values.items():
            self._unwritten[name].append(value)
        if "rate/steps" in row:
            self._write_means(run, int(row["step"]))

    def on_gif(self, run: Loop, path: Path, step: int) -> None:
        if path.is_file():
            image = {"tag": "policy", "image": {"encoded_image_string": path.read_bytes()}}
            self._write(run, step=step, summary={"value": [image]})

    def on_end(self, run: Loop) -> None:
        self._write_means(run, run.progress.step)

    def _write_means(self, run: Loop, step: int) -> None:
        if self._unwritten:
            self._write_values(run, step, {k: fmean(v) for k, v in self._unwritten.items()})
            self._unwritten.clear()

    def _write_values(self, run: Loop, step: int, values: Row) -> None:
        tagged = [{"tag": name, "simple_value": value} for name, value in values.items()]
        self._write(run, step=step, summary={"value": tagged})

    def _write(self, run: Loop, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        try:
            (folder := run.folder.path / "tensorboard").mkdir(exist_ok=True)
            with (folder / self._name).open("ab") as file:
                RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
        except OSError as error:
            run.console.say_once(f"The tracker tensorboard failed: {error.strerror}.")
