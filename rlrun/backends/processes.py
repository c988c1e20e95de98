"""Workers as processes of this machine.

Each has a pipe of its own and shares no queue, event or semaphore: a death can jam any of those.
"""

import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress

import psutil

from rlrun.backends import descendants, forkserver, serving
from rlrun.backends.handles import Call, RemoteHandle, Worker, WorkerLost
from rlrun.system.heartbeat import Heartbeat

_SECONDS_TO_HEED, _SECONDS_TO_CLOSE = 2.0, 30.0  # The latter is for each of its environments.
_SPAWNING = threading.Lock()


class ProcessHandle(RemoteHandle[Worker]):
    def __init__(self, name: str, build: Call, niceness: int = 0) -> None:
        super().__init__(name)
        self._heartbeat, self._system = Heartbeat(), None
        self._server: psutil.Process | None = None
        self._pipe, theirs = forkserver.CONTEXT.Pipe()
        self._closes = hasattr(build.function, "close")
        # If it or the fork server dies this early, the closed pipe says so at the first call.
        early_deaths = (EOFError, ConnectionError, psutil.NoSuchProcess)
        with _SPAWNING, theirs, suppress(*early_deaths), forkserver.starting() as method:
            arguments = (serving.Variables(), theirs, self._heartbeat, build, niceness, method)
            self._process = forkserver.CONTEXT.Process(None, serving.serve, name, arguments)
            self._process.start()
            self._system = psutil.Process(self._process.pid)
            self._server = self._system.parent()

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

    def dismiss(self) -> None:
        if not self._pipe.closed:
            self._pipe.close()
            with suppress(psutil.NoSuchProcess):
                if self._system and self.busy:
                    self._system.send_signal(serving.DISMISS)

    def _end(self, gently: bool) -> None:
        self.dismiss()
        if gently and self._closes:
            self._await_exit(_SECONDS_TO_HEED)
            beat = None
            while self._heartbeat.is_closing and beat != (beat := self._heartbeat.read()):
                self._await_exit(_SECONDS_TO_CLOSE)
        if self._system and self._status():
            descendants.kill_trees([self._system])
            self._await_exit(_SECONDS_TO_HEED)
        with _SPAWNING, suppress(psutil.NoSuchProcess):
            # What a worker that crashed had started has passed to the fork server.
            if self._server and self._server.ppid() == os.getpid():
                workers = {child.pid for child in multiprocessing.active_children()}
                descendants.kill_trees(p for p in self._server.children() if p.pid not in workers)

    def _status(self) -> str | None:
        """Return the status, or None if dead. `Process.is_alive` fails if the fork server dies."""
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
