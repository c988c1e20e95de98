"""Bringing the experience that `replay.load` names into a run's rings."""

import hashlib
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rlrun.core import storage
from rlrun.core.errors import InputError
from rlrun.core.spec import Spec
from rlrun.envs.task import Task
from rlrun.replay.chunks import Chunk
from rlrun.replay.rings import BOOKKEEPING, Rings
from rlrun.store.experience import in_environments_terms, rows_of_run
from rlrun.store.folder import RunFolder
from rlrun.store.minari_reader import DataSet, is_data_set


class Experience:
    """It takes at most `rows` rows. `steps` and `notices` are known once it has been appended."""

    def __init__(self, task: Task, source: str) -> None:
        self._task, self._source, self.steps, self.notices = task, source, 0, list[str]()
        if is_data_set(source):
            data = DataSet(source, task.config)
            data.check_fits(task.spec)
            self._compare_repeat(data.action_repeat)
            self.rows, self._chunks = data.rows, self._chunks_of(data)
        else:
            chunk = _read_saved(path := Path(source), task.spec)
            if path.is_dir():
                self._compare_repeat(RunFolder.find(path)[0].read_settings()["action_repeat"])
            self.rows, self._chunks = sum(len(rows["t"]) for rows in chunk.rows), iter([chunk])

    def append_to(self, rings: Rings) -> None:
        for chunk in self._chunks:
            if limit := self._task.config.reward_clip:
                for rows in chunk.rows:
                    rows["reward"] = rows["reward"].clip(-limit, limit)
            chunk.append_to(rings)
            self.steps += chunk.steps
        if not self.steps and self._task.config.keeps_loaded_rows:
            raise InputError(f"{self._source} holds no steps.")

    def _chunks_of(self, data: DataSet) -> Iterator[Chunk]:
        spec = self._task.spec
        for rows in data.episodes(spec):
            yield Chunk(spec.fields | BOOKKEEPING, [0], [rows])
        if data.clipped_steps:
            self.notices.append(
                f"{data.clipped_steps:,} steps of the data set have actions beyond their bounds, "
                "which are clipped."
            )

    def _compare_repeat(self, recorded: int) -> None:
        if (repeat := self._task.config.action_repeat) != recorded:
            self.notices.append(
                f"The loaded steps seem to be of action_repeat={recorded}, and this run's are of "
                f"{repeat}. They are taken as they are, so you may want action_repeat={recorded}."
            )


def digest(rings: Rings) -> str:
    """Of all in them that is learned from, so that where and how it was stored plays no part."""
    columns = {name: hashlib.sha256() for name in rings.fields if name not in ("time", "serial")}
    for piece in rings.in_pieces():
        slots = rings.slots(*piece.indices())
        for name, column in columns.items():
            column.update(rings.take(name, slots).data)
    return hashlib.sha256(b"".join(columns[name].digest() for name in sorted(columns))).hexdigest()


def _read_saved(path: Path, spec: Spec) -> Chunk:
    """The rows of a saved replay or of a run, with actions as this run's algorithm writes them."""
    if path.is_dir():
        chunk, checkpoint = rows_of_run(path)
        if not (is_encoded := checkpoint.spec.action == spec.action):
            chunk = in_environments_terms(chunk, checkpoint.spec)
    else:
        chunk, is_encoded = Chunk.from_arrays(*storage.read(path, "replay")), False
    sizes = {} if is_encoded else {piece.name: piece.size for piece in spec.action.pieces}
    for name, size in (sizes | {"reward": spec.reward_size}).items():
        if name not in chunk.fields or math.prod(chunk.fields[name].shape) != size:
            raise InputError(f"The {name}s in {path} should have {size} values each.")
    fields = {name: spec.fields[name] for name in ("action", "reward")}
    for rows in chunk.rows:
        if not is_encoded:
            rows["action"] = spec.action.from_columns(rows)
        elif spec.action.continuous and spec.action.bounded:  # As they were played.
            rows["action"] = rows["action"].clip(-1, 1)
        rows["reward"] = rows["reward"].reshape(len(rows["t"]), spec.reward_size).astype("float32")
        floats = (values for values in rows.values() if values.dtype.kind == "f")
        if not all(np.isfinite(values).all() for values in floats):
            raise InputError(f"{path} holds NaN or infinity.")
    return chunk._replace(fields=chunk.fields | fields)
