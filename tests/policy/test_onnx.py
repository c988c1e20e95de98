"""Exported policies."""

import numpy as np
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


def test_a_policy_with_memory_is_not_exported():
    with pytest.raises(rlrun.InputError, match="feed-forward"):
        export.run([str(train("ppo", algo__recurrent=True).path)])


def test_a_users_actor_that_remembers_is_not_exported_without_its_memory():
    source = (
        (ROOT / "examples" / "tqc.py").read_text().replace(".tanh(), carry", ".tanh(), carry + 1")
    )
    write(
        "mine.py",
        source.replace("class Actor(nn.Module):", "class Actor(nn.Module):\n    carry_size = 1"),
    )
    with pytest.raises(rlrun.InputError, match="has memory"):
        export.run([str(train("mine.py:TQC", runtime="inline").path)])
