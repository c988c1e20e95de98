"""Small changes to the built-in algorithms, and looking into what they have learned."""

from dataclasses import dataclass

import gymnasium as gym
import hooks
import numpy as np
import pytest
import torch
from helpers import plan_for, same_arrays, tiny, train, weights
from torch import nn

import rlrun
from rlrun.algos import DQN, PPO, SAC, TD3, SACConfig
from rlrun.parts import setting

LOSSES = [(SAC, each) for each in ("critic_loss", "actor_loss", "temperature_loss")]
LOSSES += [(TD3, "critic_loss"), (TD3, "actor_loss"), (DQN, "loss")]
LOSSES += [(PPO, each) for each in ("policy_loss", "value_loss", "entropy_loss")]


@pytest.mark.parametrize(("base", "method"), LOSSES)
def test_each_loss_can_be_replaced(base, method):
    def learned(sign):
        def loss(self, *arguments):
            return sign * getattr(base, method)(self, *arguments)

        name = base.__name__.lower()
        more = {"algo__entropy_bonus": 0.1} if base is PPO else {}
        mine = type("Mine", (base,), {method: loss}) if sign else name
        return weights(train(name, algo__name=mine, runtime="inline", steps=80, **more))

    plain = learned(0)
    assert same_arrays(learned(1), plain) and not same_arrays(learned(-1), plain)


def test_a_subclass_gets_its_bases_preset_under_its_own_defaults():
    class Mine(SAC):
        @dataclass(frozen=True)
        class Config(SACConfig):
            lr: float = 0.123
            extra: float = setting(2.0, "Mine")

    ours, mine = (plan_for({"env": "Pendulum-v1", "algo": each}).config for each in ("sac", Mine))
    assert vars(mine.algo) == vars(ours.algo) | {"name": mine.algo.name, "lr": 0.123, "extra": 2.0}
    assert mine.steps == ours.steps == 20_000


@pytest.mark.parametrize("algo", ["sac", "td3", "dqn", "pqn", "ppo"])
def test_the_activation_is_that_of_every_hidden_layer(algo):
    more = {} if algo in ("pqn", "ppo") else {"algo__residual": algo == "sac"}
    layers = plan_for(tiny(algo, algo__activation="silu", **more)).algorithms[0].modules()
    kinds = {type(layer) for layer in layers} & {nn.ReLU, nn.SiLU, nn.Tanh}
    assert kinds == {nn.SiLU} | ({nn.Tanh} if algo == "td3" else set())  # Which bounds its actions.


@pytest.mark.parametrize(
    ("algo", "schedule", "scale"),
    [
        ("sac", None, 1),
        ("ppo", None, 0.75),
        ("ppo", "constant", 1),
        ("dqn", "linear", 0.75),
        ("td3", "cosine", 0.853553),
    ],
)
def test_the_schedule_a_quarter_of_the_way(algo, schedule, scale):
    config = plan_for(tiny(algo, **{"algo__lr_schedule": schedule} if schedule else {})).config.algo
    assert float(config.lr_scale(torch.tensor(0.25))) == pytest.approx(scale)


def test_an_encoder_gets_the_parts_of_an_observation_by_name():
    class Parts(hooks.Levels):
        box = gym.spaces.Box(0, 99, (2,))
        observation_space = gym.spaces.Dict(
            arm=gym.spaces.Dict(at=box),
            goal=box,
            on=gym.spaces.MultiBinary(1),
            tool=gym.spaces.Discrete(3),
        )

        def reset(self, **_):
            return {"arm": {"at": [1, 2]}, "goal": [3, 4], "on": [1], "tool": 2}, {}

        def step(self, action):
            return {"arm": {"at": [5, 6]}, "goal": [7, 8], "on": [0], "tool": 0}, 0, True, False, {}

    seen = []

    class Encoder(nn.Module):
        def __init__(self, spec):
            super().__init__()
            self.spec, self.layer = spec, nn.Linear(spec.part_sizes["goal"], 3)

        def forward(self, observation):
            seen[:] = [parts := self.spec.parts(observation)]
            return self.layer(parts["goal"])

    settings = {"obs__frame_stack": 2, "obs__normalize": False, "runtime": "inline", "steps": 60}
    policy = rlrun.load_policy(train(env=Parts, algo__encoder=Encoder, **settings))
    policy.act(Parts().reset()[0]), policy.act(Parts().step(0)[0])
    policy.network({k: torch.tensor(v) for k, v in policy._player.seen.items()}, None, None)
    assert {name: part[0].tolist() for name, part in seen[0].items()} == {
        "arm/at": [1, 2, 5, 6],
        "goal": [3, 4, 7, 8],
        "tool": [0, 0, 1, 1, 0, 0],
        "on": [1, 0],
    }


class Bandit(gym.Env):
    """One step, which earns the observation times the action."""

    observation_space = gym.spaces.Box(10, 12, (1,))

    def __init__(self, discrete):
        self.action_space = (
            gym.spaces.Discrete(2, start=1) if discrete else gym.spaces.Box(1, 2, ())
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(10, 12, 1).astype("f")
        return self.seen, {}

    def step(self, action):
        return self.seen, (self.seen[0] - 9) * float(action), True, False, {}


@pytest.mark.parametrize("algo", ["sac", "td3", "dqn", "pqn", "ppo"])
def test_an_agents_values_are_in_the_environments_terms(algo):
    own = {"algo__lr": 0.01, "algo__lr_schedule": "linear", "compile": True, "steps": 2000}
    own |= {"algo__epochs": 8} if algo in ("pqn", "ppo") else {"algo__updates_per_step": 1}
    own |= {"algo__scale_rewards": True} if algo == "td3" else {}
    own |= {"algo__epsilon": 0.5} if algo == "pqn" else {}
    own |= {"algo__temperature": 0.001, "algo__learn_temperature": False} if algo == "sac" else {}
    run = train(
        algo, env=Bandit, env_args={"discrete": algo not in ("sac", "td3")}, runtime="inline", **own
    )
    agent, observations = rlrun.load_agent(run), np.array([[10.5], [11.5]])
    assert agent.value(observations) == pytest.approx([3, 5], abs=0.4)
    assert agent.value([10.5]) == pytest.approx(agent.value(observations)[0], abs=1e-5)
    assert isinstance(agent.actor, nn.Module)
    if algo == "ppo":
        with pytest.raises(rlrun.InputError, match="no action_value"):
            agent.q([10.5], 1)
    else:
        assert agent.q([11.5], 2) == pytest.approx(5, abs=0.4)
        assert agent.q(observations, [2, 2]) == pytest.approx([3, 5], abs=0.4)
    if algo == "dqn":
        assert agent.q([11.5], 1) == pytest.approx(2.5, abs=0.4)
        with pytest.raises(rlrun.InputError, match="not in the space"):
            agent.q([11.5], 0)


@pytest.mark.parametrize(
    "more", [{}, {"algo__recurrent": "gru", "algo__prev_actions": 1, "obs__frame_stack": 2}]
)
def test_a_batch_acts_as_each_of_its_rows_would(more):
    run = train("ppo", env="Pendulum-v1", runtime="inline", steps=40, algo__lr=0.03, **more)
    together, *alone = (rlrun.load_policy(run) for _ in range(4))
    for step, rows in enumerate(np.random.default_rng(0).normal(size=(4, 3, 3))):
        starts = [step == 0, step % 2 == 0, step == 0]
        for policy in (policy for policy, start in zip(alone, starts, strict=True) if start):
            policy.reset()
        found = together.act_batch(list(rows) if step % 2 else rows, starts=starts)
        assert np.array_equal(found, [policy.act(x) for policy, x in zip(alone, rows, strict=True)])
    with pytest.raises(rlrun.InputError, match="starts=" if more else "does not fit"):
        together.act_batch(np.zeros((3, 3 if more else 2)))


def test_a_runs_replay_loads_with_what_the_environment_was_given():
    run = train(env=Bandit, env_args={"discrete": False}, actors__envs=2, runtime="inline")
    steps = rlrun.Replay.load(run).all()
    assert len(steps["reward"]) == 160
    assert (steps["observation"][:, 0] - 9) * steps["action"] == pytest.approx(
        steps["reward"], 1e-5
    )
    assert len(rlrun.Replay.load(run.path / "checkpoints/160", capacity=20)) < 20
    with pytest.raises(rlrun.InputError, match="on-policy"):
        rlrun.Replay.load(train("ppo", runtime="inline", steps=20))


def test_weights_are_not_taken_over_into_another_activation():
    source = train(runtime="inline", steps=20, algo__activation="elu")
    with pytest.raises(rlrun.InputError, match=r"trained with algo.activation=elu"):
        train(init_from=source.path, algo__activation="relu")


def test_critics_are_not_taken_over_into_other_units():
    source = train(runtime="inline", steps=20, algo__scale_rewards=True)
    run = train(runtime="inline", steps=20, init_from=source.path, algo__scale_rewards=False)
    assert "actor alone: algo.scale_rewards differs" in (run.path / "train.log").read_text()
