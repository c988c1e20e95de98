"""Gathering what a report shows: every run, the curves of each task, and the comparison."""

import functools
import itertools
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from rlrun.errors import InputError
from rlrun.reporting import figure
from rlrun.reporting.comparison import Comparison, group_by_task, read_references
from rlrun.reporting.curves import Group, Record, highest, never_logged
from rlrun.reporting.labels import spelt, telling_keys
from rlrun.reporting.statistics import Estimate
from rlrun.reporting.tables import Cell, Table
from rlrun.reporting.text import rounded
from rlrun.store.folder import short_name
from rlrun.store.names import GIFS
from rlrun.store.standing import Standing, short_names

_MOST_CURVES = 10  # For each task.
_VIDEO_BYTES = 15_000_000


class Report:
    """`x` and `y` are keys of the metrics. `scores` is a file of each task's reference scores."""

    def __init__(self, runs: list[Standing], x: str, y: str, scores: Path | None) -> None:
        self.x, self.y, self.scores_file = x, y, scores
        self.names = dict(zip((run.path for run in runs), short_names(runs), strict=True))
        self.runs, records = {run.path: run for run in runs}, []
        for run in (run for run in runs if run.steps is not None):
            try:
                records.append(Record.read(run.path, x.replace("steps", "step"), y))
            except (InputError, OSError, KeyError) as error:
                self.runs[run.path] = replace(run, state="failed", why=f"Unreadable: {error}")
        self.groups = group_by_task(records)
        if y != "eval/return" and not any(group.curves for group in self.groups):
            raise never_logged([record.path for record in records], y)
        self.finished, self.repeats = list[Group](), list[str]()
        for group in self.groups:
            if scored := self._scored(group):
                self.finished.append(replace(group, records=scored))
        tasks = {group.env for group in self.finished}
        references = read_references(scores, tasks) if scores else None
        self.comparison = Comparison.of(self.finished, references) if self.finished else None

    @property
    def counts(self) -> Counter[str]:
        return Counter(run.state for run in self.runs.values())

    @property
    def unscored(self) -> list[str]:
        """The finished runs that never logged the metric."""
        records = (each for group in self.groups for each in group.records if each.curve is None)
        return [self.names[x.path] for x in records if self.runs[x.path].state == "finished"]

    @functools.cached_property
    def drawn(self) -> list[Group]:
        return highest([group for group in self.groups if group.curves], _MOST_CURVES)

    @functools.cached_property
    def labels(self) -> list[str]:
        """The methods in the order of their colours, which are the same in every figure."""
        compared = [*self.comparison.scores] if self.comparison else []
        return list(dict.fromkeys(compared + [group.label for group in self.drawn]))

    def curves(self) -> dict[str, Figure]:
        by_task = itertools.groupby(self.drawn, lambda group: group.env)
        return {task: figure.curves([*own], self.labels, (self.x, self.y)) for task, own in by_task}

    def summaries(self) -> dict[str, Figure]:
        if not (comparison := self.comparison):
            return {}
        colour = self.labels.index
        means = [(name, mean, colour(name)) for name, mean in comparison.means().items()]
        chances = [
            (f"{a} over {b}", chance, colour(a)) for a, b, chance in comparison.improvements()
        ]
        figures = {
            "interquartile-mean": figure.intervals(means, "Interquartile mean", None),
            "performance-profiles": figure.profiles(*comparison.profiles(), self.labels),
        }
        if chances:  # The best method against each other one. The table has every pair.
            best = chances[: len(means) - 1]
            figures["improvement"] = figure.intervals(best, "Probability of improvement", 0.5)
        return figures

    def table_of_runs(self) -> Table:
        keys = telling_keys([group.records[0].settings for group in self.groups])
        placed = {x.path: (group, x) for group in self.groups for x in group.records}
        rows: list[list[Cell]] = []
        for path, run in self.runs.items():
            known: list[Cell] = [None] * (4 + len(keys))
            if path in placed:
                group, record = placed[path]
                settings = record.settings
                score = None if record.curve is None else float(record.curve[1, -1])
                known = [group.env, short_name(settings["algo.name"]), record.seed, score]
                known += [_cell(settings[key]) if key in settings else None for key in keys]
            rows.append([self.names[path], run.state, *known, run.step, run.seconds, run.why])
        head = ["run", "state", "task", "algo", "seed", self.y, *keys, "step", "seconds", "why"]
        return Table(head, rows)

    def table_of_scores(self) -> Table:
        """Return each method's final score on each task, and how many of its runs that rests on."""
        finished = {(group.env, group.label): group for group in self.finished}
        rows: list[list[Cell]] = []
        for group in self.groups:
            scored = finished.get((group.env, group.label))
            final = _numbers(scored.final()) if scored else [None] * 3
            if scored and len(scored.records) == 1:  # One run has no interval.
                final[1:] = None, None
            runs = f"{len(scored.records) if scored else 0} of {len(group.records)}"
            rows.append([group.env, group.label, runs, *final])
        return Table(["task", "method", "runs", "IQM", "low", "high"], rows)

    def table_of_means(self) -> Table:
        assert self.comparison
        means = self.comparison.means().items()
        return Table(["method", "IQM", "low", "high"], [[k, *_numbers(x)] for k, x in means])

    def table_of_improvements(self) -> Table:
        comparison = self.comparison
        assert comparison
        rows: list[list[Cell]] = [
            [pair.first, pair.second, *_numbers(pair.chance), comparison.verdict(pair)]
            for pair in comparison.improvements()
        ]
        return Table(["method", "over", "probability", "low", "high", "verdict"], rows)

    def videos(self) -> tuple[list[tuple[str, Path]], int]:
        """Return a caption and a GIF of each drawn group's median run, and how many did not fit."""
        by_task = defaultdict[str, list[tuple[str, Path]]](list)
        for group in self.drawn:
            filmed = [(x.curve[1, -1], x.path) for x in group.records if x.curve is not None]
            filmed = sorted(each for each in filmed if any(each[1].glob(f"{GIFS}/[!.]*.gif")))
            if filmed:
                score, run = filmed[(len(filmed) - 1) // 2]
                caption = f"{group.env}, {group.label}: {self.names[run]}, with {rounded(score, 4)}"
                by_task[group.env].append((caption, max(run.glob(f"{GIFS}/[!.]*.gif"), key=_step)))
        # Each task's best method comes first, so that those are the last to be left out.
        videos = [
            each for rank in itertools.zip_longest(*by_task.values()) for each in rank if each
        ]
        sizes = itertools.accumulate(path.stat().st_size for _, path in videos)
        kept = [each for each, size in zip(videos, sizes, strict=True) if size <= _VIDEO_BYTES]
        return sorted(kept), len(videos) - len(kept)

    def _scored(self, group: Group) -> list[Record]:
        """Return the group's finished runs. A seed counts once, since it repeats to the bit."""
        by_seed = dict[int, Record]()
        for each in group.records:
            is_scored = each.curve is not None and self.runs[each.path].state == "finished"
            if is_scored and by_seed.setdefault(each.seed, each) is not each:
                self.repeats.append(self.names[each.path])
        return list(by_seed.values())


def _numbers(estimate: Estimate) -> list[Cell]:
    return [float(value) for value in estimate]


def _cell(value: Any) -> Cell:
    return value if type(value) in (int, float) else spelt(value, 17)


def _step(gif: Path) -> int:
    return int(re.sub(r"\D", "", gif.stem.rpartition("_")[2]) or 0)
