"""How a watcher tells an environment that hangs from a worker that waits or starts up."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from rlrun.data.columns import Field
from rlrun.system.shared_memory import SharedArrays


class Heartbeat:
    """A shared counter that is odd while its worker is inside an environment."""

    def __init__(self, memory: SharedArrays | None = None) -> None:
        self._memory = memory or SharedArrays({"count": Field((3,), "int64")}, lazy=True)
        self._count = self._memory.arrays["count"].data  # And whether it is starting, or closing.

    @staticmethod
    @functools.cache
    def unwatched() -> "Heartbeat":
        return Heartbeat()

    def __enter__(self) -> None:
        self._count[0] += 1

    def __exit__(self, *_: object) -> None:
        self._count[0] += 1

    def beat(self) -> None:
        """Show progress between two calls of an environment."""
        self._count[0] += 2

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Mark an environment's construction or first reset, which may take longer than a step."""
        self._count[1] = 1
        try:
            with self:
                yield
        finally:
            self._count[1] = 0

    def read(self) -> int:
        """Return the count, which is negative while an environment is starting."""
        return -self._count[0] if self._count[1] else self._count[0]

    @property
    def is_closing(self) -> bool:
        return bool(self._count[2])

    def begin_closing(self) -> None:
        self._count[2] = 1

    def __reduce__(self) -> tuple[object, ...]:
        return Heartbeat, (self._memory,)
