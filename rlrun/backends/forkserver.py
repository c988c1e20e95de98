"""The server from which workers are forked with torch already imported. This module is light."""

import multiprocessing
import signal
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, resource_tracker

import psutil

from rlrun.core.signals import STOP_SIGNALS

CONTEXT = multiprocessing.get_context("forkserver")


@contextmanager
def starting() -> Iterator[None]:
    """Have the server running. Start processes inside this context."""
    # Children would run the user's script again, unless it had a `__main__` guard.
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    # They would also fail to find a start method that only this process knows, such as joblib's.
    method = multiprocessing.get_start_method(allow_none=True)
    try:
        if method not in multiprocessing.get_all_start_methods():
            multiprocessing.set_start_method(None, force=True)
        CONTEXT.set_forkserver_preload(["rlrun.workers.preload"])
        for ensure_running in (resource_tracker.ensure_running, forkserver.ensure_running):
            # Both inherit the mask, so a stop signal to the whole group leaves them alive.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            try:
                ensure_running()
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield
    finally:
        sys.modules["__main__"] = main
        multiprocessing.set_start_method(method, force=True)


def warm_up() -> None:
    """Let the server import torch while this process does."""
    with starting():
        pass


def shut_down() -> None:
    """End the server now. Left alone, it would outlive this process while it unloads torch."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "from multiprocessing." in " ".join(child.cmdline()):
                child.kill()
                child.wait(1)
