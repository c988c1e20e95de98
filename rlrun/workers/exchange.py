"""What passes between workers: rows one way and versioned weights the other."""

import copy
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from rlrun.data.agents import stored_names
from rlrun.data.columns import Field
from rlrun.data.spec import PYTHON_STATE, Arrays, Spec
from rlrun.errors import RunError
from rlrun.formats.storage import under_prefix
from rlrun.policy.examples import rows_to_keep
from rlrun.replay.rings import Rings, Window
from rlrun.system.shared_memory import SharedArrays

_MOST_PYTHON_BYTES = 1 << 28


class Link(Protocol):
    """An actor's end of the exchange."""

    def weights(self, version: int) -> Arrays: ...

    def write(self, first_ring: int, window: Window, rows: Arrays) -> None: ...


class _Versions:
    """The latest versions of one policy's weights."""

    def __init__(self, weights: Arrays, slots: int) -> None:
        self._slots = slots
        fixed = {name: values for name, values in weights.items() if name != PYTHON_STATE}
        fields = {k: Field((self._slots, *v.shape), v.dtype.name) for k, v in fixed.items()}
        self._versions, self._python = SharedArrays(fields), None
        if PYTHON_STATE in weights:  # It may grow, and pages cost nothing until they are written.
            room = {"text": Field((self._slots, _MOST_PYTHON_BYTES), "uint8")}
            self._python = SharedArrays(room | {"size": Field((self._slots,), "int64")}, lazy=True)

    @property
    def versions(self) -> Arrays:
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


class Exchange:
    """The shared memory of one run: the rings, and the last lag + 1 versions of the weights.

    `dataset` has the rows of an offline run, or demonstrations, which never change. Weights need no
    lock: version k + 1 replaces k - lag, whose last round was k.
    """

    def __init__(
        self,
        rings: Rings,
        weights: Arrays,
        lag: int,
        dataset: Rings | None = None,
        policies: Sequence[Spec] = (),
    ) -> None:
        self.rings, self.dataset, self._slots = rings, dataset, lag + 1
        shares = {x.prefix: x.own(weights) for x in policies} or {"": weights}
        self._policies = {prefix: _Versions(own, lag + 1) for prefix, own in shares.items()}

    def parts(self, spec: Spec) -> list["Exchange"]:
        """Return the exchange as each policy's learner sees it, with its columns and weights."""
        parts = []
        for policy, names in zip(spec.each_policy, stored_names(spec), strict=True):
            parts.append(part := copy.copy(self))
            part.rings = self.rings.renamed(names) if spec.policies else self.rings
            part._policies = {"": self._policies[policy.prefix]}
        return parts

    @property
    def versions(self) -> Arrays:
        """All the versions that are held, as arrays [lag + 1, ...]. Their JSON is padded."""
        policies = self._policies.items()
        return {prefix + k: x for prefix, own in policies for k, x in own.versions.items()}

    def weights(self, version: int) -> Arrays:
        policies = self._policies.items()
        return {prefix + k: x for prefix, own in policies for k, x in own.weights(version).items()}

    def publish(self, version: int, weights: Arrays) -> None:
        for prefix, own in self._policies.items():
            own.publish(version, under_prefix(prefix[:-1], weights) if prefix else weights)

    def examples(self, spec: Spec, new: Window) -> Arrays:
        """Return a few real observations, from the data set if there is one, or else from `new`."""
        found = Arrays()
        for policy, part in zip(spec.each_policy, self.parts(spec), strict=True):
            rings = self.dataset or part.rings
            slots = rings.slots(
                *(rings.window if self.dataset else rows_of(spec, policy, new)).indices()
            )
            slots = slots[rows_to_keep(policy, len(slots))]
            names = [name for name in policy.depths if name != "action" and len(slots)]
            found |= policy.named({name: rings.take(name, slots) for name in names})
        return found

    def restore(self, versions: Arrays) -> Arrays:
        """Publish these saved versions, and return them as they now are in shared memory."""
        for slot in range(self._slots):
            self.publish(slot, {name: slots[slot] for name, slots in versions.items()})
        return self.versions

    def write(self, first_ring: int, window: Window, rows: Arrays) -> None:
        with self.rings.lock:
            self.rings.append_each(first_ring, window, rows)


def rows_of(spec: Spec, policy: Spec, rows: Window) -> Window:
    """Narrow a window to the rings of one policy's agents. The others appear empty."""
    if len(spec.policies) < 2:
        return rows
    is_own = np.resize([agent in policy.agents for agent in spec.agents], len(rows.heads))
    return Window(rows.tails * is_own, rows.heads * is_own)
