"""Reading a study's metric from a run."""

import bisect
import math
import statistics
from pathlib import Path

from rlrun.errors import InputError, RunError, suggest
from rlrun.store.metrics import read_metrics
from rlrun.store.names import METRICS
from rlrun.tuning.study import Point

_EVALUATION = "eval/return"


class MissingMetric(InputError):
    pass


def read_curve(run: Path, metric: str, is_finished: bool) -> list[Point]:
    """Return the metric at each evaluation, as its mean over the rows since the one before.

    Of a run that is not finished, only the points that can no longer change.
    """
    if not (run / METRICS).is_file():
        return []
    rows = list(read_metrics(run, containing=[metric, _EVALUATION]))
    steps = [int(row["step"]) for row in rows if _EVALUATION in row]
    stretches: list[list[float]] = [[] for _ in range(len(steps) + 1)]
    for row in rows:
        if metric in row:
            stretches[bisect.bisect_left(steps, row["step"])].append(row[metric])
    is_closed = is_finished or any(metric in row and _EVALUATION in row for row in rows)
    pairs = zip(steps if is_closed else steps[:-1], stretches, strict=False)
    points = ((step, statistics.fmean(values)) for step, values in pairs if values)
    return [point for point in points if math.isfinite(point[1])]


def final_curve(run: Path, metric: str, score: float) -> list[Point]:
    """Return the curve of a finished run, whose last evaluation had this `score`."""
    if math.isnan(score):
        raise RunError(f"Its last evaluation failed. See {run / 'train.log'}")
    curve, rows = read_curve(run, metric, True), list(read_metrics(run))
    if not (values := [row[metric] for row in rows if metric in row]):
        advice = suggest(metric, set[str]().union(*rows))
        raise MissingMetric(f"{run} has logged no {metric}. {advice}")
    if not (curve and math.isfinite(values[-1])):
        raise RunError(f"Its {metric} is {values[-1]}.")
    if curve[-1][0] != max(row["step"] for row in rows if _EVALUATION in row):
        raise RunError(f"Its last evaluation has no finite {metric}. See {run / 'train.log'}")
    return curve
