"""A worker, wherever it runs: calls are sent to it, and their results are picked up later."""

import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from multiprocessing import connection
from typing import Any, NamedTuple

from rlrun.core.errors import InputError, RunError
from rlrun.core.heartbeat import Heartbeat

TICK = 0.2  # Seconds between looks at the health of workers.


class WorkerLost(RunError):
    """A worker died or hung. Unlike an exception in its code, a new one may well succeed."""


class Reply(NamedTuple):
    value: Any = None
    error: str | None = None
    lost: bool = False


class Host:
    """Holds the object `build(heartbeat, *arguments)`, and turns its exceptions into replies."""

    def __init__(
        self, heartbeat: Heartbeat, build: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> None:
        self._built = self._guarded(lambda: build(heartbeat, *arguments))

    def call(self, method: str, arguments: tuple[Any, ...]) -> Reply:
        if self._built.error:
            return self._built
        return self._guarded(lambda: getattr(self._built.value, method)(*arguments))

    def close(self) -> None:
        if hasattr(self._built.value, "close"):
            self.call("close", ())

    @staticmethod
    def _guarded(work: Callable[[], Any]) -> Reply:
        try:
            return Reply(work())
        except (InputError, RunError) as error:
            return Reply(error=f" {error}")
        except Exception:
            return Reply(error=f"\n{traceback.format_exc().rstrip()}")


class Worker(ABC):
    """Takes one call at a time. `timeout` is how long it may stay inside an environment's step."""

    def __init__(self, name: str, timeout: float) -> None:
        self.name, self.busy, self._lost = name, False, False
        self._reply: Reply | None = None
        self._timeout, self._last_pulse, self._stuck = timeout, 0, 0.0

    @property
    def done(self) -> bool:
        return self._reply is not None

    @property
    def _can_close(self) -> bool:
        return not (self.busy or self._lost)

    def send(self, method: str, *arguments: Any) -> None:
        self.busy = True
        self._send(method, arguments)

    def result(self) -> Any:
        reply, self._reply = self._reply, None
        assert reply is not None
        self.busy, self._lost = False, reply.lost
        if reply.lost:
            raise WorkerLost(f"{self.name} {reply.error}")
        if reply.error:
            raise RunError(f"{self.name} failed:{reply.error}")
        return reply.value

    def _note_pulse(self, heartbeat: int, seconds: float) -> None:
        self._stuck = (
            self._stuck + seconds if heartbeat % 2 and heartbeat == self._last_pulse else 0.0
        )
        self._last_pulse = heartbeat
        if self._stuck > self._timeout:
            cause = f"hung for {self._timeout:g} s in one step of its environment (actors.timeout)"
            self._reply = Reply(error=cause, lost=True)

    @abstractmethod
    def _send(self, method: str, arguments: tuple[Any, ...]) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """End the worker and all that it started, whatever state it is in."""


class InlineWorker(Worker):
    """In this process, where a debugger can follow it."""

    def __init__(
        self, name: str, timeout: float, build: Callable[..., Any], *arguments: Any
    ) -> None:
        super().__init__(name, timeout)
        self._host = Host(Heartbeat(), build, arguments)

    def _send(self, method: str, arguments: tuple[Any, ...]) -> None:
        self._reply = self._host.call(method, arguments)

    def stop(self) -> None:
        self._host.close()


class RemoteWorker(Worker):
    """Elsewhere. Its descriptor turns readable when there is a reply to `collect`."""

    @abstractmethod
    def fileno(self) -> int: ...

    @abstractmethod
    def collect(self) -> None: ...

    @abstractmethod
    def watch(self, seconds: float) -> None:
        """Look for death or a hang; `seconds` have passed since the last look."""


class Waiter:
    def __init__(self) -> None:
        self._watched = time.monotonic()

    def wait(self, workers: Iterable[Worker]) -> None:
        """Sleep until a busy worker replies, for a tick at most."""
        pending: Any = [w for w in workers if isinstance(w, RemoteWorker) and w.busy and not w.done]
        for worker in connection.wait(pending, TICK):
            worker.collect()  # type: ignore[union-attr]
        if (elapsed := time.monotonic() - self._watched) >= TICK:
            self._watched += elapsed
            for worker in pending:
                if not worker.done:
                    worker.watch(min(elapsed, 3 * TICK))  # A longer gap means we were suspended.
