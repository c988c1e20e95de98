"""The trackers, each on its own client. Their usual environment variables say where they write."""

import csv
import itertools
import os
import re
import time
from pathlib import Path
from typing import Any

from rlrun.core.storage import replacing
from rlrun.core.trees import Tree, flatten
from rlrun.store.folder import RunFolder
from rlrun.store.metrics import Row, read_metrics

Points = list[tuple[int, Row]]  # A step, and values.


class Sink:
    """Built as `Class(folder, settings, id)`. It carries on the run with that id, if given one."""

    id: str | None = None

    def write(self, rows: list[Row], points: Points) -> None:
        """This launch's next rows, from the first of the run on, and the points that it lacks."""

    def show(self, gif: Path, step: int) -> None:
        pass

    def finish(self, is_whole: bool) -> None:
        pass


class Csv(Sink):
    """metrics.jsonl with a column for each key. A new key has the file written anew."""

    def __init__(self, folder: RunFolder, settings: Tree, id_: str | None) -> None:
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
    def __init__(self, folder: RunFolder, settings: Tree, id_: str | None) -> None:
        import wandb

        self._video = wandb.Video
        self._run = wandb.init(
            id=id_,
            resume="allow",
            project=os.environ.get("WANDB_PROJECT", "rlrun"),
            name=os.environ.get("WANDB_NAME", folder.location.name),
            dir=os.environ.get("WANDB_DIR", folder.location),
            settings=wandb.Settings(console="off", silent=True),
        )
        self.id = self._run.id
        self._run.config.update(settings, allow_val_change=True)
        # Its own step may only rise, and an evaluation's result comes after later rows.
        self._run.define_metric("*", step_metric="step")

    def write(self, rows: list[Row], points: Points) -> None:
        for step, values in points:
            self._run.log(values | {"step": step})

    def show(self, gif: Path, step: int) -> None:
        self._run.log({"policy": self._video(str(gif), format="gif"), "step": step})

    def finish(self, is_whole: bool) -> None:
        self._run.finish(exit_code=int(not is_whole))


class MLflow(Sink):
    id: str

    def __init__(self, folder: RunFolder, settings: Tree, id_: str | None) -> None:
        from mlflow import MlflowClient, entities, set_experiment

        self._client, self._metric = MlflowClient(), entities.Metric
        if id_:
            self.id = id_
            self._client.update_run(id_, "RUNNING")
        else:
            experiment = set_experiment(os.environ.get("MLFLOW_EXPERIMENT_NAME", "rlrun"))
            run = self._client.create_run(experiment.experiment_id, run_name=folder.location.name)
            self.id = run.info.run_id
            # Parameters cannot change, so these are the first launch's. The artifact is the latest.
            given = [entities.Param(_plain(k), str(v)[:500]) for k, v in flatten(settings).items()]
            self._client.log_batch(self.id, params=given)
        self._client.log_dict(self.id, settings, "config.yaml")

    def write(self, rows: list[Row], points: Points) -> None:
        now = int(1000 * time.time())
        metrics = [
            self._metric(_plain(key), value, now, step)
            for step, values in points
            for key, value in values.items()
        ]
        self._client.log_batch(self.id, metrics)

    def show(self, gif: Path, step: int) -> None:
        self._client.log_artifact(self.id, str(gif), "gifs")

    def finish(self, is_whole: bool) -> None:
        self._client.set_terminated(self.id, "FINISHED" if is_whole else "KILLED")


SINKS: dict[str, Any] = {"csv": Csv, "wandb": WeightsAndBiases, "mlflow": MLflow}


def as_text(cell: str) -> str:
    """So that no spreadsheet takes it for a formula."""
    return f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) else cell


def _plain(key: str) -> str:
    """MLflow refuses other characters, and names that are odd as paths."""
    return re.sub(r"[^\w./ -]|^[./]|/$|(?<=/)[./]", "_", key)[:250]
