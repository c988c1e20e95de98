"""Proportional prioritized selection (Schaul et al., 2016)."""

import numpy as np

from rlrun.data.columns import Field
from rlrun.data.spec import Arrays
from rlrun.replay.rings import Rings, Window
from rlrun.system.shared_memory import SharedArrays

_FANOUT = 16
_TOP = 4096
_FLOOR = 1e-6  # So that a step with no error can still be drawn.


class Priorities:
    """A wide sum tree over the rings' slots. Sums are recomputed whole, so none drifts."""

    def __init__(self, rings: Rings, alpha: float) -> None:
        self._rings, self._alpha = rings, alpha
        self._depth, top = 0, rings.count * rings.size
        while top > _TOP:
            self._depth, top = self._depth + 1, -(-top // _FANOUT)
        levels = {str(k): Field((top * _FANOUT**k,), "float64") for k in range(self._depth + 1)}
        extras = {"followed": Field((2, rings.count), "int64"), "highest": Field((), "float64")}
        self._memory = SharedArrays(levels | extras, lazy=True)
        self.clear()

    def clear(self) -> None:
        arrays = self._memory.arrays
        if arrays["followed"].any():
            for array in arrays.values():
                array[...] = 0
        arrays["highest"][...] = 1

    def follow(self, steps: Window) -> None:
        """Zero the steps that have left the window, and give new ones the highest priority yet."""
        followed = self._memory.arrays["followed"]
        if (followed == steps).all():
            return
        old = Window(*followed)
        self._set(self._slots(Window(old.tails, np.minimum(steps.tails, old.heads))), 0.0)
        new = self._slots(Window(np.maximum(steps.tails, old.heads), steps.heads))
        self._set(new, self._memory.arrays["highest"] * (self._rings.take("t", new) > 0))
        followed[:] = steps

    def draw(
        self, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the ring, index and priority of each step drawn."""
        arrays, draws = self._memory.arrays, rng.random((self._depth + 1, count))
        totals = arrays["0"].cumsum()
        nodes = totals.searchsorted(draws[0] * totals[-1], side="right")
        for level in range(1, self._depth + 1):
            totals = arrays[str(level)].reshape(-1, _FANOUT).take(nodes, axis=0).cumsum(axis=1)
            child = (totals > (draws[level] * totals[:, -1])[:, None]).argmax(axis=1)
            nodes = nodes * _FANOUT + child
        ring, position = np.divmod(nodes, self._rings.size)
        tails = arrays["followed"][0, ring]
        return ring, tails + (position - tails) % self._rings.size, self._leaves.take(nodes)

    def of(self, ring: np.ndarray, index: np.ndarray) -> np.ndarray:
        return self._leaves.take(self._rings.slots(ring, index))

    def update(self, ring: np.ndarray, index: np.ndarray, errors: np.ndarray) -> None:
        """Set the priorities of these steps, apart from any that have since left the window."""
        tails, heads = self._memory.arrays["followed"][:, ring]
        held = (index >= tails) & (index < heads) & (self.of(ring, index) > 0)
        priorities = (np.abs(errors[held], dtype="float64") + _FLOOR) ** self._alpha
        highest = self._memory.arrays["highest"]
        highest[...] = priorities.max(initial=highest)
        self._set(self._rings.slots(ring[held], index[held]), priorities)

    def state(self) -> Arrays:
        """Return the priorities in the order of the rows, so that they fit rings of any size."""
        arrays = self._memory.arrays
        values = self._leaves.take(self._slots(Window(*arrays["followed"])))
        return {"values": values} | {name: arrays[name].copy() for name in ("followed", "highest")}

    def restore(self, state: Arrays) -> None:
        for name in ("followed", "highest"):
            self._memory.arrays[name][...] = state[name]
        self._set(self._slots(Window(*state["followed"])), state["values"])

    @property
    def _leaves(self) -> np.ndarray:
        return self._memory.arrays[str(self._depth)]

    def _slots(self, window: Window) -> np.ndarray:
        return self._rings.slots(*window.indices())

    def _set(self, nodes: np.ndarray, values: np.ndarray | float) -> None:
        self._leaves[nodes] = values
        for level in reversed(range(self._depth)):
            parents, nodes = self._memory.arrays[str(level)], nodes // _FANOUT
            if len(nodes) > len(parents):
                nodes = np.unique(nodes)
            children = self._memory.arrays[str(level + 1)].reshape(-1, _FANOUT)
            parents[nodes] = children.take(nodes, axis=0).sum(axis=1)


def importance_weights(priorities: np.ndarray, beta: float) -> np.ndarray:
    """Return weights [..., batch] that undo the bias of selection, scaled to at most 1."""
    return np.asarray((priorities.min(axis=-1, keepdims=True) / priorities) ** beta, "float32")


def sequence_errors(errors: np.ndarray) -> np.ndarray:
    """Reduce the errors [..., steps] of sequences as R2D2 does (Kapturowski et al., 2019)."""
    sizes = np.abs(errors)
    return np.asarray(0.9 * sizes.max(axis=-1) + 0.1 * sizes.mean(axis=-1))
