"""Learning curves: reading runs, grouping them, and summing up each group over its seeds."""

import functools
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rlrun.config.compare import is_among
from rlrun.config.fields import Role, named
from rlrun.config.schema import Config
from rlrun.errors import InputError, suggest
from rlrun.reporting.labels import label, title
from rlrun.reporting.statistics import Estimate, estimate, interquartile_mean
from rlrun.store.folder import RunFolder
from rlrun.store.metrics import read_metrics
from rlrun.store.names import METRICS
from rlrun.trees import Tree, flatten

_TASK = named(Config, Role.TASK)
_INCIDENTAL = [key for key in named(Config, Role.INCIDENTAL) if key not in _TASK]
_POINTS = 100


@dataclass(frozen=True)
class Record:
    """What is read of one run."""

    path: Path
    seed: int
    settings: Tree  # By dotted key, without those in which the runs of one experiment may differ.
    curve: np.ndarray | None  # [2, points]: x and y. None until it has logged y.

    @classmethod
    def read(cls, run: Path, x: str, y: str) -> "Record":
        # Schedules follow the steps that a run began with, however far it went.
        folder = RunFolder(run)
        stored = flatten(folder.read_settings() | {"steps": folder.read_origin()["steps"]})
        own = {key: value for key, value in stored.items() if not _is_incidental(key)}
        changes = [change for change in folder.read_changes() if "callback" not in change]
        for change in reversed(changes):
            own[change["key"]] = change["was"]
        for change in changes:
            own[change["key"]] = f"{own[change['key']]}, then {change['now']} from {change['step']}"
        rows = read_metrics(run, [y]) if (run / METRICS).exists() else ()
        points = [(row[x], row[y]) for row in rows if math.isfinite(row.get(y, math.nan))]
        curve = _binned(np.array(points, "float64").T) if points else None
        return cls(run, stored["seed"], own, curve)


@dataclass(frozen=True)
class Group:
    env: str
    label: str
    records: list[Record]

    @property
    def curves(self) -> list[np.ndarray]:
        return [each.curve for each in self.records if each.curve is not None]

    def band(self) -> tuple[np.ndarray, Estimate]:
        """Return each x, and the estimate there over the runs that have got that far."""
        xs = np.unique(np.concatenate([x for x, _ in self.curves]))
        xs = xs if len(xs) <= _POINTS else np.linspace(xs[0], xs[-1], _POINTS)
        runs = np.array([np.interp(xs, x, y, right=np.nan) for x, y in self.curves])
        points = [estimate(interquartile_mean, [column[~np.isnan(column)]]) for column in runs.T]
        return xs, Estimate(*np.array(points).T)

    def final(self) -> Estimate:
        return estimate(interquartile_mean, [np.array([y[-1] for _, y in self.curves])])


def group_runs(records: list[Record], titles: dict[str, str] | None = None) -> list[Group]:
    """Group the runs that share their settings. `titles` names each value of `env`."""
    members = defaultdict[str, list[Record]](list)
    for record in records:
        members[repr(sorted(record.settings.items()))].append(record)
    settings = [own[0].settings for own in members.values()]
    titles = titles or title({own["env"] for own in settings})
    groups = [
        Group(titles[own[0].settings["env"]], text, own)
        for own, text in zip(members.values(), label(settings), strict=True)
    ]
    return sorted(groups, key=lambda group: (group.env, group.label))


def highest(groups: list[Group], count: int | None) -> list[Group]:
    """Keep the `count` groups of each environment that end highest, with the highest first."""
    if count is None:
        return groups
    ranked = sorted(groups, key=lambda group: (group.env, -group.final().centre))
    return [g for _, own in itertools.groupby(ranked, lambda g: g.env) for g in list(own)[:count]]


def never_logged(runs: list[Path], y: str) -> InputError:
    files = (run for run in runs[:20] if (run / METRICS).exists())
    logged = {key for run in files for row in read_metrics(run) for key in row}
    return InputError(
        f"No run has logged {y} yet. {suggest(y, sorted(logged)) if logged else ''}".strip()
    )


@functools.cache
def _is_incidental(key: str) -> bool:
    return is_among(key, _INCIDENTAL)


def _binned(points: np.ndarray) -> np.ndarray:
    """Average over equal stretches, if a metric is logged more often than can be drawn."""
    if points.shape[1] <= 2 * _POINTS and (np.diff(points[0]) > 0).all():
        return points
    bins = np.array_split(points, min(_POINTS, points.shape[1]), axis=1)
    return np.array([(part[0, -1], part[1].mean()) for part in bins]).T
