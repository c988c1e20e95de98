"""Print each run below the paths, with its state, step, score and time left. It only reads."""

from collections import Counter
from datetime import timedelta
from pathlib import Path

from rlrun.errors import InputError
from rlrun.reporting.text import aligned, printable, rounded
from rlrun.store.standing import short_names, standings

USAGE = f"RUN_OR_SWEEP...\n\n{__doc__}"


def run(arguments: list[str]) -> None:
    if not arguments:
        raise InputError("Name a run, a sweep or a study: the path of its folder.")
    for path in (path for path in arguments if not Path(path).expanduser().exists()):
        raise InputError(f"{path} does not exist. rlrun status takes only paths.")
    runs = standings(arguments)
    rows = [["run", "state", "step", "score", "time left", ""]]
    for name, each in zip(short_names(runs), runs, strict=True):
        step = "" if each.steps is None else f"{each.step:,}/{each.steps:,}"
        score = "" if each.score is None else rounded(each.score, 5)
        left = "" if each.seconds_left is None else str(timedelta(seconds=round(each.seconds_left)))
        rows.append([printable(name), each.state, step, score, left, printable(each.why)])
    counts = Counter(each.state for each in runs)
    print(aligned(rows))
    print(", ".join(f"{count} {state}" for state, count in counts.most_common()))
