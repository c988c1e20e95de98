"""A worker is a plain object, built and called through a handle wherever it has been placed."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from rlrun.errors import InputError, MachineError, RunError, is_machines_fault
from rlrun.system.heartbeat import Heartbeat

Worker = TypeVar("Worker")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class WorkerLost(RunError):
    """A worker died or hung. Unlike after an exception, a new worker may well succeed."""


class Call(NamedTuple):
    """A constructor or a method with all its arguments but the first: a heartbeat or the worker."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def reply(self, first: Any) -> Any:
        """Make the call.

        Return a failure as a RunError, since a user's exception may not pickle.
        """
        try:
            return self.function(first, *self.args, **self.kwargs)
        except (InputError, RunError) as error:
            return RunError(f"failed: {error}")
        except (Exception, SystemExit) as error:
            kind = MachineError if is_machines_fault(error) else RunError
            return kind(f"failed:\n{traceback.format_exc().rstrip()}")


class Host:
    """The worker's end of a handle. If building the worker failed, every call says why."""

    def __init__(self, build: Call, heartbeat: Heartbeat) -> None:
        self._worker = build.reply(heartbeat)

    def answer(self, call: Call) -> Any:
        return self._worker if isinstance(self._worker, RunError) else call.reply(self._worker)

    def close(self) -> None:
        if hasattr(self._worker, "close"):
            self.answer(Call(type(self._worker).close, (), {}))


class Handle(ABC, Generic[Worker]):
    """Takes one call at a time. Its future raises RunError, or WorkerLost, if the call fails."""

    def __init__(self, name: str) -> None:
        self.name, self._call = name, Future[Any]()
        self._call.set_result(None)
        self._is_stopped = False

    @property
    def busy(self) -> bool:
        return not self._call.done()

    def submit(
        self,
        method: Callable[Concatenate[Worker, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Result]:
        self._call = Future()
        self._send(Call(method, args, kwargs))
        return self._call

    def dismiss(self) -> None:
        """Have the worker begin to close, so that several can close at once. `stop` must follow."""

    def stop(self) -> None:
        if self._is_stopped:
            return
        self._is_stopped = True
        is_lost = not self.busy and isinstance(self._call.exception(), WorkerLost)
        self.dismiss()
        self._call.cancel()
        self._end(not is_lost)

    def _settle(self, reply: Any) -> None:
        if isinstance(reply, RunError):
            self._call.set_exception(type(reply)(f"{self.name} {reply}"))
        else:
            self._call.set_result(reply)

    @abstractmethod
    def _send(self, call: Call) -> None: ...

    @abstractmethod
    def _end(self, gently: bool) -> None:
        """End the worker and all that it started; if `gently`, after it has closed."""


class InlineHandle(Handle[Worker]):
    """A worker in this process, where a debugger can follow it."""

    def __init__(self, name: str, build: Call) -> None:
        super().__init__(name)
        self._host = Host(build, Heartbeat())

    def _send(self, call: Call) -> None:
        self._settle(self._host.answer(call))

    def _end(self, gently: bool) -> None:
        self._host.close()


class RemoteHandle(Handle[Worker]):
    """A worker in another process.

    Its descriptor is readable when there is a reply to `receive`.
    """

    _last_beat, _stuck_seconds = 0, 0.0

    @abstractmethod
    def fileno(self) -> int: ...

    @abstractmethod
    def receive(self) -> None: ...

    @abstractmethod
    def _read_heartbeat(self) -> int | None:
        """Return the worker's heartbeat, or None while time should not count against the worker."""

    def watch(self, seconds: float, timeout: float, start_timeout: float) -> None:
        """Note that `seconds` have passed, and give the worker up if it has hung for too long."""
        if (beat := self._read_heartbeat()) is None:
            return
        is_stuck = beat % 2 and beat == self._last_beat
        self._last_beat, self._stuck_seconds = beat, is_stuck * (self._stuck_seconds + seconds)
        if self._stuck_seconds > (limit := start_timeout if beat < 0 else timeout):
            place = "while starting" if beat < 0 else "in one step of"
            self._settle(
                WorkerLost(f"hung for {limit:.3g} s {place} its environment (actors.timeout)")
            )
