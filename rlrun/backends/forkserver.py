"""The server from which workers are forked with torch already imported. This module is light."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from multiprocessing import connection, forkserver, resource_tracker
from multiprocessing.connection import Connection
from typing import Any

import psutil

from rlrun.backends import descendants
from rlrun.system.imports import import_for_good
from rlrun.system.platforms import IS_LINUX
from rlrun.system.signals import STOP_SIGNALS

# macOS's system libraries may crash in a forked process, so there each worker starts afresh.
FORKS = IS_LINUX
CONTEXT: Any = multiprocessing.get_context("forkserver" if FORKS else "spawn")
# Not the usual server, from which a caller or an environment may fork processes of its own.
_SERVER, _CONNECT_TO_USUAL = forkserver.ForkServer(), forkserver.connect_to_new_process
_SERVER.set_forkserver_preload([_PRELOAD := "rlrun.workers.preload"])
# Unless the user has set it. The order of a set of strings would otherwise differ from run to run.
HASH_SEED = {"PYTHONHASHSEED": "0"}
_SECONDS_TO_DIE = 5
# torch's idle threads would spin for milliseconds, on cores that actors or other runs need.
_BRIEF_SPINNING = {"GOMP_SPINCOUNT": "2000"}


@contextmanager
def starting() -> Iterator[str | None]:
    """Start the server if need be, and yield the start method for the processes begun within."""
    # Children would run the user's script again, unless it had a `__main__` guard.
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    # They would also fail to find a start method that only this process knows, such as joblib's.
    method = multiprocessing.get_start_method(allow_none=True)
    known = method if method in multiprocessing.get_all_start_methods() else None
    try:
        multiprocessing.set_start_method(known, force=True)
        forkserver.connect_to_new_process = _SERVER.connect_to_new_process
        for helper in [resource_tracker, _SERVER] if FORKS else [resource_tracker]:
            # Both inherit the mask, so a stop signal to the whole group leaves them alive.
            with _stops_blocked(), _servers_variables():
                helper.ensure_running()  # type: ignore[attr-defined]
        # A process that is spawned instead inherits these from here.
        with _servers_variables(), nullcontext() if FORKS else _stops_blocked():
            yield known
    finally:
        forkserver.connect_to_new_process = _CONNECT_TO_USUAL
        sys.modules["__main__"] = main
        multiprocessing.set_start_method(method, force=True)


def warm_up(*modules: str) -> None:
    """Let the server import torch, and these, while this process does."""
    _SERVER.set_forkserver_preload([_PRELOAD, *modules])
    with starting():
        pass


def import_for_both(name: str) -> types.ModuleType:
    """Import a module that needs torch, and start the server without importing torch twice."""
    is_fresh = FORKS and "torch" not in sys.modules and threading.active_count() == 1
    if not (is_fresh and HASH_SEED.keys() <= os.environ.keys()):  # As under a debugger.
        warm_up()
        return import_for_good(name)
    with _servers_variables():
        module = import_for_good(name)
    with _stops_blocked():
        fork_off()
    return module


def fork_off(*private: Connection) -> None:
    """Fork this process to be its own fork server, which then has nothing to import.

    It must have done nothing but imports, have no threads, and have the stop signals blocked.
    """
    address, (alive, keep_alive) = connection.arbitrary_address("AF_UNIX"), os.pipe()  # type: ignore[attr-defined]
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        if not (pid := os.fork()):
            try:
                os.close(keep_alive)
                for pipe in private:
                    pipe.close()
                descendants.adopt_orphans()
                forkserver.main(listener.detach(), alive, [_PRELOAD])
            finally:
                os._exit(0)
    os.close(alive)
    found = {"address": address, "alive_fd": keep_alive, "pid": pid}
    vars(_SERVER).update({f"_forkserver_{name}": value for name, value in found.items()})


def shut_down(spared: list[psutil.Process]) -> None:
    """End the server, which would outlive us while it unloads torch, and all else that is left."""
    descendants.adopt_orphans()  # What a killed child had started is then ours to wait for.
    while children := [child for child in psutil.Process().children() if child not in spared]:
        descendants.kill_trees(children)
        if psutil.wait_procs(children, _SECONDS_TO_DIE)[1]:
            return  # One is stuck in the kernel, and waiting will not help.


@contextmanager
def _stops_blocked() -> Iterator[None]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _servers_variables() -> Iterator[None]:
    """Set the variables that count only as Python starts or as torch is imported."""
    wanted = HASH_SEED | ({} if "OMP_WAIT_POLICY" in os.environ else _BRIEF_SPINNING)
    os.environ.update(added := {k: v for k, v in wanted.items() if k not in os.environ})
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
