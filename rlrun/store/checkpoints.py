"""Checkpoints, each of which holds the whole state of a run between two rounds.

checkpoints/STEP/ holds state.safetensors, the policies, and the replay as chunk files. A chunk
never changes, so each checkpoint writes only the new rows and hard-links the rest.
"""

import os
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config
from rlrun.data.spec import Arrays, Spec
from rlrun.errors import DamagedFileError, InputError
from rlrun.formats import storage
from rlrun.replay.chunks import Chunk
from rlrun.replay.rings import Rings, Window
from rlrun.store.actor_state import ActorState
from rlrun.store.callback_state import CallbackState
from rlrun.store.folder import RunFolder
from rlrun.store.metrics import Row
from rlrun.store.names import BEST, CHECKPOINTS, METRICS, POLICY
from rlrun.store.pool import Pool
from rlrun.trees import Tree, to_tree

STATE = "state.safetensors"
_MANY_CHUNKS = 12
_MERGED_BYTES = 8_000_000  # Merging takes several times as much memory.
CHUNK_BYTES = 128_000_000  # Bounds the memory that saving and loading take.


class DamagedRowsError(DamagedFileError):
    """Some of a checkpoint's replay is damaged, and the rest of it is whole."""


@dataclass
class Progress:
    round: int = 0  # The next one.
    step: int = 0
    updates: int = 0
    seconds: float = 0.0
    evaluated_step: int = 0  # When an evaluation was last begun.
    score: float | None = None
    best_score: float | None = None  # Of `eval.metric`.
    solved: bool = False  # An evaluation reached `eval.stop_at`.
    stopped: bool = False  # By a callback.
    exact: bool = True
    restarts: int = 0
    loaded_steps: int = 0  # From `replay.load`.
    loaded_hash: str | None = None  # Of those that are kept for good, which no checkpoint holds.
    metrics_bytes: int = 0
    spent: dict[str, float] = field(default_factory=dict)  # Seconds by activity.


@dataclass
class PendingEvaluation:
    """Weights that are being scored while the run goes on."""

    weights: Arrays
    stamp: Row  # The step, updates and seconds at which they were taken.
    may_end_run: bool  # There is a target, so nothing after that step is final yet.
    later_rows: list[Row] = field(default_factory=list)  # They follow its row into the metrics.

    @property
    def step(self) -> int:
        return int(self.stamp["step"])


@dataclass
class Checkpoint:
    progress: Progress
    spec: Spec
    learner: Arrays
    versions: Arrays  # The last lag + 1 versions of the weights.
    actors: list[ActorState]
    policy: bytes = b""
    best: bytes = b""
    pending: PendingEvaluation | None = None
    made_with: Tree = field(default_factory=dict)  # See provenance.py. Empty before version 3.
    changes: list[Tree] = field(default_factory=list)  # Of the algorithm's values; see `values_at`.
    examples: Arrays = field(default_factory=dict)  # A few observations, for its policies' files.
    callbacks: CallbackState = field(default_factory=CallbackState)
    pool: Pool | None = None  # Of self-play.
    path: Path | None = None  # Where it was last saved or loaded.
    chunks: dict[str, list[int]] = field(default_factory=dict)  # The files there, with their heads.

    @property
    def heads(self) -> np.ndarray:
        return np.concatenate([actor.heads for actor in self.actors])

    def values_at(self, step: int) -> Tree:
        """Return the algorithm's values as of this step, of the keys that callbacks have set.

        The run's config does not have those changes, as it has the ones that `resume` made.
        """
        values: Tree = {}
        for change in self.changes:
            name = change["key"].removeprefix("algo.")
            if "callback" in change:
                values.setdefault(name, change["was"])
            if name in values and change["step"] <= step:
                values[name] = change["now"]
        return values

    def read_rows(self) -> Iterator[Chunk]:
        for name in self.chunks:
            assert self.path is not None
            yield Chunk.from_arrays(*storage.read(self.path / name, "chunk"))

    def refill(self, rings: Rings) -> None:
        """Make the rings hold exactly the rows of this checkpoint."""
        for ring in range(rings.count):
            rings.restart(ring)
        for chunk in self.read_rows():
            chunk.restore(rings)


def saved(folder: RunFolder) -> list[Path]:
    """List the run's checkpoints, oldest first."""
    paths = (path for path in folder.path.glob(f"{CHECKPOINTS}/*") if path.name.isdigit())
    return sorted(paths, key=lambda path: int(path.name))


def save(folder: RunFolder, checkpoint: Checkpoint, rings: Rings, config: Config) -> None:
    """Write a checkpoint beside the older ones, and drop those only once it is whole."""
    final = folder.path / CHECKPOINTS / str(checkpoint.progress.step)
    if final == checkpoint.path:  # No step has been taken since.
        _write_state(final, checkpoint, checkpoint.chunks)
        return
    staging = final.with_name(f".partial-{final.name}")
    staging.mkdir(parents=True)
    try:
        window = Window.newest(checkpoint.heads, Schedule.of(config).kept_rows)
        chunks = _write_rows(staging, checkpoint, rings, window)
        _write_state(staging, checkpoint, chunks)
        staging.rename(final)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    storage.sync(final.parent)
    checkpoint.path, checkpoint.chunks = final, chunks
    for old in saved(folder)[: -config.checkpoint.keep]:
        shutil.rmtree(old.rename(old.with_name(f".partial-{old.name}")))


def _write_rows(
    staging: Path, checkpoint: Checkpoint, rings: Rings, window: Window
) -> dict[str, list[int]]:
    chunks, starts = {}, window.tails
    rows = max(1, CHUNK_BYTES // rings.row_bytes // rings.count)
    held = {name: heads for name, heads in checkpoint.chunks.items() if (heads > starts).any()}
    for name, heads in _unmerged(held, window, _MERGED_BYTES // rings.row_bytes):
        assert checkpoint.path is not None
        if not _link(checkpoint.path / name, staging / name):
            break  # Someone removed it; its rows are still in memory.
        chunks[name], starts = heads, np.maximum(starts, heads)
    while (starts < window.heads).any():
        stops = np.minimum(starts + rows, window.heads)
        name = f"rows-{starts.sum()}-{stops.sum()}.safetensors"
        chunk = Chunk.read(rings, Window(starts, stops))
        storage.write(staging / name, "chunk", *chunk.to_arrays())
        chunks[name], starts = stops.tolist(), stops
    return chunks


def _unmerged(
    chunks: dict[str, list[int]], window: Window, most_rows: int
) -> list[tuple[str, list[int]]]:
    """Return the chunks to keep as they are. The others are written again with the new rows.

    Once there are many, the newest are merged while they are no larger than the new rows. As with
    the digits of a counter, each row is then rewritten only a few times.
    """
    kept, ends = list(chunks.items()), [int(window.tails.sum()), *map(sum, chunks.values())]
    head = int(window.heads.sum())
    while len(chunks) >= _MANY_CHUNKS and kept:
        start, end = ends[len(kept) - 1], ends[len(kept)]
        if end - start > 2 * (head - end) or head - start > most_rows:
            break
        kept.pop()
    return kept


def _link(source: Path, target: Path) -> bool:
    try:
        os.link(source, target)
    except FileNotFoundError:
        return False
    except OSError:  # This file system has no hard links.
        shutil.copyfile(source, target)
        storage.sync(target)
    return True


def _write_state(path: Path, checkpoint: Checkpoint, chunks: dict[str, list[int]]) -> None:
    for name, content in ((POLICY, checkpoint.policy), (BEST, checkpoint.best)):
        if content:
            storage.write_bytes(path / name, content)
    arrays = storage.with_prefix("learner", checkpoint.learner)
    arrays |= storage.with_prefix("versions", checkpoint.versions)
    arrays |= storage.with_prefix("examples", checkpoint.examples)
    for index, actor in enumerate(checkpoint.actors):
        arrays |= storage.with_prefix(f"actor{index}", actor.to_arrays())
    header = {"progress": checkpoint.progress, "spec": checkpoint.spec, "chunks": chunks}
    header |= {"actors": len(checkpoint.actors), "made_with": checkpoint.made_with}
    header |= {"changes": checkpoint.changes, "callbacks": checkpoint.callbacks}
    if pending := checkpoint.pending:
        arrays |= storage.with_prefix("pending", pending.weights)
        header["pending"] = {k: value for k, value in vars(pending).items() if k != "weights"}
    if checkpoint.pool:
        opponents, header["pool"] = checkpoint.pool.to_stored()
        arrays |= opponents
    storage.write(path / STATE, "checkpoint", arrays, to_tree(header))


def load(path: Path) -> Checkpoint:
    """Load a checkpoint, after checking every one of its files."""
    settings = storage.read(path / POLICY, "policy")[1]["config"]
    arrays, header = storage.read(path / STATE, "checkpoint", settings)
    progress, pending = Progress(**header["progress"]), header.get("pending")
    if progress.best_score is not None:
        storage.read(path / BEST, "policy")
    for name in header["chunks"]:
        try:
            storage.read(path / name, "chunk")
        except DamagedFileError as error:
            raise DamagedRowsError(*error.args) from None
    actors = (storage.under_prefix(f"actor{index}", arrays) for index in range(header["actors"]))
    return Checkpoint(
        progress=progress,
        spec=Spec.from_tree(header["spec"]),
        learner=storage.under_prefix("learner", arrays),
        versions=storage.under_prefix("versions", arrays),
        actors=[ActorState.from_arrays(actor) for actor in actors],
        policy=(path / POLICY).read_bytes(),
        best=b"" if progress.best_score is None else (path / BEST).read_bytes(),
        pending=pending and PendingEvaluation(storage.under_prefix("pending", arrays), **pending),
        made_with=header.get("made_with", {}),
        changes=header.get("changes", []),
        examples=storage.under_prefix("examples", arrays),
        callbacks=CallbackState.from_tree(header["callbacks"]),
        pool=Pool.from_stored(arrays, header["pool"]) if "pool" in header else None,
        path=path,
        chunks=header["chunks"],
    )


def load_newest(folder: RunFolder) -> tuple[Checkpoint | None, list[str]]:
    """Load the newest whole checkpoint, if there is any. Also say what is wrong with newer ones."""
    problems, way_on = list[str](), ""
    for path in reversed(saved(folder)):
        try:
            return load(path), problems
        except DamagedFileError as error:
            problems.append(str(error))
            if isinstance(error, DamagedRowsError) and not way_on:
                command = f"rlrun resume {shlex.quote(str(path))} salvage=true"
                way_on = f" To go on without those rows: {command}"
    metrics = folder.path / METRICS
    if problems or (metrics.exists() and metrics.stat().st_size):
        raise DamagedFileError(
            " ".join([*problems, f"{folder.path} has no whole checkpoint.{way_on}"])
        )
    return None, []


def newest_of(path: Path) -> Checkpoint:
    """Load a run's newest checkpoint, or the checkpoint that the path names."""
    folder, named = RunFolder.find(path)
    checkpoint = load(named) if named else load_newest(folder)[0]
    if checkpoint is None:
        raise InputError(f"{path} has no checkpoint yet.")
    return checkpoint


def rewind(folder: RunFolder, checkpoint: Checkpoint) -> Path | None:
    """Make a checkpoint the run's latest state. Newer ones are moved to the folder returned."""
    newer = [path for path in saved(folder) if int(path.name) > checkpoint.progress.step]
    aside = None
    if newer:
        aside = folder.new_superseded_folder()
        for name in (METRICS, POLICY, BEST):
            if (folder.path / name).exists():
                shutil.copyfile(folder.path / name, aside / name)
        for path in reversed(newer):
            path.rename(aside / path.name)
    for name, content in ((POLICY, checkpoint.policy), (BEST, checkpoint.best)):
        if not content:
            (folder.path / name).unlink(missing_ok=True)
        elif not (folder.path / name).is_file() or (folder.path / name).read_bytes() != content:
            storage.write_bytes(folder.path / name, content)
    return aside
