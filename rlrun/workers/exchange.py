"""What passes between workers: rows one way and versioned weights the other."""

from typing import Protocol

import numpy as np

from rlrun.data.columns import Field
from rlrun.data.spec import PYTHON_STATE, Arrays, Spec
from rlrun.errors import RunError
from rlrun.policy.examples import rows_to_keep
from rlrun.replay.rings import Rings, Window
from rlrun.system.shared_memory import SharedArrays

_MOST_PYTHON_BYTES = 1 << 28


class Link(Protocol):
    """An actor's end of the exchange."""

    def weights(self, version: int) -> Arrays: ...

    def write(self, first_ring: int, window: Window, rows: Arrays) -> None: ...


class Exchange:
    """The shared memory of one run: the rings, and the last lag + 1 versions of the weights.

    `dataset` has the rows of an offline run, or demonstrations, which never change. Weights need no
    lock: version k + 1 replaces k - lag, whose last round was k.
    """

    def __init__(
        self, rings: Rings, weights: Arrays, lag: int, dataset: Rings | None = None
    ) -> None:
        self.rings, self.dataset, self._slots = rings, dataset, lag + 1
        fixed = {name: values for name, values in weights.items() if name != PYTHON_STATE}
        fields = {k: Field((self._slots, *v.shape), v.dtype.name) for k, v in fixed.items()}
        self._versions, self._python = SharedArrays(fields), None
        if PYTHON_STATE in weights:  # It may grow, and pages cost nothing until they are written.
            room = {"text": Field((self._slots, _MOST_PYTHON_BYTES), "uint8")}
            self._python = SharedArrays(room | {"size": Field((self._slots,), "int64")}, lazy=True)

    @property
    def versions(self) -> Arrays:
        """All the versions that are held, as arrays [lag + 1, ...]. Their JSON is padded."""
        if not self._python:
            return self._versions.arrays
        text, sizes = self._python.arrays.values()
        used = np.arange(sizes.max()) < sizes[:, None]
        padded = np.where(used, text[:, : sizes.max()], np.uint8(ord(" ")))
        return self._versions.arrays | {PYTHON_STATE: padded}

    def weights(self, version: int) -> Arrays:
        slot = version % self._slots
        weights = {name: slots[slot, ...] for name, slots in self._versions.arrays.items()}
        if self._python:
            text, sizes = self._python.arrays.values()
            weights[PYTHON_STATE] = text[slot, : sizes[slot]]
        return weights

    def publish(self, version: int, weights: Arrays) -> None:
        slot = version % self._slots
        for name, slots in self._versions.arrays.items():
            slots[slot] = weights[name]
        if self._python:
            text, sizes = self._python.arrays.values()
            content = np.asarray(weights.get(PYTHON_STATE, ()), "uint8").tobytes().rstrip()
            if len(content) > _MOST_PYTHON_BYTES:
                raise RunError(
                    f"The actor keeps {len(content):,} bytes outside its parameters and buffers, "
                    "which is too much to send to the actors. Keep it outside the actor."
                )
            text[slot, : len(content)], sizes[slot] = np.frombuffer(content, "uint8"), len(content)

    def examples(self, spec: Spec, new: Window) -> Arrays:
        """Return a few real observations, from the data set if there is one, or else from `new`."""
        rings, window = (self.dataset, self.dataset.window) if self.dataset else (self.rings, new)
        slots = rings.slots(*window.indices())
        slots = slots[rows_to_keep(spec, len(slots))]
        return {name: rings.take(name, slots) for name in spec.depths if name != "action"}

    def restore(self, versions: Arrays) -> Arrays:
        """Publish these saved versions, and return them as they now are in shared memory."""
        for slot in range(self._slots):
            self.publish(slot, {name: slots[slot] for name, slots in versions.items()})
        return self.versions

    def write(self, first_ring: int, window: Window, rows: Arrays) -> None:
        with self.rings.lock:
            self.rings.append_each(first_ring, window, rows)
