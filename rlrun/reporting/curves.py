"""Learning curves: finding runs, grouping them, and summing up each group over its seeds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlrun.config.compare import is_among
from rlrun.config.fields import Role, named
from rlrun.config.schema import Config
from rlrun.core.errors import InputError, suggest
from rlrun.core.trees import Tree, differences, flatten
from rlrun.store.folder import CONFIG, METRICS, RunFolder, short_name
from rlrun.store.metrics import read_metrics

_TASK = named(Config, Role.TASK)
_INCIDENTAL = [key for key in named(Config, Role.INCIDENTAL) if key not in _TASK]
# What is played, and what the agent sees of it.
_CONDITIONS = [
    key for key in named(Config, Role.TASK | Role.PLAYING) if not is_among(key, ["algo"])
]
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
        """At each x, the estimate over the runs that have got that far."""
        xs = np.unique(np.concatenate([x for x, _ in self.curves]))
        xs = xs if len(xs) <= _POINTS else np.linspace(xs[0], xs[-1], _POINTS)
        columns = [[np.interp(at, x, y) for x, y in self.curves if at <= x[-1]] for at in xs]
        return xs, Estimate(*np.array([estimate(np.array(column)) for column in columns]).T)

    def final(self) -> Estimate:
        return estimate(np.array([y[-1] for _, y in self.curves]))


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Along the last axis, without the lowest and highest quarter (Agarwal et al., 2021)."""
    count = values.shape[-1]
    return np.asarray(np.sort(values, axis=-1)[..., count // 4 : count - count // 4].mean(axis=-1))


def estimate(values: np.ndarray) -> Estimate:
    """The interquartile mean, with its 95% percentile bootstrap interval."""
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
    """Groups of runs that share their settings, and the runs that have no value of `y` yet."""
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
        for change in reversed(changes := folder.read_changes()):
            own[change["key"]] = change["was"]
        for change in changes:
            own[change["key"]] = f"{own[change['key']]}, then {change['now']} from {change['step']}"
        settings[identity := repr(sorted(own.items()))] = own
        members[identity].append(_binned(np.array(points, "float64").T))
    if not members:
        raise InputError(f"No run has logged {y} yet. {suggest(y, logged)}")
    labels = {identity: _label(own, settings.values()) for identity, own in settings.items()}
    groups = [Group(settings[key]["env"], labels[key], curves) for key, curves in members.items()]
    return sorted(groups, key=lambda group: (group.env, group.label)), empty


def _label(own: Tree, everyone: Iterable[Tree]) -> str:
    """The algorithm, what differs among its runs on this environment, and unequal conditions."""
    differing = {
        key: own.get(key)
        for other in everyone
        if other["env"] == own["env"]
        for key in differences(own, other)
        if other["algo.name"] == own["algo.name"] or is_among(key, _CONDITIONS)
    }
    settings = (f"{key}={value}" for key, value in sorted(differing.items()))
    return " ".join([short_name(own["algo.name"]), *settings])


def _binned(points: np.ndarray) -> np.ndarray:
    """Means over equal stretches, for a metric that is logged more often than can be drawn."""
    if points.shape[1] <= 2 * _POINTS and (np.diff(points[0]) > 0).all():
        return points
    bins = np.array_split(points, min(_POINTS, points.shape[1]), axis=1)
    return np.array([(part[0, -1], part[1].mean()) for part in bins]).T


def draw(groups: list[Group], x_label: str, y_label: str, path: Path) -> None:
    """A panel for each environment."""
    import matplotlib

    with matplotlib.rc_context({"text.parse_math": False}):  # Names are text, dollars and all.
        _draw(groups, x_label, y_label, path)


def _draw(groups: list[Group], x_label: str, y_label: str, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    envs = list(dict.fromkeys(group.env for group in groups))
    labels = list(dict.fromkeys(group.label for group in groups))
    columns = min(len(envs), 3)
    rows = -(-len(envs) // columns)
    figure = Figure(figsize=(max(6.4, 4.6 * columns), 3.8 * rows), dpi=110, layout="constrained")
    for place, env in enumerate(envs, 1):
        axes = figure.add_subplot(
            rows, columns, place, title=short_name(env), xlabel=x_label, ylabel=y_label
        )
        for group in (group for group in groups if group.env == env):
            xs, band = group.band()
            colour = f"C{labels.index(group.label)}"
            label = f"{group.label} (n={len(group.curves)})"
            axes.plot(xs, band.centre, color=colour, label=label, marker="o" if len(xs) < 3 else "")
            axes.fill_between(xs, band.low, band.high, color=colour, alpha=0.18, linewidth=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        # Given outright, since it would leave out a label that begins with an underscore.
        axes.legend(
            axes.lines,
            [str(line.get_label()) for line in axes.lines],
            frameon=False,
            fontsize="small",
        )
    figure.savefig(path)
