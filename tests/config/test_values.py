"""What was accepted is used, and reads back unchanged."""

import importlib
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from helpers import (
    ENVS,
    ROOT,
    cli,
    config_of,
    last_checkpoint,
    overrides,
    tiny,
    train,
    weights,
    write,
)
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rlrun
from rlrun.algos import SAC, TD3
from rlrun.config import yaml_files
from rlrun.config.request import Request
from rlrun.formats.migrations import FORMAT_VERSION
from rlrun.run.setup.plan import compose_run

ODD = ["a:\xa0b", "\xa0a", "${goal}", "\\${goal}\\", "???", "1e5", "010", "1:30", "nan", "a\tb \n"]
TEXT = st.text() | st.text("${}\\?:#-'\" \t\n\xa0\x85a1.e")
VALUES = st.recursive(
    TEXT | st.floats() | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=5,
)


@settings(max_examples=40)
@given(VALUES)
@example(ODD)
def test_any_value_survives_python_the_run_folder_and_reuse(value):
    settings = {"algo": "sac", "env_args": {"value": value}}
    assert repr(compose_run(Request.from_python(settings)).config.env_args["value"]) == repr(value)
    stored = {"format_version": FORMAT_VERSION, "algo": {"name": "sac"}, "vars": {"value": value}}
    write("conf/config.yaml", yaml_files.dump(stored))
    assert repr(yaml_files.read(Path("conf/config.yaml")).settings) == repr(stored)
    reused = compose_run(Request(folder=Path("conf").resolve())).config
    assert repr(reused.vars["value"]) == repr(value)


def test_a_run_with_odd_arguments_is_carried_on_resumed_and_reused():
    write("open.py", "import gymnasium\ndef make(**_): return gymnasium.make('Pendulum-v1')")
    settings = tiny(env="open.py:make", run_dir="run", runtime="inline")
    odd = ["+env_args.fill=nan", "env_args.note='a:\xa0b'", r"env_args.text='\${goal}'"]
    for _ in range(2):
        output = cli("train", *overrides(settings), *odd).stdout
    assert "already finished" in output
    run, expected = rlrun.resume("run", steps=200), repr({"fill": float("nan")})[:-1]
    expected += r", 'note': 'a:\xa0b', 'text': '${goal}'}"
    assert repr(rlrun.load_policy(run).config.env_args) == expected
    assert repr(config_of("--config-name", "run/config.yaml").env_args) == expected


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("a:\xa0b", "a:\xa0b"),
        ("'a:\xa0b\t'", "a:\xa0b\t"),
        ('"a:\tb"', "a:\tb"),
        ("a\tb\t", "a\tb"),
        ("[x, a:\xa0b]", ["x", "a:\xa0b"]),
        ("\n  - a:\xa0b", ["a:\xa0b"]),
        ("|\n    \xa0a:\xa0b \n    \tc\n", "\xa0a:\xa0b \n\tc\n"),
    ],
)
def test_reading_blanks_leniently_alters_no_value(written, value):
    write("pasted.yaml", f"seed:\xa03\nvars:\n  note:\xa0{written}\n")
    assert yaml_files.read(Path("pasted.yaml")).settings == {"seed": 3, "vars": {"note": value}}


def test_an_algorithm_and_an_encoder_given_as_classes_are_the_ones_that_train():
    class Stubborn(SAC):
        def update(self, batch, noise, progress):
            self.actor.encoder.custom.bias.data += 1
            return {}

    class Wide(torch.nn.Linear):
        def __init__(self, spec):
            super().__init__(spec.vector_size, 9)
            torch.nn.init.zeros_(self.bias)

        def forward(self, observation):
            return super().forward(observation["vector"])

    settings = tiny(algo__name=Stubborn, algo__encoder=Wide, run_dir="run")
    run = rlrun.resume(rlrun.train(**settings), steps=200)
    assert weights(run)["actor.encoder.custom.bias"].tolist() == [(200 - 40) / 4] * 9
    assert rlrun.load_policy(run).step == 200
    with pytest.raises(rlrun.InputError, match="Stubborn was a Python object"):
        rlrun.load_policy("run")


def test_a_script_loads_the_policy_of_its_own_class_and_a_modules_class_loads_anywhere():
    write("agents.py", (ROOT / "examples" / "tqc.py").read_text())
    write(
        "script.py",
        f"""
import rlrun
from agents import TQC
class Mine(TQC): pass
for algo in (Mine, TQC):
    rlrun.train(**{tiny(runtime="inline")}, **{{"algo.name": algo}}, run_dir=algo.__name__)
    print("loaded", rlrun.load_policy(algo.__name__).step)
""",
    )
    output = subprocess.check_output([sys.executable, "script.py"], text=True)
    assert output.count("loaded 160") == 2 and output.count("No file supplies") == 1
    assert "mean_return" in cli("eval", Path("TQC").resolve(), "episodes=1", cwd="/").stdout


@pytest.mark.parametrize("key", ["algo", "algo.name", "algo.encoder", "env"])
@pytest.mark.parametrize("value", [42, ["sac"], torch.nn.Identity(), int])
def test_anything_else_is_refused(key, value):
    with pytest.raises(rlrun.InputError):
        rlrun.train(**{"env": f"{ENVS}:Counting", "steps": 1} | {key: value})


def test_a_class_from_a_local_package_is_found_again_and_counts_as_one_algorithm(monkeypatch):
    write("code/studies/__init__.py", "")
    write("code/studies/agents.py", (ROOT / "examples" / "tqc.py").read_text())
    monkeypatch.syspath_prepend("code")
    monkeypatch.setenv("HOME", str(Path("code").resolve()))
    run = train(algo__name=importlib.import_module("studies.agents").TQC, runtime="inline")
    assert "mean_return" in cli("eval", run.path, "episodes=1", cwd="/").stdout
    tuned = train("~/studies/agents.py:TQC", init_from=run, runtime="inline", steps=20)
    key = "algorithm/critics.0.0.weight"
    assert (last_checkpoint(tuned).learner[key] == last_checkpoint(run).learner[key]).all()


def test_a_factory_that_cannot_reach_the_workers_is_refused():
    lock = threading.Lock()
    with pytest.raises(rlrun.InputError, match="cannot be sent"):
        train(env=lambda: lock and gym.make("Pendulum-v1"))


def test_a_built_in_class_is_its_name():
    assert rlrun.load_policy(train(algo__name=TD3, runtime="inline")).config.algo.name == "td3"
