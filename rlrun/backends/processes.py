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
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil
import torch

from rlrun.backends import forkserver
from rlrun.backends.handles import Call, Host, RemoteHandle, Worker, WorkerLost
from rlrun.core import machine
from rlrun.core.heartbeat import Heartbeat
from rlrun.core.signals import STOP_SIGNALS

_GRACE = 2.0  # Seconds for an idle worker to close its environments.


class ProcessHandle(RemoteHandle[Worker]):
    def __init__(self, name: str, build: Call, niceness: int = 0) -> None:
        super().__init__(name)
        self._heartbeat, self._system = Heartbeat(), None
        self._pipe, theirs = forkserver.CONTEXT.Pipe()
        arguments = (_Variables(), theirs, self._heartbeat, build, niceness)
        self._process = forkserver.CONTEXT.Process(target=_serve, args=arguments, name=name)
        # If it or the fork server dies this early, the closed pipe says so at the first call.
        early_deaths = (EOFError, ConnectionError, psutil.NoSuchProcess)
        with theirs, suppress(*early_deaths), forkserver.starting():
            self._process.start()
            self._system = psutil.Process(self._process.pid)

    def fileno(self) -> int:
        return self._pipe.fileno()

    def _send(self, call: Call) -> None:
        try:
            self._pipe.send(call)
        except OSError:
            self._note_death()

    def receive(self) -> None:
        try:
            self._settle(self._pipe.recv())
        except (EOFError, OSError):
            self._note_death()

    def _read_heartbeat(self) -> int | None:
        status = self._status()
        if status is None and not self._pipe.poll():  # A child of its own holds the pipe open.
            self._note_death()
        is_running = status not in (None, psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        return self._heartbeat.read() if is_running else None

    def _end(self, gently: bool) -> None:
        self._pipe.close()
        self._await_exit(_GRACE if gently else 0)
        if self._system and self._status():
            _kill_tree(self._system)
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
        if code and code < 0:
            self._settle(WorkerLost(f"was killed by {signal.Signals(-code).name}"))
        else:
            self._settle(WorkerLost(f"died (status {code})"))


def _kill_tree(root: psutil.Process) -> None:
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


def _serve(_: None, pipe: Connection, heartbeat: Heartbeat, build: Call, niceness: int) -> None:
    os.nice(niceness)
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
        host = Host(build, heartbeat)
    with suppress(EOFError, OSError):
        pipe.send(host.answer(first_call.result()))
        while True:
            pipe.send(host.answer(pipe.recv()))
    host.close()


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    _kill_tree(psutil.Process())
