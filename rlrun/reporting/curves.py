"""Learning curves: finding runs, grouping them, and summing up each group over its seeds."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlrun.config.compare import is_among
from rlrun.config.fields import Role, named
from rlrun.config.schema import Config
from rlrun.errors import InputError, suggest
from rlrun.reporting.labels import label, title
from rlrun.store.folder import CONFIG, METRICS, RunFolder
from rlrun.store.metrics import read_metrics
from rlrun.trees import flatten

_TASK = named(Config, Role.TASK)
_INCIDENTAL = [key for key in named(Config, Role.INCIDENTAL) if key not in _TASK]
_POINTS = 100
_RESAMPLES = 2000


class Estimate(NamedTuple):
    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Group:
    env: str
    label: str
    curves: list[np.ndarray]  # For each run, [2, points]: x and y.

    def band(self) -> tuple[np.ndarray, Estimate]:
        """Return each x, and the estimate there over the runs that have got that far."""
        xs = np.unique(np.concatenate([x for x, _ in self.curves]))
        xs = xs if len(xs) <= _POINTS else np.linspace(xs[0], xs[-1], _POINTS)
        columns = [[np.interp(at, x, y) for x, y in self.curves if at <= x[-1]] for at in xs]
        return xs, Estimate(*np.array([estimate(np.array(column)) for column in columns]).T)

    def final(self) -> Estimate:
        return estimate(np.array([y[-1] for _, y in self.curves]))


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Average the last axis without its lowest and highest quarter (Agarwal et al., 2021)."""
    count = values.shape[-1]
    return np.asarray(np.sort(values, axis=-1)[..., count // 4 : count - count // 4].mean(axis=-1))


def estimate(values: np.ndarray) -> Estimate:
    """Return the interquartile mean, with its 95% percentile bootstrap interval."""
    resampled = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values)))
    low, high = np.percentile(interquartile_mean(resampled), [2.5, 97.5])
    return Estimate(interquartile_mean(values), low, high)


def find_runs(paths: Iterable[str]) -> list[Path]:
    runs: set[Path] = set()
    for path in paths:
        folders = {file.parent for file in Path(path).resolve().glob(f"**/{METRICS}")}
        if not (found := {folder for folder in folders if (folder / CONFIG).is_file()}):
            raise InputError(f"There is no run in {path}.")
        runs |= found
    return sorted(runs)


def group_runs(runs: list[Path], x: str, y: str) -> tuple[list[Group], list[Path]]:
    """Group the runs that share their settings. Also return those with no value of `y` yet."""
    members: dict[str, list[np.ndarray]] = defaultdict(list)
    settings, empty, logged = {}, [], set[str]()
    for run in runs:
        rows = list(read_metrics(run))
        logged.update(*rows)
        if not (points := [(row[x], row[y]) for row in rows if y in row]):
            empty.append(run)
            continue
        # Schedules follow the steps that a run began with, however far it went.
        folder = RunFolder(run)
        own = flatten(folder.read_settings() | {"steps": folder.read_origin()["steps"]})
        own = {key: value for key, value in own.items() if not is_among(key, _INCIDENTAL)}
        changes = [change for change in folder.read_changes() if "callback" not in change]
        for change in reversed(changes):
            own[change["key"]] = change["was"]
        for change in changes:
            own[change["key"]] = f"{own[change['key']]}, then {change['now']} from {change['step']}"
        settings[identity := repr(sorted(own.items()))] = own
        members[identity].append(_binned(np.array(points, "float64").T))
    if not members:
        raise InputError(f"No run has logged {y} yet. {suggest(y, logged)}")
    labels, titles = (
        label(list(settings.values())),
        title({own["env"] for own in settings.values()}),
    )
    groups = [
        Group(titles[own["env"]], text, members[identity])
        for (identity, own), text in zip(settings.items(), labels, strict=True)
    ]
    return sorted(groups, key=lambda group: (group.env, group.label)), empty


def highest(groups: list[Group], count: int | None) -> list[Group]:
    """Keep the `count` groups of each environment that end highest, with the highest first."""
    if count is None:
        return groups
    ranked = sorted(groups, key=lambda group: (group.env, -group.final().centre))
    return [g for _, own in itertools.groupby(ranked, lambda g: g.env) for g in list(own)[:count]]


def _binned(points: np.ndarray) -> np.ndarray:
    """Average over equal stretches, if a metric is logged more often than can be drawn."""
    if points.shape[1] <= 2 * _POINTS and (np.diff(points[0]) > 0).all():
        return points
    bins = np.array_split(points, min(_POINTS, points.shape[1]), axis=1)
    return np.array([(part[0, -1], part[1].mean()) for part in bins]).T
