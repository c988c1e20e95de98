"""An algorithm's own columns and view, and every view through a resume."""

import shutil
from dataclasses import dataclass

import pytest
import torch
from helpers import ROOT, policy_bytes, tiny, train
from torch import nn

import rlrun
from rlrun import parts

ENVS = ROOT / "tests" / "viewed_envs.py"
COLUMNS = (parts.Column("label", (2,)), parts.Column("cost", of="step"))


class Still(nn.Module):
    def forward(self, observation, noise, carry):
        return 0 * observation["vector"][:, :1], carry


class Watches(nn.Module):
    """It keeps the last batch that it was given, where the test can see it."""

    Config = parts.OffPolicyConfig
    view = None

    def __init__(self, config, spec):
        super().__init__()
        self.actor = Still()

    @classmethod
    def data_view(cls, config):
        return cls.view

    def update(self, batch, noise, progress):
        self.batch = batch


def last_batch(view, kind=Watches, **changes):
    kind.view = view
    algo = "ppo" if issubclass(kind.Config, parts.OnPolicyConfig) else "sac"
    settings = {"env": f"{ENVS}:Tank", "algo__name": kind, "algo__gamma": 0.5, "runtime": "inline"}
    return rlrun.load_agent(train(algo, **settings | changes)).batch


def test_a_column_of_the_observation_is_in_it_and_one_of_the_step_is_summed():
    batch = last_batch(parts.Transitions(columns=COLUMNS), replay__n_step=2)
    t, later = batch.observation["label"][:, 0], batch.next_observation["label"][:, 0]
    assert later.tolist() == (t + 2).clamp(max=5).tolist() and len(set(t.tolist())) > 2
    assert batch.columns["cost"].tolist() == (t + 1 + 0.5 * (t + 2) * (t < 4)).tolist()


def test_raw_observations_have_every_key_as_the_environment_gave_it():
    batch = last_batch(parts.Transitions(raw=True, columns=COLUMNS), obs__frame_stack=2)
    t, raw = batch.observation["label"][:, 0], parts.raw(batch.observation)
    assert raw.keys() == {"observation/sensors", "observation/privileged"}
    assert raw["observation/privileged"][:, :, 0].T.tolist() == [
        (100 + (t - 1).clamp(min=0)).tolist(),
        (100 + t).tolist(),
    ]


def test_sequences_have_the_views_lengths_unless_the_settings_give_others():
    view = parts.Sequences(length=7, burn_in=1, columns=COLUMNS)
    batch = last_batch(view, replay__burn_in=3).by_sequence()
    t = torch.cat([batch.history.burn_in["label"], batch.observation["label"]], dim=1)[..., 0]
    assert batch.reward.shape == (3, 7) and t.shape == (3, 10)  # The 16 steps are rounded up.
    assert torch.equal(batch.history.first[:, 1:], t[:, 1:] != t[:, :-1] + 1)


class Ranks(Watches):
    size = None

    def update(self, batch, noise, progress):
        self.batch = batch
        return {"priority": torch.arange(self.size) * 1e3}


def test_a_priority_is_for_each_step_or_for_each_sequence():
    view, prioritized = parts.Sequences(length=4), {"replay__prioritized": True}
    for Ranks.size in (4, 16):
        assert last_batch(view, Ranks, **prioritized).weight.min() < 1
    Ranks.size = 5
    with pytest.raises(rlrun.RunError, match="has 5 values, and its batch has 16 steps"):
        last_batch(view, Ranks, **prioritized)


class Asks(Watches):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.teacher = parts.Teacher("teacher", spec)

    def update(self, batch, noise, progress):
        self.batch = parts.raw(batch.observation), self.teacher(batch.observation)


def test_a_teacher_acts_on_its_own_keys_and_statistics():
    teacher = train(env=f"{ENVS}:Tank", obs__actor="all", run_dir="teacher", runtime="inline")
    raw, actions = last_batch(parts.Transitions(raw=True), Asks, obs__frame_stack=2)
    seen = {name.removeprefix("observation/"): frames[:, -1] for name, frames in raw.items()}
    assert actions.numpy() == pytest.approx(rlrun.load_policy(teacher).act_batch(seen), abs=1e-5)
    with pytest.raises(rlrun.InputError, match="The teacher teacher does not fit"):
        last_batch(parts.Transitions(raw=True), Asks, env_args={"keys": ["sensors"]})


class Counts(Still):
    carry_size = 1

    def forward(self, observation, noise, carry):
        return carry.tanh(), carry + 1


class RemembersUndeclared(Watches):
    view = parts.Transitions()

    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.actor = Counts()


@pytest.mark.parametrize("memory", [{"algo__recurrent": True}, {"algo__name": RemembersUndeclared}])
def test_a_teacher_with_memory_is_refused(memory):
    train(env=f"{ENVS}:Tank", run_dir="teacher", steps=20, runtime="inline", **memory)
    with pytest.raises(rlrun.InputError, match="has memory"):
        last_batch(parts.Transitions(raw=True), Asks)


class WatchesRollouts(Watches):
    @dataclass(frozen=True)
    class Config(parts.OnPolicyConfig):
        pass

    def prepare(self, rollout, behaviour):
        found = {"t": rollout.observation["label"][..., 0], "cost": rollout.columns["cost"]}
        found["raw"] = parts.raw(rollout.observation)["observation/privileged"][..., 0, 0]
        return {name: values.flatten() for name, values in found.items()}


def test_a_rollout_has_them_too():
    batch = last_batch(parts.Rollouts(columns=COLUMNS, raw=True), WatchesRollouts)
    assert batch["cost"].tolist() == (batch["t"] + 1).tolist() == (batch["raw"] - 99).tolist()


@pytest.mark.parametrize(
    ("view", "said"),
    [
        (parts.Rollouts(), r"must give parts.Transitions\(...\) or parts.Sequences"),
        (parts.Transitions(columns=(parts.Column("cost"),)), 'declare it with of="step"'),
        (parts.Transitions(columns=(parts.Column("label", (3,)),)), r"label has shape \(2,\)"),
        (
            parts.Transitions(columns=(parts.Column("reward"),)),
            "name of the column reward is taken",
        ),
        (parts.Transitions(columns=("label",)), "are each parts.Column"),
        (parts.Sequences(length=0), "replay.sequence=0 is out of range"),
    ],
)
def test_a_view_that_cannot_be_served_is_refused(view, said):
    with pytest.raises(rlrun.InputError, match=said):
        last_batch(view)


ALL = {"env": f"{ENVS}:Tank", "algo__recurrent": "gru", "algo__memory_size": 4, "actors__envs": 2}
REPLAYED = {
    "replay": {"sequence": 3, "burn_in": 2, "n_step": 2, "prioritized": True, "capacity": 70}
}
CASES = {
    "sac": tiny("sac", **ALL, **REPLAYED, cost__limit=3, algo__scale_rewards=True),
    "td3": tiny("td3", **ALL, **REPLAYED, cost__limit=3, algo__noise="ou"),
    "dqn": tiny("dqn", **ALL, **REPLAYED, env_args={"discrete": True, "length": 7}),
    "ppo": tiny("ppo", **ALL, cost__limit=3, actors__steps=4),
}


@pytest.mark.parametrize("name", CASES)
def test_groups_memory_and_a_limit_compile_and_resume_to_the_same_bits(name):
    saving = {"checkpoint": {"every": 80, "keep": 9}, "compile": True}
    run = rlrun.train(**CASES[name] | saving)
    log = (run.path / "train.log").read_text()
    assert "uncompiled" not in log and "plain torch" not in log
    copy = shutil.copytree(run.path, "resumed")
    assert policy_bytes(rlrun.resume(f"{copy}/checkpoints/80", runtime="inline")) == policy_bytes(
        run
    )
