"""A network that an update rebuilds reaches the policy, and resumes to the same bits."""

import shutil
import sys

import changing_networks
import numpy as np
import pytest
import torch
from helpers import policy_bytes, train, write

import rlrun
from rlrun.cli import export

KINDS = [kind for kind in changing_networks.Base.__subclasses__() if kind.__name__ != "Lazy"]
PLAIN = {"runtime": "inline", "obs__normalize": False}


@pytest.mark.parametrize("kind", KINDS)
def test_the_policy_acts_as_the_learner_did_and_a_resume_repeats_it(kind, monkeypatch):
    monkeypatch.setattr(changing_networks.ARGS, "scale", 1.0)
    run = train(algo__name=kind, checkpoint__every=80, checkpoint__keep=9, **PLAIN)
    changing_networks.ARGS.scale = 1.0  # As a new process would find it.
    action = rlrun.load_policy(run).act(np.ones(3, "float32"))
    assert action[0] == pytest.approx(2 * rlrun.load_agent(run).last, abs=1e-6)
    changing_networks.ARGS.scale = 1.0
    copy = shutil.copytree(run.path, "resumed")
    assert policy_bytes(rlrun.resume(f"{copy}/checkpoints/80")) == policy_bytes(run)


def test_a_lazy_layer_is_refused_by_its_name():
    with pytest.raises(rlrun.InputError, match=r"self\.head\.weight is lazy"):
        train(algo__name=changing_networks.Lazy)


REACHING = """
{at_top}
from rlrun import algos

class Mine(algos.SAC):
    def temperature_loss(self, entropy):
        {inside}
        return super().temperature_loss(entropy) * ({call} % 20 > 0)
"""


@pytest.mark.parametrize(
    ("file", "at_top", "inside", "call"),
    [
        ("bare/count.py", "import bare.count", "", "bare.count.tick()"),
        ("late_count.py", "", "from late_count import tick", "tick()"),
        ("some_count.py", "import some_count", "", "getattr(some_count, 'ti' + 'ck'.lower())()"),
    ],
)
def test_a_counter_in_another_file_is_found_however_it_is_reached(
    file, at_top, inside, call, capsys, monkeypatch
):
    monkeypatch.setattr(sys, "path", [*sys.path])
    write(file, "calls = 0\ndef tick():\n    global calls\n    calls += 1\n    return calls")
    write("mine.py", REACHING.format(at_top=at_top, inside=inside, call=call))
    train(algo__name="mine.py:Mine", compile=True, steps=60, **PLAIN)
    assert "count:calls, which a trace would freeze" in capsys.readouterr().out


class WithDistribution(changing_networks.Base):
    class Sampling(changing_networks.Actor):
        def forward(self, observation, noise, carry):
            normal = torch.distributions.Normal(self.net(observation["vector"]), 0.1)
            return (normal.rsample() if noise else normal.mean).tanh(), carry

    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.actor = self.Sampling(spec)


def test_an_actor_that_builds_a_distribution_is_exported():
    run = train(algo__name=WithDistribution, steps=60, **PLAIN)
    export.run([str(run.path)])
    assert (run.path / "policy.onnx").exists()
