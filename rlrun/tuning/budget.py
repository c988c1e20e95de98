"""Sharing a study's `minutes` between its search and its runs on fresh seeds."""

import math
import time
from statistics import fmean
from typing import NamedTuple

from rlrun.tuning.setup import Options
from rlrun.tuning.study import Study

_SECONDS_TO_WIND_UP = 15  # For starting Python, saving the last runs, and drawing the figure.
_SHARE_OF_FINALS = 0.5
_SEEDS_WORTH_KEEPING = 3


class Finals(NamedTuple):
    finalists: int
    seeds: int


class Budget:
    """`began` is when this command did, by `time.monotonic`. Earlier commands' time counts too."""

    def __init__(self, study: Study, options: Options, jobs: int, began: float) -> None:
        self._study, self._options, self._jobs = study, options, jobs
        self._origin, whole = began - study.seconds, 60 * (options.minutes or math.inf)
        self._seconds = whole - min(_SECONDS_TO_WIND_UP, whole / 5)

    @property
    def spent(self) -> float:
        return time.monotonic() - self._origin

    @property
    def is_over(self) -> bool:
        return self.spent >= self._seconds

    @property
    def finals(self) -> Finals:
        """The finals that were asked for, cut down until they fit in their share of the time.

        A comparison needs a few seeds more than it needs many finalists.
        """
        finalists, seeds = self._options.finalists, self._options.fresh_seeds
        while self._time_of(Finals(finalists, seeds)) > _SHARE_OF_FINALS * self._seconds:
            if seeds > _SEEDS_WORTH_KEEPING or (finalists == 1 and seeds > 1):
                seeds -= 1
            elif finalists > 1:
                finalists -= 1
            else:
                break
        return Finals(finalists, seeds)

    @property
    def has_time_for_a_trial(self) -> bool:
        needed = self._options.seeds * self._run_seconds + self._time_of(self.finals)
        return self.spent + needed < self._seconds

    @property
    def _run_seconds(self) -> float:
        """The time that one of the best trials' runs took. It is 0 until a trial is complete."""
        best = [x for x in self._study.ranked() if x.state == "complete"][: self._options.finalists]
        return fmean([trial.seconds / len(trial.curves) for trial in best] or [0])

    def _time_of(self, finals: Finals) -> float:
        return math.ceil((finals.finalists + 1) * finals.seeds / self._jobs) * self._run_seconds
