"""A user's code trains as it is written, compiled or not, and resumes to the same bits."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import stateful_code
import torch
from helpers import ROOT, last_checkpoint, metrics, policy_bytes, same_arrays, train, weights
from torch import nn

import rlrun
from rlrun import parts
from rlrun.data.spec import PYTHON_STATE

STATEFUL, RESEARCH = ROOT / "tests" / "stateful_code.py", ROOT / "tests" / "research_code.py"
KEEPING = {"checkpoint__every": 80, "checkpoint__keep": 9, "compile": True}


def algorithm(name, base="sac", file=STATEFUL, **more):
    return {"algo": base, "algo__name": f"{file}:{name}", **more}


def encoder(name, base="sac", file=STATEFUL, **more):
    return {"algo": base, "algo__encoder": f"{file}:{name}", **more}


# With what the run should name as its reason to stay uncompiled.
CASES = {
    "Counter": (algorithm("Counter"), "it changes self.calls"),
    "ClassCounter": (algorithm("ClassCounter"), "it changes stateful_code:ClassCounter.calls"),
    "GlobalDelay": (algorithm("GlobalDelay"), "it changes stateful_code:UPDATES"),
    "Closure": (algorithm("Closure"), "it changes self.schedule.level"),
    "Generators": (algorithm("Generators"), "it changes self."),
    "Containers": (algorithm("Containers"), "it changes self."),
    "Resets": (algorithm("Resets"), "takes values out of torch"),
    "SomeNoise": (algorithm("SomeNoise"), "it changes self.drawn"),
    "LooseTensor": (algorithm("LooseTensor"), None),
    "ScaledValues": (algorithm("ScaledValues", "ppo"), None),
    "AnchorsPPO": (algorithm("AnchorsPPO", "ppo"), "self.anchor"),
    "LateRescale": (algorithm("LateRescale", "ppo"), "self."),
    "FloatInPrepare": (algorithm("FloatInPrepare", "ppo"), "it changes self.factor"),
    "Gained": (encoder("Gained"), "it changes self.actor.encoder.custom"),
    "Restless": (encoder("Restless"), None),
    "CrossQ": (algorithm("CrossQ", file=RESEARCH), "it changes self."),
    "C51": (algorithm("C51", "dqn", RESEARCH), None),
    "RND": (algorithm("RND", "ppo", RESEARCH), "it changes self."),
    "Attention": (encoder("Attention", "dqn", RESEARCH), None),
    "Pretrained": (encoder("Pretrained", "ppo", RESEARCH), None),
}


def resumed_from(run, step, **changes):
    copy = shutil.copytree(run.path, Path("resumed"))
    return rlrun.resume(copy / "checkpoints" / str(step), **changes)


def assert_within_rounding(first, second):
    for name in first.keys() - {PYTHON_STATE}:
        # Adam magnifies rounding in gradients that are zero, as that of attention's key bias is.
        share = 0.6 if name.endswith("in_proj_bias") else 0.99
        assert np.isclose(first[name], second[name], 1e-3, 2e-5).mean() > share, name


@pytest.mark.parametrize("name", CASES)
def test_it_learns_as_plain_torch_does_and_resumes_to_the_same_bits(name):
    settings, reason = CASES[name]
    run, plain = train(**settings, **KEEPING), train(**settings)
    assert last_checkpoint(run).progress.updates >= 20
    said = [
        line for line in (run.path / "train.log").read_text().splitlines() if "uncompiled" in line
    ]
    assert [reason in line for line in said] == ([True] if reason else []), said
    assert_within_rounding(weights(run), weights(plain))
    again = resumed_from(run, 80)
    assert policy_bytes(again) == policy_bytes(run) and last_checkpoint(again).progress.exact


def test_a_probe_leaves_no_mark_on_the_algorithm_or_its_globals():
    def count(name):
        run = train(algo__name=getattr(stateful_code, name), compile=True, runtime="inline")
        return rlrun.load_agent(run), last_checkpoint(run).progress.updates

    agent, updates = count("Counter")
    assert agent.calls == updates == 30
    before = stateful_code.UPDATES
    assert count("GlobalDelay")[1] == stateful_code.UPDATES - before


def test_weights_that_are_assigned_reach_the_actors_and_the_policy():
    found = weights(train(**algorithm("Rebinds"), runtime="inline"))
    found.pop(PYTHON_STATE, None)
    assert same_arrays(found, weights(train(runtime="inline")))


def test_what_the_update_changes_in_the_actor_reaches_every_runtime_and_a_loaded_policy(
    monkeypatch,
):
    run = train(**encoder("Gained"))
    assert policy_bytes(run) == policy_bytes(train(**encoder("Gained"), runtime="inline"))
    custom = rlrun.load_policy(run).network.actor.encoder.custom
    assert custom.shift == pytest.approx(0.6) and custom.mean.any()  # Two calls in each update.
    assert custom.forward.__globals__["GAIN"] == pytest.approx(0.99**60)


def test_what_acting_changes_carries_on_from_round_to_round():
    (actor,) = last_checkpoint(train(**encoder("Restless"), runtime="inline")).actors
    assert actor.network["actor.encoder.custom.total"] == pytest.approx(1.2)
    assert b'"calls", 120]' in actor.network[PYTHON_STATE].tobytes()


def test_a_constructor_without_a_seed_gives_every_process_the_same_network():
    run = train(**encoder("Unseeded"), checkpoint__every=80, checkpoint__keep=9)
    first, last = (rlrun.load_policy(run, step).network.actor.encoder.custom for step in (0, 160))
    assert np.array_equal(first.projection, last.projection)
    assert policy_bytes(resumed_from(run, 80)) == policy_bytes(run)


def test_a_warm_start_takes_the_random_features_of_its_source():
    source = train(**CASES["Attention"][0], runtime="inline", steps=60)
    run = train(**CASES["Attention"][0], runtime="inline", steps=20, seed=1, init_from=source.path)
    old, new = (rlrun.load_policy(x).network.actor.values.encoder.custom for x in (source, run))
    assert torch.equal(old.position, new.position)


def test_a_clock_is_not_frozen_by_the_trace(capsys):
    train(**algorithm("Clocked"), compile=True, runtime="inline", steps=60)
    assert "differ from one update to the next" in capsys.readouterr().out


def test_a_metric_that_only_some_updates_report_is_their_mean():
    run = train(**CASES["CrossQ"][0], runtime="inline")
    assert {row["train/every_third"] for row in metrics(run, "train/every_third")} == {1}


def test_state_that_cannot_be_saved_is_refused_by_its_name_and_type():
    with pytest.raises(rlrun.InputError, match=r"self.parts\['steps'\] is a count"):
        train(**algorithm("Iterating"))
    assert not Path("outputs").exists()
    with pytest.raises(rlrun.RunError, match=r"self.later is a function"):
        train(**algorithm("MakesALambda"), runtime="inline", run_dir="run")
    assert last_checkpoint("run").progress.step == 0


def test_resume_changes_a_rate_that_torch_optim_holds_unless_a_scheduler_has_changed_it():
    class Mine(rlrun.algos.SAC):
        def __init__(self, config, spec):
            super().__init__(config, spec)
            self.extra = nn.Parameter(torch.zeros(()))
            self.plain = torch.optim.SGD([self.extra], config.lr)

        def update(self, batch, noise, progress):
            self.extra.grad = -torch.ones(())
            self.plain.step()
            return super().update(batch, noise, progress)

    run = train(algo__name=Mine, algo__lr=0.001, runtime="inline", steps=60)
    run = rlrun.resume(run, steps=80, algo={"lr": 0.1})
    assert rlrun.load_agent(run).extra.item() == pytest.approx(5 * 0.001 + 5 * 0.1)
    scheduled = train(**CASES["CrossQ"][0], runtime="inline", steps=60)
    with pytest.raises(rlrun.InputError, match=r"algo.lr cannot change"):
        rlrun.resume(scheduled, steps=80, algo={"lr": 0.1})


def test_adam_moves_a_shared_layer_once():
    def step(make):
        torch.manual_seed(0)
        shared, heads = nn.Linear(3, 3), (nn.Linear(3, 1), nn.Linear(3, 1))
        networks = [nn.Sequential(shared, head) for head in heads]
        make(networks)(sum(each(torch.ones(3)) for each in networks).sum())
        return shared.weight

    def torchs(networks):
        parameters = list(nn.ModuleList(networks).parameters())
        optimizer = torch.optim.Adam(parameters, 0.1, eps=1)
        clip = nn.utils.clip_grad_norm_
        return lambda loss: (loss.backward(), clip(parameters, 0.5), optimizer.step())

    ours = step(lambda networks: parts.Adam(*networks, lr=0.1, eps=1, max_grad_norm=0.5).step)
    torch.testing.assert_close(ours, step(torchs))
