"""How a watcher tells an environment that hangs from a worker that waits or starts up."""

import functools

from rlrun.core.shared import SharedArrays
from rlrun.core.spec import Field


class Heartbeat:
    """A shared counter that is odd while its worker is inside an environment."""

    def __init__(self, memory: SharedArrays | None = None) -> None:
        self._memory = memory or SharedArrays({"count": Field((1,), "int64")}, lazy=True)
        self._count = self._memory.arrays["count"].data

    @staticmethod
    @functools.cache
    def unwatched() -> "Heartbeat":
        return Heartbeat()

    def beat(self) -> None:
        """Inside, between two calls of an environment."""
        self._count[0] += 2

    def __enter__(self) -> None:
        self._count[0] += 1

    def __exit__(self, *_: object) -> None:
        self._count[0] += 1

    def read(self) -> int:
        return self._count[0]

    def __reduce__(self) -> tuple[object, ...]:
        return Heartbeat, (self._memory,)
