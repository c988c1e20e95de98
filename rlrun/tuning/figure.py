"""Drawing a study: its history, which settings mattered, and the scores along each range."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlrun.config.ranges import Range
from rlrun.reporting.labels import rounded
from rlrun.tuning.scheduler import Finalist
from rlrun.tuning.search import position
from rlrun.tuning.study import Study

_COLUMNS, _MOST_TICKS = 4, 8
_STYLES: dict[str, dict[str, Any]] = {
    "pruned": {"color": "0.7", "s": 14},
    "complete": {"color": "C0", "s": 22},
}


def draw(
    study: Study,
    ranges: list[Range],
    finalists: list[Finalist],
    importances: dict[str, float],
    path: Path,
) -> None:
    rows = -(-len(ranges) // _COLUMNS)
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(11, 3.6 + 2.4 * rows), dpi=110, layout="constrained")
        grid = figure.add_gridspec(2, height_ratios=[3.6, 2.4 * rows])
        above, below = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        history, weights = above.subplots(1, 2, width_ratios=[2, 1])
        _draw_history(history, study, finalists)
        weights.barh(list(importances)[::-1], list(importances.values())[::-1])
        weights.set_title(
            "What mattered" if importances else "Too few trials to weigh the settings"
        )
        ordered = sorted(ranges, key=lambda span: -importances.get(span.key, 0))
        for place, span in enumerate(ordered):
            axes = below.add_subplot(rows, min(_COLUMNS, len(ranges)), place + 1, xlabel=span.key)
            _scatter(axes, study, [position(span, each.values[span.key]) for each in study.trials])
            if span.is_log:
                axes.set_xscale("log")
                ticks = np.geomspace(span.low, span.high, 3)
                axes.set_xticks(ticks, [rounded(tick, 2) for tick in ticks])
                axes.minorticks_off()
            if span.choices:
                places = range(0, len(span.choices), -(-len(span.choices) // _MOST_TICKS))
                axes.set_xticks(places, [span.choices[each][-20:] for each in places], fontsize=8)
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path)


def _draw_history(axes: Any, study: Study, finalists: list[Finalist]) -> None:
    _scatter(axes, study, [trial.number for trial in study.trials])
    complete = [trial for trial in study.trials if trial.state == "complete"]
    best = study.sign * np.maximum.accumulate([study.sign * trial.score for trial in complete])
    axes.step([trial.number for trial in complete], best, where="post", color="C0", linewidth=1)
    for each in finalists:
        if each.mean is not None and (each is finalists[0] or not each.trial):
            colour, label = "C2" if each.trial else "C1", f"{each.name}, on fresh seeds"
            axes.axhline(each.mean, color=colour, linestyle="--", label=label)
    axes.set(title="The search", xlabel="trial", ylabel=study.terms["metric"])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _scatter(axes: Any, study: Study, xs: list[float]) -> None:
    """Plot the trials' scores. Failed trials are marked on the axis."""
    placed = list(zip(xs, study.trials, strict=True))
    for state, style in _STYLES.items():
        if points := [(x, trial.score) for x, trial in placed if trial.state == state]:
            axes.scatter(*zip(*points, strict=True), label=state, **style)
    if failed := [x for x, trial in placed if trial.state == "failed"]:
        on_axis = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot(failed, [0] * len(failed), "x", color="C3", label="failed", **on_axis)
