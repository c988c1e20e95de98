"""Programs written against a release keep working, and what it stored opens whole.

tests/released/ and tests/stored/ were written by those releases, and are never rewritten.
"""

import dataclasses
import inspect
import json
import pkgutil
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, config_of, train, weights, write

import rlrun
from rlrun import algos
from rlrun.config.command_line import CommandLine
from rlrun.formats.migrations import FORMAT_VERSION
from rlrun.run.setup.plan import ALGORITHMS, compose_run
from rlrun.store.folder import RunFolder
from rlrun.trees import flatten, to_tree
from rlrun.tuning.study import Study, Trial

RELEASES = sorted(ROOT.glob("tests/released/*"))
STORED = sorted(path for path in ROOT.glob("tests/stored/v*") if path.name != "v1")
RUNS = [config.parent for folder in STORED for config in sorted(folder.glob("*/config.yaml"))]


def named(path):
    return str(path.relative_to(ROOT / "tests"))


def read_json(path):
    return json.loads(path.read_text())


def upgraded(path):
    """The text of a released program, after the steps in CHANGELOG.md."""
    text = re.sub(r"(parts[.:])track\b", r"\1polyak_update", path.read_text())
    text = text.replace('"anneal_lr": true', '"lr_schedule": "linear"')
    return text.replace('"anneal_lr": false', '"lr_schedule": "constant"')


@pytest.fixture(autouse=True)
def data_sets_beside_the_run(request, monkeypatch):
    if "folder" in request.fixturenames:
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(request.getfixturevalue("folder").parent))


def copy(folder):
    return shutil.copytree(folder, Path("stored"))


def assert_nearly_the_same(found, expected):
    """Another processor rounds otherwise, which Adam magnifies where a gradient is nearly zero."""
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert np.isclose(found[name], values, rtol=1e-3, atol=1e-4).mean() > 0.9, name


@pytest.mark.parametrize("release", RELEASES, ids=named)
def test_every_public_name_takes_its_parameters_in_their_order(release):
    for name, parameters in json.loads(upgraded(release / "parameters.json")).items():
        found = pkgutil.resolve_name(name)
        if parameters:
            today = inspect.signature(found).parameters
            assert [each for each in today if each in parameters] == parameters, name
            added = [today[each] for each in today.keys() - set(parameters)]
            assert all(each.default is not each.empty for each in added), name


@pytest.mark.parametrize("release", RELEASES, ids=named)
def test_every_key_takes_its_value(release):
    for settings in json.loads(upgraded(release / "settings.json")).values():
        settings |= {"steps": 1, "compile": False, "threads": 1, "device": "cpu"}
        settings["gif"]["enabled"], settings["obs"]["frame_stack"] = False, 1
        run = rlrun.train(**settings | {"runtime": "inline"})
        stored = yaml.safe_load((run.path / "config.yaml").read_text())
        for key in settings.keys() - {"run_dir", "runtime"}:
            value = settings[key]
            assert stored[key] == (stored[key] | value if isinstance(value, dict) else value), key


@pytest.mark.parametrize("release", RELEASES, ids=named)
def test_an_algorithm_written_for_it_trains_and_loads(release):
    write("tqc.py", upgraded(release / "tqc.py"))
    assert rlrun.load_policy(train("tqc.py:TQC")).step == 160


@pytest.mark.parametrize(
    ("run", "anneals", "schedule"),
    [("sac", "true", "linear"), ("sac", "false", "constant"), ("iql", "true", "cosine")],
)
def test_a_stored_config_keeps_the_schedule_that_anneal_lr_gave_it(run, anneals, schedule):
    text = (ROOT / "tests" / "stored" / "v6" / run / "config.yaml").read_text()
    write("best.yaml", re.sub(r"anneal_lr: \w+", f"anneal_lr: {anneals}", text))
    request = CommandLine(["--config-name", "best.yaml", "run_dir=null"], ALGORITHMS).request
    assert compose_run(request).config.algo.lr_schedule == schedule


def test_a_stored_range_or_change_of_anneal_lr_becomes_one_of_lr_schedule():
    folder = RunFolder(copy(ROOT / "tests" / "stored" / "v6" / "sac"))
    folder.write_changes([{"step": 60, "key": "algo.anneal_lr", "was": True, "now": False}])
    change = {"step": 60, "key": "algo.lr_schedule", "was": "linear", "now": "constant"}
    assert folder.read_changes() == [change]
    trial = Trial(0, {"algo.anneal_lr": "false"}, 0)
    Study(folder.read_settings(), {}, ["algo.anneal_lr=true,false"], [trial]).save(Path())
    study = Study.load(Path())
    assert study.ranges == ["algo.lr_schedule=linear,constant"]
    assert study.trials[0].values == {"algo.lr_schedule": "constant"}


def test_a_subclass_that_still_declares_anneal_lr_is_refused():
    class Old(algos.SAC):
        @dataclasses.dataclass(frozen=True)
        class Config(algos.SACConfig):
            anneal_lr: bool = True

    with pytest.raises(rlrun.InputError, match="Declare lr_schedule instead"):
        train(algo__name=Old)


def test_the_first_stored_files_open():
    stored = copy(ROOT / "tests" / "stored" / "v1")
    expected = read_json(stored / "expected.json")
    for name in ("sac", "td3", "dqn", "ppo"):
        action = rlrun.load_policy(stored / name).act(expected[name]["observation"])
        assert action == pytest.approx(expected[name]["action"], abs=1e-5)
        assert rlrun.resume(stored / name, steps=120).steps == 120
    rewards = rlrun.Replay.load(stored / "replay.safetensors").all()["reward"]
    assert rewards.tolist() == expected["rewards"]
    assert rlrun.Normalizer.load(stored / "normalizer.safetensors").mean.tolist() == [2]


@pytest.mark.parametrize("folder", RUNS, ids=named)
def test_a_stored_run_carries_on_to_the_policy_that_its_release_reached(folder):
    run = copy(folder)
    agent = {"agent": "listener_0"} if folder.name == "ppo-team" else {}
    assert [rlrun.load_policy(run, each, **agent).step for each in ("latest", 60)] == [120, 60]
    assert rlrun.resume(run).steps == 120
    assert_nearly_the_same(weights(run), weights(folder))


@pytest.mark.parametrize("folder", RUNS, ids=named)
def test_the_command_that_began_a_stored_run_carries_it_on_with_its_own_settings(folder):
    run, settings = copy(folder), read_json(folder.parent / "expected.json")["runs"][folder.name]
    for _ in range(2):  # The first time brings config.yaml up to date.
        assert rlrun.train(**settings, run_dir=run).steps == 120
    assert_nearly_the_same(weights(run), weights(folder))
    with pytest.raises(rlrun.InputError, match=r"eval\.every=\d+ there, 7 here"):
        rlrun.train(**settings | {"eval.every": 7}, run_dir=run)


@pytest.mark.parametrize("folder", RUNS, ids=named)
def test_no_setting_of_a_stored_run_falls_to_todays_default(folder):
    """If this fails, a new key needs a migration."""
    settings = RunFolder(folder).read_settings()
    today = to_tree(algos.to_config(settings))
    assert settings.keys() == today.keys() and flatten(settings) == flatten(today)


def test_a_stored_run_of_a_subclass_lacks_the_keys_that_its_base_has_gained():
    """Written in format 4, with `algo=rlrun.algos:SAC`, which is treated as a user's class."""
    folder = ROOT / "tests" / "stored" / "subclass-v4"
    assert_nearly_the_same(weights(rlrun.resume(copy(folder))), weights(folder))
    assert not config_of("--config-name", str(folder / "config.yaml")).algo.scale_rewards


def test_a_stored_run_of_a_users_code_carries_on_with_its_python_state(monkeypatch):
    monkeypatch.syspath_prepend(folder := ROOT / "tests" / "stored" / "users-v7")
    assert rlrun.load_policy(folder).network.actor.encoder.custom.shift > 0
    found, expected = weights(rlrun.resume(copy(folder))), weights(folder)
    assert found.pop("(python)").tobytes() == expected.pop("(python)").tobytes()
    assert_nearly_the_same(found, expected)


def test_todays_format_has_its_fixtures():
    assert ROOT / "tests" / "stored" / f"v{FORMAT_VERSION}" in STORED


@pytest.mark.parametrize("folder", STORED, ids=named)
def test_a_stored_replay_samples_as_it_did(folder):
    batch = rlrun.Replay.load(folder / "replay.safetensors").sample(6, seed=0)
    expected = read_json(folder / "expected.json")["replay"]
    assert batch["observation"]["picture"].tolist() == expected["picture"]
    assert batch["reward"].tolist() == expected["reward"]
    assert batch["weight"].tolist() == pytest.approx(expected["weight"])
