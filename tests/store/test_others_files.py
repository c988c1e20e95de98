"""A file from someone else runs no code unannounced."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT, cli, train, write
from recordings import collect, loaded_rows

import rlrun
from rlrun.data.spec import PYTHON_STATE
from rlrun.formats import storage

MARKER = "import pathlib, sys\npathlib.Path('ran').touch()\nprint('it ran', file=sys.stderr)\n"


def policy_with(modules, **settings):
    """A policy whose settings name a folder of modules, each of which leaves a mark."""
    file = train(steps=20, runtime="inline").path / "policy.safetensors"
    weights, header = storage.read(file, "policy")
    header["config"] |= {"env_folder": str(Path("theirs").absolute())} | settings
    storage.write(file, "policy", weights, header)
    for module in modules:
        write(f"theirs/{module}.py", MARKER)
    return file


def test_its_folder_supplies_nothing_to_load_policy_or_export():
    # The last two are not installed, but libraries try them.
    file = policy_with(["pydantic", "onnx", "onnxruntime", "transformers", "triton"])
    code = (
        f"import rlrun, sys; rlrun.load_policy({str(file)!r}); assert 'theirs' not in str(sys.path)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    cli("export", file)
    assert not Path("ran").exists()


def test_a_package_that_it_names_is_announced_before_it_is_imported():
    said = cli("eval", policy_with(["their_envs"], env_package="their_envs"), "episodes=1").stderr
    assert said.index("Importing their_envs, which the run names.") < said.index("it ran")


def test_a_runs_config_announces_its_code_to_train_too():
    write("their_wrapper.py", MARKER + "def wrap(env): return env")
    write("theirs.yaml", "wrappers: [their_wrapper.wrap]")
    said = cli("train", "--config-name", "theirs.yaml", "--cfg", "job").stderr
    assert said.index("Importing their_wrapper,") < said.index("it ran")


def test_a_data_set_without_its_spaces_is_refused_before_minari_builds_its_environment(monkeypatch):
    file = collect(gym.make("CartPole-v1"), episodes=1) / "data" / "metadata.json"
    about = json.loads(file.read_text())
    del about["action_space"]
    write(file, json.dumps(about).replace("gymnasium.envs.classic_control.cartpole", "their_env"))
    write("their_env.py", MARKER)
    monkeypatch.syspath_prepend(".")
    with pytest.raises(rlrun.InputError, match="does not state its action_space"):
        loaded_rows(file.parents[1])
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["os:system", "subprocess:Popen", "collections:_sys.exit"])
def test_saved_state_can_name_no_function_or_class_of_a_library(name):
    encoder = f"{ROOT}/tests/stateful_code.py:Gained"
    file = train(algo__encoder=encoder, steps=20, runtime="inline").path / "policy.safetensors"
    weights, header = storage.read(file, "policy")
    state = json.dumps([["self.actor", "forward", ["named", name]]]).encode()
    storage.write(file, "policy", weights | {PYTHON_STATE: np.frombuffer(state, "uint8")}, header)
    with pytest.raises(rlrun.InputError, match=f"has no {name}"):
        rlrun.load_policy(file)
