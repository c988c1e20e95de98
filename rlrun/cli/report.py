"""Write one self-contained page about the runs below the paths, and the figures for a paper."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rlrun.cli.arguments import list_keys, output_path, split
from rlrun.config.fields import Role, keys, setting
from rlrun.config.validation import parse
from rlrun.errors import InputError
from rlrun.formats import storage
from rlrun.reporting import figure, page
from rlrun.reporting.comparison import SEEDS_FOR_A_CLAIM
from rlrun.reporting.report import Report
from rlrun.store.folder import short_name
from rlrun.store.standing import standings


@dataclass(frozen=True)
class Options:
    out: str = setting("report.html", "The page", Role.TEXT)
    csv: str | None = setting(None, "Also write the table of runs to this .csv file", Role.TEXT)
    latex: str | None = setting(None, "Also write the table of runs to this .tex file", Role.TEXT)
    figures: str | None = setting(
        None, "Also write each figure, and the scores as LaTeX, to this folder", Role.TEXT
    )
    format: Literal["pdf", "svg"] | None = setting(None, "Of those figures: pdf (default) or svg")
    scores: str | None = setting(None, "A YAML file with `TASK: [LOW, HIGH]` for each", Role.TEXT)
    x: Literal["steps", "seconds", "updates"] = setting("steps", "steps, seconds or updates")
    y: str = setting("eval/return", "The key of metrics.jsonl that scores a run", Role.TEXT)
    title: str | None = setting(None, "The page's title", Role.TEXT)


USAGE = f"RUN_OR_SWEEP... [key=value ...]\n\n{__doc__}\n\n{list_keys(keys(Options))}"


def run(arguments: list[str]) -> None:
    paths, settings = split(arguments, Options, several=True)
    options = parse(Options, settings)
    if options.format and not options.figures:
        raise InputError("format= is that of the saved figures. Name their folder with figures=.")
    scores = Path(options.scores).expanduser() if options.scores else None
    report = Report(standings(paths), options.x, options.y, scores)
    files = _files(report, options, ", ".join(Path(path).resolve().name for path in paths[:5]))
    for path, content in files.items():
        storage.write_bytes(path, content)
    print(", ".join(f"{count} {state}" for state, count in report.counts.most_common()))
    if report.comparison and (seeds := report.comparison.seeds()) < SEEDS_FOR_A_CLAIM:
        print(f"There are too few seeds for a claim: {seeds}, where it takes {SEEDS_FOR_A_CLAIM}.")
    print("\n".join(f"Wrote {path}" for path in files))


def _files(report: Report, options: Options, name: str) -> dict[Path, bytes]:
    out = output_path(options.out, ".html", ".htm")
    curves, summaries = report.curves(), report.summaries()
    svgs = ({k: figure.encode(x, "svg") for k, x in own.items()} for own in (curves, summaries))
    files = {out: page.render(report, options.title or name, *svgs)}
    if options.csv:
        files[output_path(options.csv, ".csv")] = report.table_of_runs().csv()
    if options.latex:
        files[output_path(options.latex, ".tex")] = report.table_of_runs().latex()
    if options.figures:
        folder, kind = Path(options.figures), options.format or "pdf"
        # The number keeps tasks apart whose names differ only in what a file's name cannot hold.
        named = {f"curves-{n}-{short_name(k)}": x for n, (k, x) in enumerate(curves.items(), 1)}
        for stem, drawn in (named | summaries).items():
            files[output_path(folder / f"{stem}.{kind}")] = figure.encode(drawn, kind)
        if report.groups:
            files[output_path(folder / "scores.tex")] = report.table_of_scores().latex()
    return files
