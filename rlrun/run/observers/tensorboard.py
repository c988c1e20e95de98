"""TensorBoard's events. Writing them is so light that it needs no process, as other trackers do."""

import time
from pathlib import Path
from typing import Any

from rlrun.config import yaml_files
from rlrun.reporting.sinks import Ending, EpisodeMeans
from rlrun.run.observers import Observer, RunView
from rlrun.store.metrics import Row
from rlrun.trees import to_tree


class TensorBoard(Observer):
    def __init__(self) -> None:
        self._means = EpisodeMeans()
        self._name = f"events.out.tfevents.{time.time_ns()}.rlrun"

    def on_start(self, run: RunView) -> None:
        from tensorboard.compat.proto.event_pb2 import SessionLog

        self._means = EpisodeMeans()
        self._write(run, file_version="brain.Event:2")
        # A start event makes TensorBoard forget what it has read from that step on.
        pending = run.pending
        first_step = pending.step if pending else run.progress.step + 1
        self._write(run, step=first_step, session_log=SessionLog(status=SessionLog.START))
        text = f"```yaml\n{yaml_files.dump(to_tree(run.config))}```".encode()
        config = {"tag": "config", "tensor": {"dtype": "DT_STRING", "string_val": [text]}}
        config |= {"metadata": {"plugin_data": {"plugin_name": "text"}}}
        self._write(run, step=run.progress.step, summary={"value": [config]})
        for row in pending.later_rows if pending else ():
            self.on_metrics(run, row)

    def on_metrics(self, run: RunView, row: Row) -> None:
        if values := self._means.point(row):
            self._write_values(run, int(row["step"]), values)

    def on_video(self, run: RunView, path: Path, step: int) -> None:
        if path.is_file():
            image = {"tag": "policy", "image": {"encoded_image_string": path.read_bytes()}}
            self._write(run, step=step, summary={"value": [image]})

    def close(self, run: RunView, ending: Ending) -> None:
        if values := self._means.take():
            self._write_values(run, run.progress.step, values)

    def _write_values(self, run: RunView, step: int, values: Row) -> None:
        tagged = [{"tag": name, "simple_value": value} for name, value in values.items()]
        self._write(run, step=step, summary={"value": tagged})

    def _write(self, run: RunView, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        try:
            (folder := run.folder.path / "tensorboard").mkdir(exist_ok=True)
            with (folder / self._name).open("ab") as file:
                RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())
        except OSError as error:
            run.console.say_once(f"The tracker tensorboard failed: {error.strerror}.")
