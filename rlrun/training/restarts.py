"""Counting the workers that were lost, and deciding when to give up."""

from collections import Counter

from rlrun.backends.handles import WorkerLost
from rlrun.core.errors import RunError
from rlrun.reporting.console import Console

_TRIES_AT_ONE_ROUND = 4  # A fault that returns at the same place will not go away.


class TooManyRestarts(RunError):
    """Workers were lost at various points, so the next command may well get further."""


class Restarts:
    def __init__(self, limit: int, console: Console) -> None:
        self._limit, self._console = limit, console
        self._by_place: Counter[tuple[str, int]] = Counter()

    @property
    def count(self) -> int:
        return self._by_place.total()

    def allow(self, worker: str, loss: WorkerLost, round_: int) -> None:
        """Log a restart, or raise if there have been too many."""
        if self.count >= self._limit:
            raise TooManyRestarts(
                f"{loss}, and the run has used its {self._limit} restarts (max_restarts)."
            )
        if self._by_place[worker, round_] + 1 >= _TRIES_AT_ONE_ROUND:
            raise RunError(f"{loss}, {_TRIES_AT_ONE_ROUND} times at the same point of the run.")
        self._by_place[worker, round_] += 1
        self._console.say(f"{loss}. Restarting it ({self.count} of {self._limit} restarts).")
