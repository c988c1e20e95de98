"""All that Optuna does: drawing a trial's values, pruning it, and weighing the settings.

Each trial gets a study of its own, which holds the first `sees` trials. So what is drawn and pruned
depends neither on which run ends first, nor on whether the command was interrupted.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from rlrun.config.ranges import Range
from rlrun.seeds import Stream, derive
from rlrun.tuning.study import Point, Study, Trial

_COMPLETE_BEFORE_PRUNING = 4
_GRACE = 0.3  # The share of its steps in which no run is pruned.
_GUIDED_DRAWS, _BLIND_DRAWS = 3, 1000

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


class Search:
    def __init__(self, study: Study, ranges: Sequence[Range]) -> None:
        self._study, self._ranges = study, {each.key: each for each in ranges}
        self._space = {each.key: _distribution(each) for each in ranges}

    def draw(self, sees: int) -> Trial | None:
        """Draw the next trial, unless all values have been tried.

        A second try would give the same bits.
        """
        trials = self._study.trials
        seed = derive(self._study.settings["seed"], Stream.SEARCH, len(trials))
        known = self._holding(trials[:sees], sampler=optuna.samplers.TPESampler(seed=seed))
        for attempt in range(_GUIDED_DRAWS + _BLIND_DRAWS):
            if attempt == _GUIDED_DRAWS:
                known = self._holding([], sampler=optuna.samplers.RandomSampler(seed))
            drawn = known.ask(self._space).params
            values = {key: _spelt(self._ranges[key], drawn[key]) for key in self._space}
            if all(values != trial.values for trial in trials):
                return Trial(len(trials), values, sees)
        return None

    def prune(self, trial: Trial, curve: list[Point]) -> list[Point] | None:
        """Return the trial's curve up to where it fell behind, if it should be pruned."""
        grace = round(_GRACE * self._study.settings["steps"])
        pruner = optuna.pruners.MedianPruner(_COMPLETE_BEFORE_PRUNING)
        judged = self._holding(self._study.trials[: trial.sees], pruner=pruner).ask()
        for place, (step, value) in enumerate(curve):
            judged.report(value, place)  # Not by step, which depends on the size of a round.
            if step >= grace and judged.should_prune():
                return curve[: place + 1]
        return None

    def importances(self) -> dict[str, float]:
        """Return how much each key tells the best trials from the rest, if enough have ended."""
        ranked = self._study.ranked()
        if len(ranked) < 2 * _COMPLETE_BEFORE_PRUNING:
            return {}
        by_rank = optuna.create_study(direction="minimize")
        by_rank.add_trials(self._frozen(trial, value=rank) for rank, trial in enumerate(ranked))
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        return optuna.importance.get_param_importances(by_rank, evaluator=evaluator)

    def _holding(self, trials: list[Trial], **parts: Any) -> optuna.Study:
        direction: Any = "maximize" if self._study.sign > 0 else "minimize"
        study = optuna.create_study(direction=direction, **parts)
        for trial in trials:
            # Optuna would learn nothing from a failure, and draw its like again.
            curve = [] if trial.state == "failed" else trial.curves[0]
            end: dict[str, Any] = {"state": TrialState.PRUNED}
            end = {"value": trial.score} if trial.state == "complete" else end
            so_far = {place: value for place, (_, value) in enumerate(curve)}
            study.add_trial(self._frozen(trial, intermediate_values=so_far, **end))
        return study

    def _frozen(self, trial: Trial, **results: Any) -> FrozenTrial:
        drawn = {key: position(self._ranges[key], text) for key, text in trial.values.items()}
        return optuna.trial.create_trial(params=drawn, distributions=self._space, **results)


def position(span: Range, text: str) -> float:
    """Return a value as a number: itself in an interval, or its place among choices."""
    if span.choices:
        return span.choices.index(text)
    return int(text) if span.is_whole else float(text)


def _spelt(span: Range, drawn: float) -> str:
    return span.choices[int(drawn)] if span.choices else span.spell(drawn)


def _distribution(span: Range) -> BaseDistribution:
    """Make Optuna's distribution.

    Numeric choices keep their order, so neighbours inform each other.
    """
    if count := len(span.choices):
        return (
            IntDistribution(0, count - 1)
            if span.is_ordered
            else CategoricalDistribution(range(count))
        )
    if span.is_whole:
        return IntDistribution(int(span.low), int(span.high), span.is_log)
    return FloatDistribution(span.low, span.high, span.is_log)
