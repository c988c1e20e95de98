"""Comparing methods across tasks, on the final scores of their finished runs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlrun.config import yaml_files
from rlrun.errors import InputError
from rlrun.reporting import statistics
from rlrun.reporting.curves import Group, Record, group_runs
from rlrun.reporting.labels import title
from rlrun.reporting.statistics import Estimate, Scores, estimate
from rlrun.trees import Tree, differences

References = dict[str, tuple[float, float]]  # The scores that count as 0 and as 1, by task.
SEEDS_FOR_A_CLAIM = 5
_MOST_METHODS = 8  # Every pair of them is compared.
_ARGUMENTS = ("env_args.", "eval.task.env_args.", "eval.env_args.")


def group_by_task(records: list[Record]) -> list[Group]:
    """Group runs as `plot` does, but take an environment with other arguments for another task.

    What counts is the environment that a run was evaluated in.
    """
    played = [_evaluated_in(record.settings) for record in records]
    firsts, varied = dict[str, Tree](), defaultdict[str, set[str]](set)
    for env, arguments in played:
        varied[env].update(differences(arguments, firsts.setdefault(env, arguments)))
    envs, renamed = title(set(firsts)), []
    for record, (env, arguments) in zip(records, played, strict=True):
        task = " ".join([envs[env], *(f"{k}={arguments.get(k)}" for k in sorted(varied[env]))])
        defining = {prefix + key for prefix in _ARGUMENTS for key in varied[env]}
        own = {key: value for key, value in record.settings.items() if key not in defining}
        if own.get("eval.env"):  # Where it trained is then part of its method.
            own["trained_in"] = own["env"]
        renamed.append(replace(record, settings=own | {"env": task, "eval.env": None}))
    return group_runs(renamed, {each.settings["env"]: each.settings["env"] for each in renamed})


def _evaluated_in(settings: Tree) -> tuple[str, Tree]:
    trained, fixed, extra = (
        {k.removeprefix(prefix): x for k, x in settings.items() if k.startswith(prefix)}
        for prefix in _ARGUMENTS
    )
    return settings.get("eval.env") or settings["env"], (fixed or trained) | extra


def read_references(path: Path, tasks: set[str]) -> References:
    """Read each task's low and high score. An environment's name serves all of its tasks."""
    given = {str(name): value for name, value in yaml_files.read(path).settings.items()}
    given = {title({name})[name]: value for name, value in given.items()} | given
    references = {}
    for task in sorted(tasks):
        if (name := next((x for x in (task, task.split()[0]) if x in given), None)) is None:
            raise InputError(f"{path} has no scores for {task}. Add `{task}: [LOW, HIGH]`.")
        pair: Any = given[name]
        if isinstance(pair, Mapping) and pair.keys() == {"low", "high"}:
            pair = [pair["low"], pair["high"]]
        is_pair = isinstance(pair, list) and len(pair) == 2 and pair[0] != pair[1]
        if not (is_pair and all(type(x) in (int, float) and math.isfinite(x) for x in pair)):
            raise InputError(
                f"In {path}, {name} should have two different numbers, as [LOW, HIGH], not {pair}."
            )
        references[task] = (pair[0], pair[1])
    return references


class Improvement(NamedTuple):
    first: str
    second: str
    chance: Estimate


@dataclass(frozen=True)
class Comparison:
    tasks: list[str]
    references: References
    scores: dict[str, Scores]  # Normalized, by method, with the best first.
    left_out: list[str]  # A sentence for whatever takes no part.

    @classmethod
    def of(cls, groups: list[Group], references: References | None) -> "Comparison":
        """Compare these groups of finished runs. Without `references`, the scores seen serve."""
        finals = defaultdict[str, dict[str, np.ndarray]](dict)
        seen = defaultdict[str, list[float]](list)
        for group in groups:
            finals[group.label][group.env] = np.array([y[-1] for _, y in group.curves])
            seen[group.env] += finals[group.label][group.env].tolist()
        tasks = _common_tasks([set(own) for own in finals.values()])
        limits = {t: references[t] if references else (min(seen[t]), max(seen[t])) for t in tasks}
        scores = {
            method: [_normalized(own[task], *limits[task]) for task in tasks]
            for method, own in finals.items()
            if own.keys() >= set(tasks)
        }
        ranked = sorted(scores, key=lambda method: -statistics.interquartile_mean(scores[method]))
        left_out = [
            f"{reason}: {'; '.join(sorted(names))}."
            for reason, names in (
                (
                    "These tasks are left out, since not every method finished a run there",
                    seen.keys() - set(tasks),
                ),
                (
                    "These methods are left out, since they lack a finished run on some task",
                    finals.keys() - scores.keys(),
                ),
            )
            if names
        ]
        if len(ranked) > _MOST_METHODS:
            left_out.append(
                f"Only the best {_MOST_METHODS} of {len(ranked)} methods are compared. The best "
                "of many owes some of its score to luck, so confirm it on new seeds."
            )
        return cls(tasks, limits, {name: scores[name] for name in ranked[:_MOST_METHODS]}, left_out)

    def seeds(self, *methods: str) -> int:
        """Return the fewest runs that these methods, or else all, have on any task."""
        return min(len(runs) for method in methods or self.scores for runs in self.scores[method])

    def means(self) -> dict[str, Estimate]:
        return {k: estimate(statistics.interquartile_mean, x) for k, x in self.scores.items()}

    def profiles(self) -> tuple[np.ndarray, dict[str, Estimate]]:
        every = np.concatenate([runs for scores in self.scores.values() for runs in scores])
        thresholds = np.linspace(min(every.min(), 0), max(every.max(), 1), 101)

        def profile(scores: Scores) -> np.ndarray:
            return statistics.performance_profile(scores, thresholds)

        return thresholds, {method: estimate(profile, x) for method, x in self.scores.items()}

    def improvements(self) -> list[Improvement]:
        chance, scores = statistics.probability_of_improvement, self.scores
        pairs = itertools.combinations(scores, 2)
        return [Improvement(a, b, estimate(chance, scores[a], scores[b])) for a, b in pairs]

    def verdict(self, pair: Improvement) -> str:
        if self.seeds(pair.first, pair.second) < SEEDS_FOR_A_CLAIM:
            return "Too few seeds for a claim"
        _, low, high = np.round(pair.chance, 9)  # An end at one half must not round past it.
        if low > 0.5 or high < 0.5:
            return f"{pair.first if low > 0.5 else pair.second} is better"
        return "No clear difference"


def _common_tasks(tasks_of_each: list[set[str]]) -> list[str]:
    """Choose the tasks on which most can be compared: those of all methods, or of one of them."""

    def worth(tasks: frozenset[str]) -> tuple[bool, int, list[str]]:
        methods = sum(own >= tasks for own in tasks_of_each)
        return methods > 1, methods * len(tasks), sorted(tasks)

    candidates = {*map(frozenset, tasks_of_each), frozenset(set.intersection(*tasks_of_each))}
    return sorted(max(candidates - {frozenset()}, key=worth))


def _normalized(scores: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `low` to 0 and `high` to 1. Where every run scored the same, all get 1."""
    return (scores - low) / (high - low) if high != low else np.ones_like(scores)
