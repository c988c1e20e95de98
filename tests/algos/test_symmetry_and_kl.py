"""PPO's mirrored steps, and its learning rate that keeps a KL."""

import numpy as np
import pytest
import torch
from helpers import config_of, metrics, policy_bytes, train
from robots import Sides

import rlrun
from rlrun import algos
from rlrun.run.setup.plan import make_plan


@pytest.mark.parametrize("discrete", [False, True])
def test_the_side_that_never_occurs_is_learned_from_the_mirror(discrete):
    def actions(**settings):
        own = {"steps": 1500, "algo__lr": 0.01, "obs__normalize": False, "runtime": "inline"}
        run = train("ppo", env=Sides, env_args={"discrete": discrete}, **own, **settings)
        policy = rlrun.load_policy(run)
        return [float(np.sum(policy.act({"target": [side]}))) for side in (0.7, -0.7)]

    right, left = actions(algo__symmetry=True, compile=True)
    assert (right, left) == (4, 3) if discrete else right > 3.5 and left < 0.5
    assert actions()[1] > left


class Watching(algos.PPO):
    rollouts = []

    def prepare(self, rollout, behaviour):
        self.rollouts.append(rollout)
        return super().prepare(rollout, behaviour)


def test_every_frame_and_earlier_action_is_mirrored_and_nothing_is_clipped():
    rlrun.train(
        env=Sides,
        algo={"name": Watching, "symmetry": True, "prev_actions": 3, "log_std": 1, "epochs": 1},
        obs={"frame_stack": 2, "normalize": False},
        actors={"count": 1, "envs": 2, "steps": 8},
        steps=16,
        runtime="inline",
        compile=False,
        gif={"enabled": False},
    )
    rollout = Watching.rollouts[-1]
    observation, action = rollout.mirrored
    assert rollout.action.abs().max() > 1 and rollout.observation["vector"].shape == (2, 8, 5)
    torch.testing.assert_close(action, -rollout.action)
    torch.testing.assert_close(observation["vector"], -rollout.observation["vector"])


class Shifting(Sides):
    def mirror(self, observation, action):
        return {"target": observation["target"] - 1}, action


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "Pendulum-v1"}, r"needs the environment to have a method mirror\(observation"),
        ({"env": Sides, "wrappers": ["gymnasium.wrappers:ClipAction"]}, "ClipAction changes"),
        ({"env": Shifting}, "applied twice, it changes the observation/target"),
        ({"env": Sides, "algo__recurrent": True}, "cannot mirror what a policy remembers"),
    ],
)
def test_what_cannot_be_mirrored_is_refused(settings, message):
    with pytest.raises(rlrun.InputError, match=message):
        train("ppo", algo__symmetry=True, **settings)


def test_the_rate_follows_the_kl_from_either_side_and_resumes():
    for lr in (1e-5, 1e-2):
        own = {"steps": 4000, "actors__steps": 100, "algo__batch_size": 50, "algo__epochs": 5}
        saved = {
            "checkpoint__every": 2000,
            "checkpoint__keep": 9,
            "actors__lag": 0,
            "compile": True,
        }
        run = train("ppo", env="Pendulum-v1", algo__lr=lr, algo__desired_kl=0.003, **own, **saved)
        last = metrics(run, "train/kl")[-1]
        assert 0.001 < last["train/kl"] < 0.009 and 1e-5 < last["train/lr"] < 1e-2
    whole = policy_bytes(run)
    rlrun.resume(run.path / "checkpoints/2000")
    assert policy_bytes(run) == whole
    with pytest.raises(rlrun.InputError, match="cannot be turned on or off"):
        rlrun.resume(run, algo={"desired_kl": None})
    assert (
        config_of("algo=ppo", "algo.desired_kl=0.01", "preset=none").algo.lr_schedule == "constant"
    )


def test_one_step_of_the_rate():
    ppo = make_plan(config_of("algo=ppo", "algo.desired_kl=0.01", "algo.lr=6e-3")).algorithms[0]
    kls = torch.tensor([0.021, 0.019, 0.0051, 0.004, 0.004, 0.004])
    rates = [6e-3 * float(ppo.adapt_lr(kl, torch.tensor(0.01))) for kl in kls]
    assert rates == pytest.approx([4e-3, 4e-3, 4e-3, 6e-3, 9e-3, 1e-2])


class OwnUpdate(algos.PPO):
    def update(self, batch, noise, progress):
        return {"loss": batch.advantage.mean()}


@pytest.mark.parametrize(("key", "value"), [("symmetry", True), ("desired_kl", 0.01)])
def test_a_subclass_that_would_ignore_them_is_stopped(key, value):
    with pytest.raises(rlrun.RunError, match=f"algo.{key} needs the update"):
        train("ppo", env=Sides, algo__name=OwnUpdate, runtime="inline", **{f"algo__{key}": value})


class Strict(Sides):
    def mirror(self, observation, action):
        assert set(action.tolist()) <= {3, 4}
        return super().mirror(observation, action)


def test_mirror_is_given_only_actions_of_its_space():
    own = {"algo__prev_actions": 2, "obs__frame_stack": 3, "runtime": "inline"}
    run = train("ppo", env=Strict, env_args={"discrete": True}, algo__symmetry=True, **own)
    assert metrics(run, "train/mirrored_kl")
