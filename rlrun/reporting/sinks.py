"""The trackers, each on its own client. Their usual environment variables say where they write."""

import csv
import itertools
import os
import re
import time
import zlib
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from rlrun.formats.storage import replacing
from rlrun.reporting.text import as_text
from rlrun.store.folder import RunFolder
from rlrun.store.metrics import Row, read_metrics
from rlrun.trees import Tree, flatten

Ending = Literal["finished", "stopped", "failed"]
Points = list[tuple[int, Row]]  # A step, and values.


class EpisodeMeans:
    """Averages episodes for a tracker, which gets their means with each row of rates."""

    def __init__(self) -> None:
        self._values = defaultdict[str, list[float]](list)

    def point(self, row: Row) -> Row:
        """Return the values that a tracker should get for this row of the metrics, if any."""
        values = {k: value for k, value in row.items() if k not in ("step", "updates", "seconds")}
        if "episode/return" not in row:
            return values | self.take() if "rate/steps" in row else values
        for name, value in values.items():
            self._values[name].append(value)
        return {}

    def take(self) -> Row:
        means = {name: fmean(values) for name, values in self._values.items()}
        self._values.clear()
        return means


class Sink:
    """The client of one tracker, built as `Class(folder, settings, known)`.

    It notes in that dict what it needs to carry on the same run, such as its id.
    """

    queues = False  # What it is given is safe only once it has finished.

    def write(self, rows: list[Row], points: Points) -> None:
        """Send the next rows of the metrics, or those `points` of them that the tracker lacks."""

    def show(self, gif: Path, step: int) -> None:
        pass

    def finish(self, ending: Ending) -> None:
        pass


class Csv(Sink):
    """Writes metrics.jsonl as CSV. The file is written anew whenever a new key appears."""

    def __init__(self, folder: RunFolder, settings: Tree, known: Tree) -> None:
        self._folder, self._columns, self._count = folder.path, dict[str, None](), 0

    def write(self, rows: list[Row], points: Points) -> None:
        path, known = self._folder / "metrics.csv", len(self._columns)
        self._columns |= dict.fromkeys(key for row in rows for key in row)
        self._count += len(rows)
        if len(self._columns) > known:
            with (
                replacing(path) as scratch,
                scratch.open("w", encoding="utf-8", newline="") as file,
            ):
                csv.writer(file).writerow(map(as_text, self._columns))
                every_row = itertools.islice(read_metrics(self._folder), self._count)
                csv.DictWriter(file, self._columns).writerows(every_row)
        elif rows:
            with path.open("a", encoding="utf-8", newline="") as file:
                csv.DictWriter(file, self._columns).writerows(rows)


class WeightsAndBiases(Sink):
    queues = True

    def __init__(self, folder: RunFolder, settings: Tree, known: Tree) -> None:
        import wandb

        self._video = wandb.Video
        self._run = wandb.init(
            id=known.get("id"),
            resume="allow",
            project=os.environ.get("WANDB_PROJECT", "rlrun"),
            name=os.environ.get("WANDB_NAME", run_name(folder.location)),
            dir=os.environ.get("WANDB_DIR", folder.location),
            settings=wandb.Settings(console="off", silent=True),
        )
        known["id"] = self._run.id
        self._run.config.update(settings, allow_val_change=True)
        # Its own step may only rise, and an evaluation's result comes after later rows.
        self._run.define_metric("*", step_metric="step")

    def write(self, rows: list[Row], points: Points) -> None:
        for step, values in points:
            self._run.log(values | {"step": step})

    def show(self, gif: Path, step: int) -> None:
        self._run.log({"policy": self._video(str(gif), format="gif"), "step": step})

    def finish(self, ending: Ending) -> None:
        if ending == "stopped":
            self._run.mark_preempting()
        self._run.summary["ending"] = ending
        self._run.finish(exit_code=int(ending == "failed"))


class MLflow(Sink):
    def __init__(self, folder: RunFolder, settings: Tree, known: Tree) -> None:
        import mlflow
        from mlflow import entities

        # A local store may be named from the working folder, which a resume need not share.
        if (store := _local_store(mlflow.get_tracking_uri())) is not None:
            earlier = _local_store(known.get("store", ""))
            store = earlier if earlier and Path(earlier.partition(":")[2]).exists() else store
            known["store"] = store
            mlflow.set_tracking_uri(store)
        self._client, self._metric = mlflow.MlflowClient(), entities.Metric
        self._names: dict[str, str] = known.setdefault("names", {})
        if known.get("id"):
            self._client.update_run(known["id"], "RUNNING")
        else:
            experiment = mlflow.set_experiment(os.environ.get("MLFLOW_EXPERIMENT_NAME", "rlrun"))
            name = run_name(folder.location)
            known["id"] = self._client.create_run(
                experiment.experiment_id, run_name=name
            ).info.run_id
            # Parameters cannot change, so these are the first launch's. The artifact is the latest.
            names: dict[str, str] = {}
            pairs = ((_name(k, names), str(v)[:500]) for k, v in flatten(settings).items())
            self._client.log_batch(known["id"], params=[entities.Param(*pair) for pair in pairs])
        self._id = known["id"]
        self._client.log_dict(self._id, settings, "config.yaml")

    def write(self, rows: list[Row], points: Points) -> None:
        now = int(1000 * time.time())
        metrics = [
            self._metric(_name(key, self._names), value, now, step)
            for step, values in points
            for key, value in values.items()
        ]
        self._client.log_batch(self._id, metrics)

    def show(self, gif: Path, step: int) -> None:
        self._client.log_artifact(self._id, str(gif), "gifs")

    def finish(self, ending: Ending) -> None:
        self._client.set_terminated(self._id, "KILLED" if ending == "stopped" else ending.upper())


SINKS: dict[str, Any] = {"csv": Csv, "wandb": WeightsAndBiases, "mlflow": MLflow}


def run_name(folder: Path) -> str:
    """Name a run by its folder, and by those above it if it belongs to a sweep or a study."""
    for home in folder.parents[:3]:
        if any((home / name).is_file() for name in ("multirun.yaml", "study.json")):
            return str(folder.relative_to(home.parent))
    is_numbered = re.fullmatch(r"(seed[=_-]?)?\d+", folder.name)
    return f"{folder.parent.name}/{folder.name}" if is_numbered else folder.name


def _local_store(uri: str) -> str | None:
    """Return the absolute form of an MLflow URI that names a file or a folder of this machine."""
    if uri.startswith(prefix := "sqlite:///"):
        return prefix + os.path.abspath(uri.removeprefix(prefix))
    return (
        f"file:{os.path.abspath(uri.removeprefix('file:'))}"
        if re.match(r"file:|[^:]+$", uri)
        else None
    )


def _name(key: str, names: dict[str, str]) -> str:
    """Return a name that MLflow accepts, and that no other key in `names` has. Note it there."""
    if key not in names:
        plain = re.sub(r"[^\w./ -]|^[./]|/$|(?<=/)[./]", "_", key)[:240]
        is_taken = plain in names.values()
        names[key] = f"{plain} {zlib.crc32(key.encode()):08x}" if is_taken else plain
    return names[key]
