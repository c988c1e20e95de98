"""What a study leaves: best.yaml, a table of its trials, and what it prints at its end."""

import csv
import io
import statistics
from collections import Counter
from dataclasses import replace
from pathlib import Path

from rlrun.config import yaml_files
from rlrun.config.schema import Config
from rlrun.formats import storage
from rlrun.formats.migrations import FORMAT_VERSION, VERSION_KEY
from rlrun.reporting.text import aligned, as_text
from rlrun.trees import to_tree
from rlrun.tuning.scheduler import Finalist
from rlrun.tuning.study import Study

BEST, TABLE, FIGURE = "best.yaml", "trials.csv", "search.png"


def write_best(config: Config, winner: Finalist, folder: Path) -> None:
    """Write all the winner's settings, so that they mean the same if the defaults change."""
    version = yaml_files.dump({VERSION_KEY: FORMAT_VERSION})
    tuned = yaml_files.dump(winner.trial.values).splitlines() if winner.trial else []
    notes = "".join(f"# {line}\n" for line in [f"The winner of a study: {winner.name}", *tuned])
    settings = yaml_files.dump(to_tree(replace(config, run_dir=None)))
    storage.write_bytes(folder / BEST, (version + notes + settings).encode())


def write_table(study: Study, finalists: list[Finalist], folder: Path) -> None:
    fresh, ranked = {each.name: each.mean for each in finalists}, study.ranked()
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["trial", "state", "score", "step", "fresh", *ranked[0].values, "problem"])
    for trial in ranked:
        reached = ["", ""] if trial.state == "failed" else [trial.score, trial.curves[-1][-1][0]]
        values = map(_cell, trial.values.values())
        results = [trial.state, *reached, fresh.get(trial.name)]
        table.writerow([trial.number, *results, *values, as_text(trial.problem)])
    storage.write_bytes(folder / TABLE, text.getvalue().encode(errors="replace"))


def summarize_study(study: Study, finalists: list[Finalist], importances: dict[str, float]) -> str:
    counts = Counter(trial.state for trial in study.trials)
    states = ", ".join(f"{counts[state]} {state}" for state in ("complete", "pruned", "failed"))
    keys = list(study.trials[0].values)
    rows = [["", "on fresh seeds", "in the search", *keys]]
    for each in finalists:
        searched = [f"{each.trial.score:.5g}", *each.trial.values.values()] if each.trial else []
        rows.append([each.name, _fresh(each), *searched, *[""] * (len(keys) + 1 - len(searched))])
    lines = [f"{len(study.trials)} trials in {study.seconds:.0f} s: {states}.", aligned(rows)]
    if importances:
        shares = ", ".join(f"{key} {share:.0%}" for key, share in importances.items())
        lines.append(f"What mattered: {shares}.")
    return "\n\n".join(lines)


def verdict(study: Study, finalists: list[Finalist]) -> str:
    winner, defaults = finalists[0], next(each for each in finalists if not each.trial)
    if not winner.scores:
        return (
            f"The time ran out before the runs on fresh seeds. {winner.name} was the best in the "
            "search, which may be luck. The same command with more minutes carries on."
        )
    seeds = f"{len(winner.scores)} fresh seed{'s' * (len(winner.scores) > 1)}"
    scored = f"{study.terms['metric']} {_fresh(winner)} on {seeds}"
    if winner is defaults:
        return f"No trial beat the defaults, which have {scored}. {BEST} holds the defaults."
    return f"The winner is {winner.name}, with {scored}. The defaults: {_fresh(defaults)}."


def _fresh(finalist: Finalist) -> str:
    """Format the mean score on fresh seeds, with its standard error."""
    scores = [score for score in finalist.scores if not isinstance(score, str)]
    if failures := len(finalist.scores) - len(scores):
        return f"{failures} of {len(finalist.scores)} failed"
    if not scores:
        return "not run"
    error = f" ± {statistics.stdev(scores) / len(scores) ** 0.5:.3g}" if len(scores) > 1 else ""
    return f"{finalist.mean:.5g}{error}"


def _cell(value: str) -> str | float:
    try:
        return value if float(value) >= 0 else float(value)
    except ValueError:
        return as_text(value)
