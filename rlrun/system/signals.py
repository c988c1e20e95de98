"""Stop signals. Only the orchestrator heeds them."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rlrun.errors import Stopped

# Slurm warns of pre-emption with USR1 or USR2, and a closed terminal sends HUP.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)


@dataclass
class StopRequest:
    signal_number: int | None = None  # The first.
    received: list[int] = field(default_factory=list)

    def __call__(self, signal_number: int, _: object) -> None:
        if self.signal_number == signal_number == signal.SIGINT:
            raise Stopped(signal_number)  # A second Ctrl-C does not wait for the checkpoint.
        self.signal_number = self.signal_number or signal_number
        self.received.append(signal_number)

    def raise_if_made(self) -> None:
        if self.signal_number:
            raise Stopped(self.signal_number)


@contextmanager
def heeding_stops() -> Iterator[StopRequest]:
    """Note stop signals instead of dying of them. Under nohup, HUP stays ignored."""
    request, previous = StopRequest(), {}
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                previous[number] = signal.signal(number, request)
    try:
        yield request
    except Stopped as stopped:
        stopped.received = request.received
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
