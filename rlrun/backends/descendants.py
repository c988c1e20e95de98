"""Finding and ending the processes that an environment started. This module is light."""

import ctypes
from collections.abc import Iterable
from contextlib import suppress

import psutil

from rlrun.system.platforms import IS_LINUX

_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Have orphaned descendants become this process's children, so that they can be found."""
    if IS_LINUX:
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_trees(roots: Iterable[psutil.Process]) -> None:
    for root in roots:
        with suppress(psutil.Error):
            for process in [*root.children(recursive=True), root]:
                with suppress(psutil.Error):
                    process.kill()
