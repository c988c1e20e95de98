"""Exported policies."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import (
    ROOT,
    TASKS,
    stored_rows,
    tiny,
    train,
    write,
)

import rlrun
from rlrun.cli import export


@pytest.mark.parametrize(
    "settings",
    [
        tiny("sac", env=f"{TASKS}:Reach", env_args={"scale": 3.0, "offset": 1e6}),
        tiny("dqn", env="Taxi-v4"),
        tiny("ppo", env=f"{TASKS}:Spot"),
        tiny("ppo", env=f"{TASKS}:Spot", obs__normalize_images=True, algo__small_kernels=True),
        tiny("pqn", env="MinAtar/Breakout-v1"),
    ],
)
def test_onnx_takes_raw_batches_and_acts_as_the_policy(settings):
    run = rlrun.train(**settings)
    export.run([str(run.path)])
    session, policy = onnxruntime.InferenceSession(run.path / "policy.onnx"), rlrun.load_policy(run)
    rows = {name: values[-5:] for name, values in stored_rows(run)[0].items()}
    (actions,) = session.run(None, {port.name: rows[port.name] for port in session.get_inputs()})
    masks = rows.get("action_mask", [None] * len(actions))
    np.testing.assert_allclose(
        actions, [*map(policy.act, rows["observation"], masks)], rtol=0, atol=1e-4
    )


def assert_carries_as_the_policy(run, observations):
    export.run([str(run.path)])
    session, policy = onnxruntime.InferenceSession(run.path / "policy.onnx"), rlrun.load_policy(run)
    carry, actions = np.zeros((1, session.get_inputs()[-1].shape[1]), "f"), []
    for seen in observations:
        action, carry = session.run(None, {"observation": seen[None], "carry": carry})
        np.testing.assert_allclose(action[0], policy.act(seen), atol=1e-4)
        actions.append(action[0])
    return np.array(actions), carry


@pytest.mark.parametrize(("env", "size"), [("Pendulum-v1", 3), ("Acrobot-v1", 6)])
def test_a_recurrent_policy_is_exported_with_its_carry(env, size):
    run = train("ppo", env=env, algo__recurrent="lstm", algo__prev_actions=2, algo__lr=0.03)
    actions, carry = assert_carries_as_the_policy(run, np.zeros((6, size), "f"))
    assert carry[0, :-2].any()
    assert carry[0, -2:] == pytest.approx(actions[-2:, 0] / 2 if size == 3 else actions[-2:] + 1)


def test_a_users_actor_that_remembers_is_exported_with_its_memory():
    source = (ROOT / "examples" / "tqc.py").read_text()
    source = source.replace(".tanh(), carry", ".add(carry).tanh(), carry + 0.1")
    declared = "class Actor(nn.Module):\n    carry_size = 1"
    write("mine.py", source.replace("class Actor(nn.Module):", declared))
    run = train("mine.py:TQC", runtime="inline")
    actions, _ = assert_carries_as_the_policy(run, np.zeros((3, 3), "f"))
    assert actions[0] < actions[1] < actions[2]


def test_export_turns_onnxruntimes_telemetry_off_before_it_is_imported():
    watching = (
        "import os, sys\nos.environ.pop('ORT_DISABLE_TELEMETRY')\n"
        "def watch(event, args):\n    if event == 'import' and args[0] == 'onnxruntime':\n"
        "        print('TELEMETRY OFF:', os.environ.get('ORT_DISABLE_TELEMETRY'), flush=True)\n"
        "        os._exit(0)\n"
        "sys.addaudithook(watch)\nfrom rlrun.cli import export\nexport.run(sys.argv[1:])"
    )
    command = [sys.executable, "-c", watching, train(runtime="inline").path]
    assert b"TELEMETRY OFF: 1" in subprocess.run(command, capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        (tiny("sac", env="dmc/cartpole-balance", action_repeat=1), "float"),
        (tiny("ppo", env="Hopper-v5", algo__recurrent="gru", algo__prev_actions=1), "double"),
        (tiny("dqn", env="Taxi-v4"), "int64"),
        (tiny("ppo", env=f"{TASKS}:Spot", obs__normalize_images=True), "uint8"),
    ],
)
def test_precision_float32_leaves_no_float64_and_the_default_keeps_its_inputs(settings, kind):
    run = rlrun.train(**settings, runtime="inline")
    export.run([str(run.path), "out=wide.onnx"])
    export.run([str(run.path), "out=narrow.onnx", "precision=float32"])
    wide, narrow = (onnxruntime.InferenceSession(f"{x}.onnx") for x in ("wide", "narrow"))
    assert wide.get_inputs()[0].type == f"tensor({kind})"
    graph = onnx.shape_inference.infer_shapes(onnx.load("narrow.onnx")).graph
    types = {x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)}
    assert onnx.TensorProto.DOUBLE not in types | {x.data_type for x in graph.initializer}
    rows = {name: values[-2:] for name, values in stored_rows(run)[0].items()}
    rows["carry"] = np.zeros((2, wide.get_inputs()[-1].shape[-1] if kind == "double" else 0), "f")
    given = {port.name: rows[port.name] for port in wide.get_inputs()}
    rounded = {k: x.astype("f") if x.dtype == np.float64 else x for k, x in given.items()}
    np.testing.assert_allclose(narrow.run(None, rounded)[0], wide.run(None, given)[0], atol=1e-4)


def test_an_encoder_that_computes_in_float64_is_refused_that_precision():
    write(
        "mine.py",
        "from torch import nn\nclass Wide(nn.Module):\n"
        "    def __init__(self, spec):\n        super().__init__()\n"
        "    def forward(self, seen):\n        return seen['vector'].double().exp().float()\n",
    )
    run = train(algo__encoder="mine.py:Wide", runtime="inline")
    with pytest.raises(rlrun.RunError, match="actor itself computes in float64"):
        export.run([str(run.path), "precision=float32"])
