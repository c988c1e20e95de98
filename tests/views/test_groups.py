"""The actor sees its keys, critics see theirs, and a policy needs only the actor's."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, cli, last_checkpoint, plan_for, tiny, train, weights
from torch import nn

import rlrun
from rlrun import parts
from rlrun.cli import export

TANK = f"{ROOT}/tests/viewed_envs.py:Tank"
SENSORS = {"sensors": np.array([0.3, -0.2], "float32")}
BOTH = SENSORS | {"privileged": np.full(3, 101, "float32")}


def keys_of(spec):
    return [leaf.key for leaf in spec.seen()]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    run = train(env=TANK, run_dir=folder / "run", runtime="inline")
    cli("eval", run.path, "episodes=20", "sample=true", f"save={folder / 'rows'}")
    return str(folder / "rows")


@pytest.mark.parametrize("algo", ["sac", "td3", "drq", "ppo", "iql"])
def test_only_the_critic_depends_on_the_privileged_key(algo, recording, capsys):
    offline = {"offline": True, "replay__load": recording} if algo == "iql" else {}
    run = train(algo, env=TANK, runtime="inline", **offline)
    assert "The policy does not see privileged" in capsys.readouterr().out
    policy, agent = rlrun.load_policy(run), rlrun.load_agent(run)
    other = BOTH | {"privileged": np.full(3, 104, "float32")}
    assert policy.act(SENSORS) == policy.act(BOTH) == policy.act(SENSORS | {"privileged": "any"})
    assert agent.value(BOTH) != agent.value(other)
    assert weights(run)["features.normalizer.mean"].shape == (2,)
    assert not [name for name in weights(run) if "critic" in name or "value" in name]
    with pytest.raises(rlrun.InputError, match="observation/privileged is missing"):
        agent.value(SENSORS)


@pytest.mark.parametrize("algo", ["sac", "ppo"])
def test_the_critics_keys_have_statistics_of_their_own(algo):
    learner = last_checkpoint(train(algo, env=TANK, obs__critic=["privileged"])).learner
    assert learner["critic_features/normalizer.mean"] == pytest.approx([102.5] * 3, abs=0.1)


@pytest.mark.parametrize("algo", ["drq", "ppo"])
def test_each_network_learns_an_encoder_of_its_own_images(algo):
    settings = tiny(algo, env=TANK, env_args={"keys": ["camera", "map"]}, runtime="inline")
    settings["obs"] = {"actor": ["camera"], "critic": ["map"]}
    first, agent = plan_for(settings).algorithms[0], rlrun.load_agent(rlrun.train(**settings))
    for before, after, channels in zip(
        convolutions(first), convolutions(agent.algorithm), (3, 1), strict=True
    ):
        assert after.in_channels == channels and not torch.equal(before.weight, after.weight)
    assert agent.policy.act({"camera": np.zeros((12, 12, 3), "uint8")}).shape == (1,)


def convolutions(algorithm):
    return [each for each in algorithm.modules() if isinstance(each, nn.Conv2d)]


def test_an_export_an_evaluation_and_a_video_need_only_the_actors_keys():
    run = train(env=TANK, eval__env_args={"keys": ["sensors"]}, runtime="inline")
    export.run([str(run.path), "out=policy.onnx"])
    session = onnxruntime.InferenceSession("policy.onnx")
    assert [each.name for each in session.get_inputs()] == ["observation/sensors"]
    (action,) = session.run(None, {"observation/sensors": SENSORS["sensors"][None]})
    assert action[0] == pytest.approx(rlrun.load_policy(run).act(SENSORS), abs=1e-5)
    results = [
        json.loads(cli("eval", run.path, "episodes=2", keys).stdout.splitlines()[-1])
        for keys in ("env_args.keys=[sensors]", "env_args.keys=[map,sensors,privileged]")
    ]
    assert results[0] == results[1]
    cli("render", run.path, "out=policy.gif", "env_args.keys=[sensors]")
    said = cli("eval", run.path, "env_args.keys=[privileged]", status=2).stderr
    assert "does not fit this policy: observation/sensors" in said


def test_a_frame_beside_the_state_can_be_all_that_the_actor_sees():
    spec = plan_for(tiny(obs={"pixels": "both", "size": 16, "actor": ["pixels"]})).task.spec
    assert keys_of(spec) == ["pixels"] and keys_of(spec.critic) == ["observation", "pixels"]


def test_with_all_keys_the_actor_and_the_critics_share_an_encoder():
    plan = plan_for(tiny(env=TANK, obs__actor="all"))
    assert plan.task.spec.vector_size == 5 and plan.algorithms[0].group_encoder is None


class ByKey(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.spec, self.layer = spec, nn.Linear(sum(spec.part_sizes.values()), 4)

    def forward(self, observation):
        assert list(observation) == ["vector"]
        return self.layer(torch.cat([*self.spec.parts(observation).values()], dim=1))


def test_a_users_encoder_is_built_for_each_group_and_is_given_that_alone():
    agent = rlrun.load_agent(train(env=TANK, algo__encoder=ByKey, runtime="inline"))
    assert agent.actor.encoder.custom.spec.part_sizes == {"sensors": 2}
    assert agent.group_encoder.custom.spec.part_sizes == {"sensors": 2, "privileged": 3}


class Normed(nn.BatchNorm1d):
    def __init__(self, spec):
        super().__init__(spec.vector_size)

    def forward(self, observation):
        return super().forward(observation["vector"])


def test_ppos_critic_values_a_rounds_one_last_step_with_batch_norm():
    run = train("ppo", env=TANK, env_args={"length": 99}, algo__encoder=Normed, runtime="inline")
    assert rlrun.load_agent(run).group_critic.encoder.custom.num_batches_tracked == 8 * 2 * 2


def test_an_algorithm_that_knows_no_groups_sees_the_actors_keys():
    run = train(f"{ROOT}/examples/tqc.py:TQC", env=TANK, runtime="inline")
    assert rlrun.load_policy(run).act(SENSORS).shape == (1,)


def test_a_warm_start_takes_the_critics_statistics_too():
    source = train(env=TANK, runtime="inline")
    run = train(env=TANK, init_from=source.path, steps=20, runtime="inline")
    counts = [last_checkpoint(x).learner["critic_features/normalizer.count"] for x in (source, run)]
    assert counts[1] == counts[0] + 25  # Twenty steps, and the starts of five episodes.


class Undeclared(nn.Module):
    Config = parts.OffPolicyConfig
    update = None

    def __init__(self, config, spec):
        super().__init__()
        self.actor = parts.Encoder(spec.critic, config)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (tiny(obs__actor=["sensor"]), "obs.actor names sensor.*Choose from: sensors, privileged"),
        (tiny(obs__critic=["state"]), "obs.critic names state.*Choose from: sensors, privileged"),
        (tiny(obs__actor=[]), "obs.actor leaves nothing to see"),
        (tiny(env_args={"keys": ["privileged"]}), "obs.actor leaves nothing to see"),
        (tiny(obs__actor="sensors"), r"a list such as \[sensors\]"),
        (tiny("dqn", obs__critic=["sensors"]), "dqn has none"),
        (tiny(algo__name=Undeclared), "declare a view with critic=True"),
    ],
)
def test_a_group_that_cannot_be_is_refused(settings, said):
    with pytest.raises(rlrun.InputError, match=said):
        plan_for(settings | {"env": TANK})


def test_a_warm_start_on_another_key_of_the_same_shape_is_refused():
    noisy = {"env": f"{ROOT}/examples/partial.py:noisy_pendulum", "runtime": "inline", "steps": 20}
    source = train(**noisy, obs__actor=["privileged"])
    with pytest.raises(rlrun.InputError, match=r"trained with obs\.actor=\[privileged\]"):
        train(**noisy, obs__actor=["sensors"], init_from=source.path)


class ForgetsItsBase(rlrun.algos.SAC):
    @staticmethod
    def data_view(config):
        return parts.Transitions(raw=True)


def test_a_subclass_cannot_lose_its_critics_keys():
    with pytest.raises(rlrun.InputError, match="lacks what sac itself needs"):
        plan_for(tiny(env=TANK, algo__name=ForgetsItsBase))
