import numpy as np
import pytest
import torch
from helpers import ROOT, TASKS, plan_for, policy_bytes, tiny, train
from torch import nn

import rlrun
from rlrun.compile.updater import Updater
from rlrun.config.schedule import Schedule
from rlrun.core.heartbeat import Heartbeat
from rlrun.replay.rings import Window
from rlrun.training.start import start_fresh
from rlrun.workers.actor import Actor
from rlrun.workers.learner import Learner

CASES = {
    # Large enough for its products to go through oneDNN.
    "sac": tiny("sac", algo__hidden=[256, 256], algo__batch_size=128),
    "td3": tiny("td3", algo__residual=True, algo__weight_decay=0.1, replay__prioritized=True),
    "ddpg": tiny("ddpg"),
    "drq": tiny("drq", env=f"{TASKS}:Spot", env_args={"discrete": False}),
    "dqn": tiny("dqn", env="Taxi-v4", algo__target_every=2, replay__n_step=3),
    "ppo": tiny("ppo"),
    "own": tiny(f"{ROOT}/examples/tqc.py:TQC"),
}


@pytest.mark.parametrize("name", CASES)
def test_compiled_and_uncompiled_updates_agree(name):
    plan = plan_for(CASES[name])
    (state, exchange), schedule = start_fresh(plan), Schedule.of(plan.config)
    plain, compiled = (
        Learner(Heartbeat(), exchange, plan.task, schedule, state.learner) for _ in range(2)
    )
    assert compiled.compile() is None
    before = {key: values.copy() for key, values in state.learner.items()}
    actor, heads = (
        Actor(Heartbeat(), exchange, plan.task, schedule, 0, state.actors[0]),
        state.heads,
    )
    for round_ in range(3):
        collected = actor.step(round_).state
        new = Window(heads, heads := np.array(collected.heads))
        version, turns = schedule.version(round_), []
        behaviour = {name: values.copy() for name, values in exchange.weights(version).items()}
        for learner in (plain, compiled):
            exchange.publish(version, behaviour)  # A turn's new weights take their place.
            turns.append(learner.step(round_, new, collected.carry))
        assert turns[1].totals == pytest.approx(turns[0].totals, rel=1e-3, abs=1e-4)
    assert turns[0].updates >= 4
    after = plain.state(3)
    for key, _ in plan.algorithm.named_parameters():  # Targets too, and no Adam's buffer.
        assert (after[f"algorithm/{key}"] != before[f"algorithm/{key}"]).any(), key
    for key, values in compiled.state(3).items():
        # Adam magnifies rounding in the few gradients that are nearly zero.
        assert np.isclose(values, after[key], rtol=1e-3, atol=2e-5).mean() > 0.99, key


def test_compiled_runs_repeat_across_runtimes():
    runs = [train("ppo", compile=True, runtime=runtime) for runtime in ("processes", "inline")]
    assert "compile: true" in (runs[0].path / "config.yaml").read_text()
    assert policy_bytes(runs[0]) == policy_bytes(runs[1])


def test_without_a_compiler_it_runs_uncompiled_and_says_so(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    run = train(compile=True)
    assert capsys.readouterr().out.count("uncompiled") == 1
    assert "compile: false" in (run.path / "config.yaml").read_text()


def test_an_update_that_cannot_be_traced_runs_uncompiled(tmp_path, capsys):
    source = (ROOT / "examples" / "tqc.py").read_text()
    branching = "if critic_loss.item() > 0:\n            self.critic_optimizer.step"
    (tmp_path / "mine.py").write_text(source.replace("self.critic_optimizer.step", branching))
    run = train("mine.py:TQC", compile=True)
    assert "runs uncompiled" in capsys.readouterr().out
    assert rlrun.load_policy(run).step == 160


@pytest.mark.parametrize("runtime", ["inline", "processes"])
def test_a_class_that_lives_in_memory_never_gets_a_cached_library(runtime, monkeypatch):
    class Mine(rlrun.algos.SAC):
        pass

    identities = []
    monkeypatch.setattr(Updater, "compile", lambda _, identity, build: identities.append(identity))
    for algo in ("sac", "sac", Mine, Mine):
        plan = plan_for(tiny(algo__name=algo, runtime=runtime))
        state, exchange = start_fresh(plan)
        Learner(Heartbeat(), exchange, plan.task, Schedule.of(plan.config), state.learner).compile()
    assert identities[0] == identities[1] and len(set(identities)) == 3


def test_an_update_that_counts_in_python_is_not_compiled():
    class Counts(nn.Module):
        calls = 0

        def forward(self, batch, noise, progress):
            self.calls += 1
            return {"calls": batch * self.calls}

    with pytest.raises(ValueError, match="Python attributes"):
        Updater(Counts(), torch.ones(())).compile("counts")
