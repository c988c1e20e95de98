"""A run's one copy of its demonstrations, so that it can go on without their source."""

from collections.abc import Iterator
from pathlib import Path

from rlrun.formats import storage
from rlrun.replay.chunks import Chunk
from rlrun.replay.rings import Rings
from rlrun.store.checkpoints import CHUNK_BYTES
from rlrun.store.folder import RunFolder
from rlrun.store.names import DEMONSTRATIONS


def save(folder: RunFolder, rings: Rings) -> None:
    """Save the rings once. Each file is named for the row at which it ends."""
    if not _files(folder):
        (staging := folder.path / f".partial-{DEMONSTRATIONS}").mkdir()
        for piece in rings.in_pieces(CHUNK_BYTES):
            path = staging / f"{piece.heads[0]}.safetensors"
            storage.write(path, "chunk", *Chunk.read(rings, piece).to_arrays())
        staging.rename(folder.path / DEMONSTRATIONS)


def count_rows(folder: RunFolder) -> int:
    return max((int(path.stem) for path in _files(folder)), default=0)


def read(folder: RunFolder) -> Iterator[Chunk]:
    return (Chunk.from_arrays(*storage.read(path, "chunk")) for path in _files(folder))


def _files(folder: RunFolder) -> list[Path]:
    paths = (path for path in folder.path.glob(f"{DEMONSTRATIONS}/*") if path.stem.isdigit())
    return sorted(paths, key=lambda path: int(path.stem))
