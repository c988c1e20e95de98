"""Letting several instances of a user's module live in one process as if each were alone.

With `runtime=inline`, the learner, the actors and the evaluator share the globals and the classes
of the user's files. In processes of their own they would not, and the bits must be the same.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar
from weakref import WeakSet

from rlrun.state.snapshot import Slot, Snapshot


class OwnGlobals:
    """One instance's values of the globals and class attributes that its snapshot has."""

    active: ClassVar["OwnGlobals | None"] = None
    holder: ClassVar[object] = None  # The token of the one whose values the globals have.
    of_run: ClassVar["WeakSet[OwnGlobals] | None"] = None

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._values = snapshot, dict[Slot, Any]()
        self._token = OwnGlobals.holder = object()
        if OwnGlobals.of_run is not None:
            OwnGlobals.of_run.add(self)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Give the globals the values that this instance left in them."""
        if (outer := OwnGlobals.active) is self:
            yield
            return
        self._take_over()
        try:
            yield
        finally:
            if outer:
                outer._take_over()
            else:
                self._step_back()

    def revert(self) -> None:
        self._snapshot.revert(self._snapshot.shared)

    def _take_over(self) -> None:
        if OwnGlobals.active:
            OwnGlobals.active._step_back()
        if OwnGlobals.holder is not self._token:
            self.revert()
            self._snapshot.write(self._values)
        OwnGlobals.active, OwnGlobals.holder = self, self._token

    def _step_back(self) -> None:
        self._values, OwnGlobals.active = self._snapshot.changes(self._snapshot.shared), None


@contextmanager
def one_run() -> Iterator[None]:
    """Mark the instances that are built in this block as those of one run."""
    outer, OwnGlobals.of_run = OwnGlobals.of_run, WeakSet()
    try:
        yield
    finally:
        OwnGlobals.of_run = outer


def before_building() -> None:
    """Give the globals the values that the run began with, which a new process would find."""
    if OwnGlobals.of_run and not OwnGlobals.active:
        for each in OwnGlobals.of_run:
            each.revert()
        OwnGlobals.holder = None
