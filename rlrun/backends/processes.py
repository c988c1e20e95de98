"""Workers as processes of this machine.

Each has a pipe of its own and shares no queue, event or semaphore: a death can jam any of those.
"""

import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil
import torch

from rlrun.backends import forkserver
from rlrun.backends.handles import Host, RemoteWorker, Reply
from rlrun.core import machine
from rlrun.core.heartbeat import Heartbeat
from rlrun.core.signals import STOP_SIGNALS

_GRACE = 2.0  # Seconds for an idle worker to close its environments.


class ProcessWorker(RemoteWorker):
    def __init__(
        self, name: str, timeout: float, build: Callable[..., Any], *arguments: Any
    ) -> None:
        super().__init__(name, timeout)
        self._heartbeat, self._system = Heartbeat(), None
        self._pipe, theirs = forkserver.CONTEXT.Pipe()
        parcel = (_Variables(), theirs, self._heartbeat, build, arguments)
        self._process = forkserver.CONTEXT.Process(target=_serve, args=parcel, name=name)
        # If it or the fork server dies this early, the closed pipe says so at the first call.
        with (
            theirs,
            suppress(EOFError, ConnectionError, psutil.NoSuchProcess),
            forkserver.starting(),
        ):
            self._process.start()
            self._system = psutil.Process(self._process.pid)

    def fileno(self) -> int:
        return self._pipe.fileno()

    def lower_priority(self) -> None:
        with suppress(psutil.Error):
            self._system and self._system.nice(19)

    def _send(self, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            self._pipe.send((method, arguments))
        except OSError:
            self._note_death()

    def collect(self) -> None:
        try:
            self._reply = self._pipe.recv()
        except (EOFError, OSError):
            self._note_death()

    def watch(self, seconds: float) -> None:
        status = self._status()
        if status is None and not self._pipe.poll():  # A child of its own holds the pipe open.
            self._note_death()
        elif status not in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
            self._note_pulse(self._heartbeat.read(), seconds)

    def stop(self) -> None:
        self._pipe.close()
        self._await_exit(_GRACE if self._can_close else 0)
        if self._system and self._status():
            kill_tree(self._system)
            self._await_exit(_GRACE)

    def _status(self) -> str | None:
        """None once dead. `Process.is_alive` would be wrong after the fork server's own death."""
        with suppress(psutil.NoSuchProcess):
            if self._system and self._system.is_running():
                return None if (status := self._system.status()) == psutil.STATUS_ZOMBIE else status
        return None

    def _await_exit(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._status() and time.monotonic() < deadline:
            time.sleep(0.002)

    def _note_death(self) -> None:
        if self._process.pid:
            self._process.join(1)
        code = self._process.exitcode
        cause = (
            f"was killed by {signal.Signals(-code).name}"
            if code and code < 0
            else f"died (status {code})"
        )
        self._reply = Reply(error=cause, lost=True)


def kill_tree(root: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class _Variables:
    """Our environment variables, which the fork server has only as they were when it started.

    They are set when this is unpickled: before the user's modules are imported for later arguments.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _set_variables, (dict(os.environ),)


def _set_variables(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)


def _serve(
    _: None, pipe: Connection, heartbeat: Heartbeat, build: Callable[..., Any], arguments: Any
) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, not passed on to subprocesses.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    faulthandler.enable(sys.__stderr__ or 2)
    torch.set_num_threads(1)
    machine.keep_freed_memory()
    # A large first call would block its sender for as long as building takes, so it is read aside.
    with ThreadPoolExecutor(1) as reader:
        first_call = reader.submit(pipe.recv)
        host = Host(heartbeat, build, arguments)
    with suppress(EOFError, OSError):
        pipe.send(host.call(*first_call.result()))
        while True:
            pipe.send(host.call(*pipe.recv()))
    host.close()


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    kill_tree(psutil.Process())
