"""Going on without the replay rows of a damaged chunk file."""

from pathlib import Path

import numpy as np

from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config
from rlrun.data.agents import stored_fields, stored_images
from rlrun.data.spec import Arrays, Spec
from rlrun.errors import DamagedFileError
from rlrun.formats import storage
from rlrun.replay.chunks import Chunk
from rlrun.replay.frames import pack
from rlrun.replay.rings import BOOKKEEPING, Window
from rlrun.store.checkpoints import STATE
from rlrun.store.names import POLICY


def blank_damaged_rows(path: Path, config: Config) -> int:
    """Rewrite the checkpoint's unreadable chunks, and return the number of rows given up.

    Their rows, and the rest of each episode that they began, get t = 0. Such a row only opens an
    episode, so none is ever sampled, and every other keeps its place.
    """
    settings = storage.read(path / POLICY, "policy")[1]["config"]
    arrays, header = storage.read(path / STATE, "checkpoint", settings)
    spec = Spec.from_tree(header["spec"])
    fields, lost = stored_fields(spec) | BOOKKEEPING, 0
    newest = np.array([*header["chunks"].values()][-1:]).ravel()
    starts, is_cut = (
        np.maximum(newest - Schedule.of(config).kept_rows, 0),
        np.zeros(len(newest), bool),
    )
    for name, heads in header["chunks"].items():
        try:
            chunk = Chunk.from_arrays(*storage.read(path / name, "chunk"))
            is_changed = bool(is_cut.any())
            for ring in np.flatnonzero(is_cut):
                rest = np.logical_and.accumulate(chunk.rows[ring]["t"] > 0)
                chunk.rows[ring]["t"] = np.where(rest, 0, chunk.rows[ring]["t"])
                is_cut[ring], lost = rest.all(), lost + int(rest.sum())
        except DamagedFileError:
            starts = np.minimum(starts, heads)
            counts = heads - starts
            rows = [
                {k: np.zeros((n, *f.shape), f.dtype) for k, f in fields.items()} for n in counts
            ]
            if config.replay.compress:
                rows = [each | {k: pack(each[k]) for k in stored_images(spec)} for each in rows]
            chunk, is_changed = Chunk(fields, starts.tolist(), rows), True
            is_cut[:], lost = True, lost + int(counts.sum())
        if is_changed:
            storage.write(path / name, "chunk", *chunk.to_arrays())
            for policy in spec.each_policy:
                _clear_priorities(arrays, f"learner/{policy.prefix}feed", chunk)
        starts = np.array(heads)
    if lost:
        header["progress"]["exact"] = False
        storage.write(path / STATE, "checkpoint", arrays, header)
    return lost


def _clear_priorities(arrays: Arrays, feed: str, chunk: Chunk) -> None:
    if (followed := arrays.get(f"{feed}/followed")) is None:
        return
    ring, index = Window(*followed).indices()
    values = arrays[f"{feed}/values"] = arrays[f"{feed}/values"].copy()
    for each, (start, rows) in enumerate(zip(chunk.starts, chunk.rows, strict=True)):
        own = slice(*ring.searchsorted([each, each + 1]))
        values[own][np.isin(index[own], start + np.flatnonzero(rows["t"] == 0))] = 0
