"""Each on its real client, offline or on a local store."""

import csv
import shutil
from pathlib import Path
from unittest import mock

import hooks
import pytest
from helpers import metrics, policy_bytes, train, write
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlrun
from rlrun.backends.descendants import kill_trees
from rlrun.reporting.sinks import run_name
from rlrun.run.observers import tracking
from rlrun.workers.tracker import Tracker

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
    monkeypatch.setattr(tracking, "SECONDS_TO_FINISH", 200)  # Whatever the machine's speed.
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


class Profits(rlrun.Callback):
    def on_episodes(self, run, episodes):
        run.log({"profit (%)": 1, "profit ($)": 2})


def test_mlflow_finds_its_run_from_another_folder_and_keeps_like_names_apart(monkeypatch):
    from mlflow import MlflowClient

    client, home = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db"), Path.cwd()
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    run = train(trackers=["mlflow"], callbacks=[Profits], steps=20, run_dir="mine/seed=0")
    (home / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    rlrun.resume(run, steps=40)
    (found,) = client.search_runs([client.get_experiment_by_name("rlrun").experiment_id])
    profits = [name for name in found.data.metrics if name.startswith("profit")]
    curves = [client.get_metric_history(found.info.run_id, name) for name in profits]
    assert sorted([each.value for each in curve] for curve in curves) == [[1, 1], [2, 2]]
    assert found.info.run_name == "mine/seed=0" and not list(Path().iterdir())


def test_the_runs_of_a_study_have_names_that_tell_them_apart():
    write("tuned/study.json", "{}")
    assert run_name(Path("tuned/trials/trial-3/seed=0").absolute()) == "tuned/trials/trial-3/seed=0"
    assert run_name(Path("outputs/mine").absolute()) == "mine"


def logged_to_wandb(run):
    """The steps of the evaluations in its offline files, and the kinds of all their records."""
    from wandb.proto.wandb_internal_pb2 import Record

    steps, records = set(), []
    for file in Path(run).glob("wandb/offline-run-*/*.wandb"):
        content, place = file.read_bytes(), 7  # Each record follows a header of seven bytes.
        while length := int.from_bytes(content[place + 4 : place + 6], "little"):
            if content[place + 6] == 1:  # It is whole.
                records.append(Record.FromString(content[place + 7 : place + 7 + length]))
            place += 7 + length
    for record in records:
        row = {"".join([x.key, *x.nested_key]): x.value_json for x in record.history.item}
        steps |= {int(row["step"])} if "eval/return" in row else set()
    return steps, records


def test_rows_that_a_killed_tracker_had_queued_are_sent_again(capsys):
    class Killer(rlrun.Callback):
        def on_episodes(self, run, episodes):
            if run.step == 100:
                (each,) = (x for x in run._log._observers if isinstance(x, tracking.Tracking))
                run._log.sync()
                each._workers.result(each._call or each._worker.submit(Tracker.catch_up))
                each._call = each._worker.submit(Tracker.catch_up)
                each._workers.result(each._call)
                kill_trees([each._worker._system])

    run = train(trackers=["wandb"], callbacks=[Killer], eval__every=20, runtime="inline")
    assert "Restarting it" in capsys.readouterr().out
    assert logged_to_wandb(run)[0] == set(range(20, 161, 20))


def test_a_run_that_is_stopped_does_not_show_as_failed():
    class Interrupt(rlrun.Callback):
        def on_episodes(self, run, episodes):
            raise KeyboardInterrupt

    with pytest.raises(rlrun.Stopped), mock.patch.object(tracking, "SECONDS_TO_STOP", 120):
        train(trackers=["wandb"], callbacks=[Interrupt], runtime="inline", run_dir="run")
    records = logged_to_wandb("run")[1]
    assert any(record.HasField("preempting") for record in records)
    assert [record.exit.exit_code for record in records if record.HasField("exit")] == [0]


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
