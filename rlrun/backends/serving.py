"""A worker's process, from the inside. To an environment, it should look like a plain script."""

import atexit
import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import psutil
import torch

from rlrun.backends import descendants, forkserver
from rlrun.backends.handles import Call, Host
from rlrun.system import machine, streams
from rlrun.system.heartbeat import Heartbeat
from rlrun.system.signals import STOP_SIGNALS

DISMISS = signal.SIGURG  # Asks a busy worker to close. One that is not ready for it ignores it.


class _Dismissed(BaseException):
    pass


class Variables:
    """Carries our environment variables to a worker, since the fork server's may be out of date.

    They are set when this is unpickled: before the user's modules are imported for later arguments.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _set_variables, (forkserver.HASH_SEED | dict(os.environ),)


def _set_variables(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)


def serve(
    _: None, pipe: Connection, heartbeat: Heartbeat, build: Call, niceness: int, method: str | None
) -> NoReturn:
    """Build a worker and answer its calls. `method` is the start method that environments get."""
    multiprocessing.set_start_method(method, force=True)
    atexit._clear()  # The fork server's. Those that an environment registers are run.
    os.nice(niceness)
    _leave_stopping_to_the_orchestrator()
    descendants.adopt_orphans()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    faulthandler.enable(sys.__stderr__ or 2)
    torch.set_num_threads(1)
    machine.keep_freed_memory()
    with streams.forgiving():
        # A large first call would block its sender for as long as building takes.
        with ThreadPoolExecutor(1) as reader:
            first_call = reader.submit(pipe.recv)
            host = Host(build, heartbeat)
        with suppress(EOFError, OSError, _Dismissed):
            try:
                signal.signal(DISMISS, _dismiss)
                pipe.send(host.answer(first_call.result()))
                while True:
                    pipe.send(host.answer(pipe.recv()))
            finally:
                signal.signal(DISMISS, signal.SIG_DFL)
        heartbeat.begin_closing()
        host.close()
        atexit._run_exitfuncs()
    descendants.kill_trees(psutil.Process().children())
    os._exit(0)  # Without waiting for a thread that an environment has left.


def _dismiss(*_: object) -> NoReturn:
    raise _Dismissed


def _leave_stopping_to_the_orchestrator() -> None:
    """Ignore stop signals here, but not in the processes that an environment starts."""

    def ignore(*_: object) -> None:
        pass

    def restore() -> None:
        for number in STOP_SIGNALS:
            if signal.getsignal(number) is ignore:
                is_interrupt = number == signal.SIGINT
                signal.signal(
                    number, signal.default_int_handler if is_interrupt else signal.SIG_DFL
                )
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    for number in STOP_SIGNALS:
        signal.signal(number, ignore)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    # Blocked meanwhile, so that a child that is terminated at once does not miss it.
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS),
        after_in_child=restore,
    )


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    descendants.kill_trees([psutil.Process()])
