"""What passes between workers: rows one way and versioned weights the other."""

from typing import Protocol

from rlrun.core.shared import SharedArrays
from rlrun.core.spec import Arrays, Field
from rlrun.replay.rings import Rings, Window


class Link(Protocol):
    """An actor's end of the exchange."""

    def weights(self, version: int) -> Arrays: ...

    def write(self, first_ring: int, window: Window, rows: Arrays) -> None: ...


class Exchange:
    """The shared memory of one run: the rings, and the last lag + 1 versions of the weights.

    `kept` has the loaded rows of an offline run, or demonstrations, which never change.
    Weights need no lock: version k + 1 replaces k - lag, whose last round was k.
    """

    def __init__(self, rings: Rings, weights: Arrays, lag: int, kept: Rings | None = None) -> None:
        self.rings, self.kept, self._slots = rings, kept, lag + 1
        fields = {k: Field((self._slots, *v.shape), v.dtype.name) for k, v in weights.items()}
        self._versions = SharedArrays(fields)

    @property
    def versions(self) -> Arrays:
        return self._versions.arrays

    def weights(self, version: int) -> Arrays:
        return {name: slots[version % self._slots, ...] for name, slots in self.versions.items()}

    def publish(self, version: int, weights: Arrays) -> None:
        for name, slots in self.versions.items():
            slots[version % self._slots] = weights[name]

    def write(self, first_ring: int, window: Window, rows: Arrays) -> None:
        with self.rings.lock:
            self.rings.append_each(first_ring, window, rows)
