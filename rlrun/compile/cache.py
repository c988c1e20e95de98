"""The cache of libraries. Its keys are their whole source, so none can be stale."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rlrun.formats.storage import write_bytes

MOST_BYTES = 100_000_000
_BLOCK_BYTES = 4096  # The least that a file takes.
_HASH = "[0-9a-f]"
# Only these are ever deleted. The last is what earlier versions kept here.
_OURS = (f"{_HASH * 32}-{_HASH * 8}*.*o", f"{_HASH * 32}-{_HASH * 8}*.ok", f"{_HASH * 32}.pt2")


class Entry:
    """The cache's file for what was compiled from `source`.

    If no `compiler` is given, a file from any compiler will do. A cache that is full or unusable
    only costs time.
    """

    def __init__(self, source: str, compiler: str | None, ending: str) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._folder = Path(os.environ.get("RLRUN_CACHE") or home / "rlrun").absolute()
        self._key = _digest(source.encode())
        built_by = "*" if compiler is None else _digest(compiler.encode())[:8]
        # The checksum is in the name, since macOS loads no signed library that has bytes added.
        self._name = f"{self._key}-{built_by}-{{}}{ending}"

    def find(self) -> Path | None:
        """Return the file if its checksum holds, since a damaged library could crash us."""
        with suppress(OSError):
            for path in sorted(self._folder.glob(self._name.format("*"))):
                if path.stem.endswith(_digest(path.read_bytes())):
                    with suppress(OSError):
                        os.utime(path)
                    return path
        return None

    def store(self, content: bytes) -> None:
        """Store the content, and make space by deleting the files that were used longest ago."""
        with suppress(OSError):
            write_bytes(self._folder / self._name.format(_digest(content)), content)
            files = {path: path.stat() for name in _OURS for path in self._folder.glob(name)}
            size = 0
            for path in sorted(files, key=lambda path: -files[path].st_mtime):
                if (size := size + max(files[path].st_size, _BLOCK_BYTES)) > MOST_BYTES:
                    path.unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from compiling this entry. The kernel frees the lock if we die."""
        with ExitStack() as held:
            with suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                # Keys share 256 files, since deleting a lock's file is a race.
                file = held.enter_context((self._folder / f".lock-{self._key[:2]}").open("a"))
                fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
