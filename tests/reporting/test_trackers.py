"""Each on its real client, offline or on a local store."""

import csv
import shutil
from pathlib import Path

import hooks
import pytest
from helpers import metrics, policy_bytes, train, write
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlrun
from rlrun.training.duties import tracking

RUN = {"env": hooks.Levels, "eval__every": 40, "checkpoint__every": 40, "checkpoint__keep": 9}
RUN |= {"gif": {"enabled": True, "every": 0}, "steps": 120, "run_dir": "run"}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    here = Path.cwd()
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(here)}
    variables |= {
        "MLFLOW_TRACKING_URI": f"sqlite:///{here}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def killed_and_extended(tracker, **more):
    run = train(**RUN | more, trackers=[tracker])
    shutil.rmtree("run/checkpoints/120")  # So that steps 80 to 120 are done again.
    return rlrun.resume(run, steps=160)


class Odd(rlrun.Callback):
    def on_episodes(self, run, episodes):
        run.log({"=1+1": -1, 'é, "x"': 2})


def test_csv_has_every_row_once_and_no_formula():
    run = killed_and_extended("csv", callbacks=[Odd])
    with open("run/metrics.csv", encoding="utf-8", newline="") as file:
        rows = [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]
    assert rows == [{k.replace("=1", "'=1"): v for k, v in row.items()} for row in metrics(run)]
    assert not Path("run/tensorboard").exists()


def test_tensorboard_gets_the_config_and_the_gifs():
    killed_and_extended("tensorboard")
    events = EventAccumulator("run/tensorboard").Reload()
    assert [each.step for each in events.Scalars("eval/return")] == [40, 80, 120, 160]
    assert (
        events.Images("policy")[-1].encoded_image_string
        == Path("run/gifs/Levels_160.gif").read_bytes()
    )
    assert b"steps: 160" in events.Tensors("config")[-1].tensor_proto.string_val[0]


def test_mlflow_keeps_one_run():
    from mlflow import MlflowClient

    killed_and_extended("mlflow", callbacks=[Odd])
    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("rlrun").experiment_id])
    history = client.get_metric_history(run.info.run_id, "eval/return")
    assert sorted((each.step, each.value) for each in history) == [
        (n, 7) for n in (40, 80, 120, 160)
    ]
    assert (run.info.status, run.data.params["algo.name"]) == ("FINISHED", "sac")
    assert run.data.metrics["episode/length"] == 7 and run.data.metrics["_1_1"] == -1
    assert len(client.list_artifacts(run.info.run_id, "gifs")) == 2


def test_weights_and_biases_keeps_one_run():
    killed_and_extended("wandb")
    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert len(files) == 2 and len({file.name for file in files}) == 1
    first, second = (file.read_bytes() for file in files)
    assert b"batch_size" in first and b"eval/return" in second
    assert len(list(Path("run/wandb").glob("offline-run-*/files/media/videos/*.gif"))) == 2


@pytest.mark.parametrize("tracker", ["tensorboard", "csv", "mlflow"])
def test_one_that_fails_is_named_and_changes_nothing(tracker, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://")
    write("run/tensorboard", "in the way")
    Path("run/metrics.csv").mkdir()
    run = train(trackers=[tracker], run_dir="run")
    assert capsys.readouterr().out.count(f"The tracker {tracker} failed") == 1
    assert policy_bytes(run) == policy_bytes(train(trackers=[], runtime="inline"))


def test_one_that_stalls_is_left_behind(monkeypatch, capsys):
    import socket

    monkeypatch.setattr(tracking, "SECONDS_TO_FINISH", 1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{mute.getsockname()[1]}")
        assert train(trackers=["mlflow"]).steps == 160
    assert "The tracker mlflow is behind" in capsys.readouterr().out


def test_a_finished_run_can_be_given_to_a_tracker_afterwards():
    run = rlrun.resume(train(runtime="inline"), trackers=["csv"])
    written = (file := run.path / "metrics.csv").stat().st_mtime_ns
    assert len(file.read_text().splitlines()) == 1 + len(metrics(run))
    rlrun.resume(run)
    assert file.stat().st_mtime_ns == written
