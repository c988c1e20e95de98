"""Draw the interquartile mean over seeds and its 95% bootstrap interval, for each setting."""

import csv
from dataclasses import dataclass
from typing import Literal

from rlrun.cli.arguments import list_keys, output_path, split
from rlrun.config.fields import Role, keys, setting
from rlrun.config.validation import parse
from rlrun.reporting import figure
from rlrun.reporting.curves import Record, group_runs, highest, never_logged
from rlrun.reporting.text import aligned, as_text, rounded
from rlrun.store.standing import standings


@dataclass(frozen=True)
class Options:
    out: str = setting("curves.png", "A .png, .svg or .pdf file", Role.TEXT)
    x: Literal["steps", "seconds", "updates"] = setting("steps", "steps, seconds or updates")
    y: str = setting("eval/return", "Any key of metrics.jsonl")
    csv: str | None = setting(None, "Also write the final table to this file", Role.TEXT)
    top: int | None = setting(
        None, "Draw only so many of the highest, for each environment", at_least=1
    )
    title: str | None = setting(None, "The figure's title", Role.TEXT)


USAGE = f"RUN_OR_SWEEP... [key=value ...]\n\n{__doc__}\n\n{list_keys(keys(Options))}"


def run(arguments: list[str]) -> None:
    paths, settings = split(arguments, Options, several=True)
    options = parse(Options, settings)
    runs = [each.path for each in standings(paths) if each.steps is not None]
    records = [Record.read(run, options.x.replace("steps", "step"), options.y) for run in runs]
    if not (groups := group_runs([each for each in records if each.curve is not None])):
        raise never_logged(runs, options.y)
    out, drawn = output_path(options.out, ".png", ".svg", ".pdf"), highest(groups, options.top)
    labels = list(dict.fromkeys(group.label for group in drawn))
    curves = figure.curves(drawn, labels, (options.x, options.y), options.title)
    out.write_bytes(figure.encode(curves, out.suffix[1:].lower()))
    reach = [f"least {options.x}", f"most {options.x}"]
    head = ["env", "settings", "runs", *reach, "iqm", "low", "high"]
    shown, exact = [head], [head]
    for group in groups:
        ends, names = [curve[0, -1] for curve in group.curves], [group.env, group.label]
        counts, final = [str(len(ends)), f"{min(ends):.0f}", f"{max(ends):.0f}"], group.final()
        shown.append([*names, *counts, *(rounded(float(y)) for y in final)])
        exact.append([*map(as_text, names), *counts, *(f"{y:.6g}" for y in final)])
    print(aligned(shown))
    if options.csv:
        with output_path(options.csv).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(exact)
    for folder in (each.path for each in records if each.curve is None):
        print(f"Left out, with no {options.y} yet: {folder}")
    print(f"Wrote {out}")
