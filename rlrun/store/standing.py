"""Finding the runs below some paths, and telling how each stands.

It only reads, and only the ends of files. It imports neither torch nor Hydra, which would take
longer than reading five hundred runs does.
"""

import fcntl
import itertools
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Literal

from rlrun.errors import InputError, gist
from rlrun.store import names
from rlrun.store.metrics import Row, newest_metrics

State = Literal["running", "finished", "stopped", "failed", "waiting"]
# How the lines of train.log begin that open and close a launch, and a job's refusal in its own log.
BEGAN, FINISHED, STOPPED, FAILED = "Training ", "Finished ", "The run was ", "The run failed: "
REFUSED = "rlrun: "

_NO_RUNS_INSIDE = {names.CHECKPOINTS, names.GIFS, "superseded", "tensorboard", "code-copy"}
_STAMP = re.compile(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", re.MULTILINE)
_LOG_BYTES, _RATES_AVERAGED, _SILENT_SECONDS = 65_536, 10, 600


@dataclass(frozen=True)
class Standing:
    path: Path
    state: State
    why: str = ""
    step: int = 0
    steps: int | None = None  # None for a job that has no folder.
    score: float | None = None  # The return of its last evaluation.
    seconds: float = 0.0
    seconds_left: float | None = None


def standings(paths: Iterable[str]) -> list[Standing]:
    """Return the standing of every run below the paths, and of the jobs that never began."""
    found: dict[Path, Standing] = {}
    for path in paths:
        if not (below := [*_below(Path(path).expanduser().resolve())]):
            raise InputError(f"There is no run in {path}.")
        found |= {each.path: each for each in below}
    return sorted(found.values(), key=lambda each: _in_natural_order(each.path))


def short_names(runs: list[Standing]) -> list[str]:
    """Name runs by their paths from the folder that holds them all."""
    home = os.path.commonpath([each.path.parent for each in runs])
    return [str(each.path.relative_to(home)) for each in runs]


def _in_natural_order(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _below(top: Path) -> Iterator[Standing]:
    found, homes = dict[Path, Standing](), []
    for folder, inside, files in os.walk(top):
        if names.CONFIG in files and (names.METRICS in files or names.ORIGIN in files):
            found[Path(folder)] = _of_run(Path(folder))
            inside[:] = [name for name in inside if name not in _NO_RUNS_INSIDE]
        elif names.SWEEP in files or names.STUDY in files:
            homes.append(Path(folder))
    for home in homes:
        found = {each.path: each for each in _never_begun(home)} | found
        found |= {each.path: each for each in _ended_by_study(home, found)}
    yield from found.values()


def _of_run(folder: Path) -> Standing:
    def newest(key: str, count: int = 1) -> list[Row]:
        with suppress(OSError):
            return [*itertools.islice(newest_metrics(folder, key), count)]
        return []

    # The lock comes first. A run that ends meanwhile has then written its last line.
    is_held = _is_held(folder)
    try:
        line = re.search(rb"^steps: *([0-9]+)", (folder / names.CONFIG).read_bytes(), re.MULTILINE)
    except OSError as error:
        return Standing(folder, "failed", f"Cannot read {names.CONFIG}: {error.strerror}.")
    last, scored = (next(iter(newest(key)), {}) for key in ("step", "eval/return"))
    step, steps = int(last.get("step", 0)), int(line[1]) if line else 0
    run = Standing(folder, "running", "", step, steps, scored.get("eval/return"))
    run = replace(run, seconds=last.get("seconds", 0))
    state, why = _ending(folder)
    if is_held is None:  # Its file system has no locks.
        written = (folder / names.METRICS if last else folder).stat().st_mtime
        is_held = not state and time.time() - written < _SILENT_SECONDS
    if is_held:
        rate = fmean([row["rate/steps"] for row in newest("rate/steps", _RATES_AVERAGED)] or [0])
        return replace(run, seconds_left=max(steps - step, 0) / rate if rate else None)
    if not state and not why and step >= steps > 0:  # Its log has been deleted.
        state = "finished"
    died = f"Its process was killed, or died. {why}".rstrip()
    return replace(run, state=state, why=why) if state else replace(run, state="failed", why=died)


def _is_held(folder: Path) -> bool | None:
    """Whether a process trains there. The kernel frees the lock of one that has died."""
    try:
        with (folder / names.LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:
        return False if isinstance(error, FileNotFoundError) else None
    return False


def _ending(folder: Path) -> tuple[State | None, str]:
    """Return how the latest launch ended and why, or else its last words."""
    entries = _STAMP.split(_tail(folder / names.LOG))[1:]
    for entry in reversed(entries):
        if entry.startswith(FINISHED):
            return "finished", ""
        if entry.startswith(STOPPED):
            return "stopped", f"It was {entry.removeprefix(STOPPED).partition('.')[0]}."
        if entry.startswith(FAILED):
            return "failed", gist(RuntimeError(entry.removeprefix(FAILED)))
        if entry.startswith(BEGAN):
            break
    return None, f"Its last words: {gist(RuntimeError(entries[-1]))}" if entries else ""


def _tail(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
        return file.read().decode(errors="replace")
    return ""


def _never_begun(home: Path) -> Iterator[Standing]:
    """Yield the jobs of a sweep or a study that have a log, in which no training begins."""
    for log in (home / names.JOB_LOGS).rglob("*.log"):
        folder = home / log.relative_to(home / names.JOB_LOGS).with_suffix("")
        if (folder / names.CONFIG).exists():
            continue
        lines = log.read_text("utf-8", "replace").splitlines()
        if not any(line.startswith(BEGAN) for line in lines):
            refusals = [line.removeprefix(REFUSED) for line in lines if line.startswith(REFUSED)]
            state: State = "failed" if refusals else "waiting"
            yield Standing(folder, state, refusals[-1] if refusals else "It has not begun.")


def _ended_by_study(home: Path, found: dict[Path, Standing]) -> Iterator[Standing]:
    """Yield the runs that a study has pruned, and the trials that failed without a run."""
    try:
        study = json.loads((home / names.STUDY).read_bytes())
    except (OSError, ValueError):
        return
    for trial in study["trials"]:
        folder = home / f"trials/trial-{trial['number']}/seed={study['settings']['seed']}"
        if trial["state"] == "failed" and folder not in found:
            yield Standing(folder, "failed", trial["problem"])
        elif trial["state"] == "pruned" and folder in found and found[folder].state == "stopped":
            yield replace(found[folder], why="The study pruned it.")
