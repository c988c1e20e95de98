"""Draw the interquartile mean over seeds and its 95% bootstrap interval, for each setting."""

import csv
from dataclasses import dataclass
from typing import Literal

from rlrun.cli.arguments import list_keys, output_path, split
from rlrun.config.fields import Role, keys, setting
from rlrun.config.validation import parse
from rlrun.reporting.curves import draw, find_runs, group_runs
from rlrun.store.folder import short_name


@dataclass(frozen=True)
class Options:
    out: str = setting("curves.png", "A .png, .svg or .pdf file", Role.TEXT)
    x: Literal["steps", "seconds", "updates"] = setting("steps", "steps, seconds or updates")
    y: str = setting("eval/return", "Any key of metrics.jsonl")
    csv: str | None = setting(None, "Also write the final table to this file", Role.TEXT)


USAGE = f"RUN_OR_SWEEP... [key=value ...]\n\n{__doc__}\n\n{list_keys(keys(Options))}"


def run(arguments: list[str]) -> None:
    paths, settings = split(arguments, Options, several=True)
    options = parse(Options, settings)
    groups, empty = group_runs(find_runs(paths), options.x.replace("steps", "step"), options.y)
    out = output_path(options.out, ".png", ".svg", ".pdf")
    draw(groups, options.x, options.y, out)
    reach = [f"least {options.x}", f"most {options.x}"]
    table = [["env", "settings", "runs", *reach, "iqm", "low", "high"]]
    for group in groups:
        ends = [curve[0, -1] for curve in group.curves]
        numbers = [f"{min(ends):.0f}", f"{max(ends):.0f}", *(f"{y:.6g}" for y in group.final())]
        table.append([short_name(group.env), group.label, str(len(ends)), *numbers])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if options.csv:
        with output_path(options.csv).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(table)
    for folder in empty:
        print(f"Left out, with no {options.y} yet: {folder}")
    print(f"Wrote {out}")
