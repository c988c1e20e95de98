"""Which run comes next, and what its results mean. It starts no process itself."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rlrun.errors import RunError, gist
from rlrun.tuning.budget import Budget
from rlrun.tuning.scores import MissingMetric, final_curve, read_curve
from rlrun.tuning.search import Search
from rlrun.tuning.setup import Options
from rlrun.tuning.study import Study, Trial

DEFAULTS = "defaults"
_TRIALS = 50
_FRESH = 1000  # How far the fresh seeds lie beyond the trials' first.


class Entry(NamedTuple):
    """One run of a study: a trial or the defaults, on one seed."""

    trial: int | None  # None for the defaults.
    seed: int
    is_fresh: bool

    @property
    def name(self) -> str:
        owner = DEFAULTS if self.trial is None else f"trial-{self.trial}"
        return f"{'fresh' if self.is_fresh else 'trials'}/{owner}/seed={self.seed}"


class Finalist(NamedTuple):
    trial: Trial | None  # None for the defaults.
    scores: list[float | str]  # On each fresh seed, or why there is none.

    @property
    def name(self) -> str:
        return self.trial.name if self.trial else DEFAULTS

    @property
    def mean(self) -> float | None:
        numbers = [score for score in self.scores if not isinstance(score, str)]
        return statistics.fmean(numbers) if numbers and numbers == self.scores else None


class Scheduler:
    """Decides which run comes next.

    A trial's seeds run one by one, and only the first is pruned.
    """

    def __init__(
        self,
        study: Study,
        search: Search,
        options: Options,
        folder: Path,
        jobs: int,
        budget: Budget,
        say: Callable[[str], None],
    ) -> None:
        self.study, self._search, self._options, self._folder = study, search, options, folder
        # A trial does without the results of so many before it, so that none waits for a slow one.
        self._unseen, self._say = 2 * (jobs - 1), say
        self.budget, self._is_exhausted, self._is_late = budget, False, False

    @property
    def is_searching(self) -> bool:
        return self._may_draw or any(trial.state == "running" for trial in self.study.trials)

    @property
    def fresh_seeds(self) -> range:
        first = self.study.settings["seed"] + _FRESH
        return range(first, first + self.budget.finals.seeds)

    def next_entry(self, running: set[Entry]) -> Entry | None:
        trials, first_seed = self.study.trials, self.study.settings["seed"]
        for trial in trials:
            entry = Entry(trial.number, first_seed + len(trial.curves), False)
            if trial.state == "running" and entry not in running:
                return entry
        sees = max(0, len(trials) - self._unseen)
        if self._may_draw and all(trial.state != "running" for trial in trials[:sees]):
            if drawn := self._search.draw(sees):
                trials.append(drawn)
                self.save()
                return Entry(drawn.number, first_seed, False)
            self._is_exhausted = True
            self._say("Every combination of the values has been tried.")
        if self.is_searching:
            return None
        owners = self._finalists()
        entries = (Entry(owner, seed, True) for seed in self.fresh_seeds for owner in owners)
        return next(
            (e for e in entries if e.name not in self.study.fresh and e not in running), None
        )

    def values_of(self, entry: Entry) -> dict[str, str]:
        return {} if entry.trial is None else self.study.trials[entry.trial].values

    def is_wanted(self, entry: Entry, is_finished: bool = False) -> bool:
        """Whether a run should go on. Its evaluations so far may have its trial pruned."""
        if entry.is_fresh or entry.trial is None:
            return True
        trial, options = self.study.trials[entry.trial], self._options
        if trial.state == "running" and options.prune and not trial.curves:
            curve = read_curve(self._folder / entry.name, options.metric, is_finished)
            if options.seeds == 1:  # Pruning at the end would save nothing.
                curve = [point for point in curve if point[0] < self.study.settings["steps"]]
            if cut := self._search.prune(trial, curve):
                trial.state, trial.curves = "pruned", [cut]
                self._report(trial, f"pruned at step {cut[-1][0]:,}, with {trial.score:.5g}")
        return trial.state == "running"

    def settle(self, entry: Entry, outcome: float | Exception, seconds: float = 0) -> None:
        """Record how a run ended. `outcome` is its last evaluation's return, or why it has none."""
        if not self.is_wanted(entry, not isinstance(outcome, Exception)):
            return
        try:
            if isinstance(outcome, Exception):
                raise outcome
            curve, problem = (
                final_curve(self._folder / entry.name, self._options.metric, outcome),
                "",
            )
        except (ValueError, RunError) as error:
            if isinstance(error, MissingMetric) and not any(t.curves for t in self.study.trials):
                raise
            curve, problem = [], gist(error) or type(error).__name__
        if entry.is_fresh or entry.trial is None:
            self.study.fresh[entry.name] = problem or curve[-1][1]
            self.save()
            return self._say(
                f"{entry.name}: {f'FAILED. {problem}' if problem else f'{curve[-1][1]:.5g}'}"
            )
        trial = self.study.trials[entry.trial]
        if problem:
            trial.state, trial.problem = "failed", problem
            return self._report(trial, "FAILED", f"\n    {problem}")
        trial.curves.append(curve)
        trial.seconds += seconds
        if len(trial.curves) < self._options.seeds:
            return self.save()
        trial.state = "complete"
        self._report(
            trial, f"{trial.score:.5g}" + ", the best so far" * (self.study.ranked()[0] is trial)
        )

    def results(self) -> list[Finalist]:
        """Rank the finalists by the fresh seeds that all have run, the best first.

        The defaults win a tie. If the time ran out before any seed, the search's best comes first.
        """
        owners, fresh, found = self._finalists(), self.study.fresh, []
        seeds = [
            n for n in self.fresh_seeds if all(Entry(x, n, True).name in fresh for x in owners)
        ]
        for owner in owners:
            scores = [fresh[Entry(owner, seed, True).name] for seed in seeds]
            found.append(Finalist(None if owner is None else self.study.trials[owner], scores))
        if not seeds:
            return found[1:] + found[:1]
        return sorted(
            found, key=lambda each: (each.mean is None, -self.study.sign * (each.mean or 0))
        )

    def save(self) -> None:
        self.study.seconds = self.budget.spent
        self.study.save(self._folder)

    @property
    def _may_draw(self) -> bool:
        trials, minutes = self._options.trials, self._options.minutes
        # A quick trial that ends late must not reopen the search, once that has been closed.
        self._is_late |= not self.budget.has_time_for_a_trial
        most = trials or (float("inf") if minutes else _TRIALS)
        return len(self.study.trials) < most and not (self._is_late or self._is_exhausted)

    def _finalists(self) -> list[int | None]:
        complete = [trial.number for trial in self.study.ranked() if trial.state == "complete"]
        return [None, *complete[: self.budget.finals.finalists]] if complete else []

    def _report(self, trial: Trial, result: str, note: str = "") -> None:
        self.save()
        values = " ".join(f"{key}={value}" for key, value in trial.values.items())
        self._say(f"{trial.name}: {result}  [{values}]{note}")
