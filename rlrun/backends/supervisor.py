"""Spawning workers, and sleeping until one of them has something to say."""

import math
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing import connection
from typing import Any, Concatenate

from rlrun.backends.handles import Arguments, Call, Handle, RemoteHandle, Result, Worker
from rlrun.system.heartbeat import Heartbeat

Backend = Callable[[str, Call], Handle[Any]]
_TICK = 0.2  # Seconds between looks at the health of workers.


class Supervisor:
    def __init__(self, timeout: float) -> None:
        self._timeout, self._watched = timeout, time.monotonic()
        self._start_timeout = math.inf  # The first start may take any time.
        self._remote = weakref.WeakSet[RemoteHandle[Any]]()

    def spawn(
        self,
        backend: Backend,
        name: str,
        build: Callable[Concatenate[Heartbeat, Arguments], Worker],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Handle[Worker]:
        handle = backend(name, Call(build, args, kwargs))
        if isinstance(handle, RemoteHandle):
            self._remote.add(handle)
        return handle

    def note_start(self, seconds: float) -> None:
        """Note how long the environments took to start.

        A much slower start later counts as a hang.
        """
        self._start_timeout = self._timeout + 5 + 3 * seconds

    def result(self, call: Future[Result]) -> Result:
        while not call.done():
            self.wait()
        return call.result()

    def wait(self) -> None:
        """Take in the replies that come within a tick, and look for deaths and hangs."""
        busy: list[Any] = [handle for handle in self._remote if handle.busy]
        replied: list[Any] = connection.wait(busy, _TICK)
        for handle in replied:
            handle.receive()
        if (elapsed := time.monotonic() - self._watched) >= _TICK:
            self._watched += elapsed
            seconds = min(elapsed, 3 * _TICK)  # A longer gap means that we were suspended.
            for handle in busy:
                if handle.busy:
                    handle.watch(seconds, self._timeout, self._start_timeout)
