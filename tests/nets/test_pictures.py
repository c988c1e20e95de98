"""Grids and images on their way into the networks."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import ENVS, TASKS, plan_for, policy_bytes, tiny, train

import rlrun
from rlrun.config.request import Request
from rlrun.nets.normalizer import PixelNormalizer
from rlrun.policy.network import PolicyNetwork
from rlrun.run.setup.plan import compose_run


def showing(space):
    class Showing(gym.Env):
        observation_space, action_space = space, gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            space.seed(seed)
            return space.sample(), {}

        def step(self, action):
            return space.sample(), 0.0, False, False, {}

    return Showing


def encoder_for(env, **settings):
    return plan_for(tiny("pqn", env=env, runtime="inline", **settings)).algorithms[0].actor.encoder


@pytest.mark.parametrize(
    ("env", "settings", "size"),
    [
        ("MinAtar/Breakout-v1", {}, 16 * 8 * 8),
        ("MinAtar/Breakout-v1", {"obs__frame_stack": 2, "algo__prev_actions": 1}, 16 * 8 * 8 + 3),
        ("MinAtar/Breakout-v1", {"algo__grids": False}, 10 * 10 * 4),
        ("MiniGrid-Empty-5x5-v0", {}, 16 * 5 * 5 + 4),
        (showing(gym.spaces.MultiBinary((3, 21, 21))), {}, 16 * 10 * 10),
        (showing(gym.spaces.MultiBinary((3, 3, 2))), {}, 18),
        (showing(gym.spaces.Box(-3, 3, (6, 6, 2))), {}, 72),
    ],
)
def test_only_grids_of_flags_or_whole_numbers_are_convolved(env, settings, size):
    assert encoder_for(env, **settings).size == size


@pytest.mark.parametrize("shape", [(8, 9, 2), (2, 8, 9)])
def test_a_pattern_that_moves_in_a_grid_moves_in_its_features(shape):
    plan = plan_for(tiny("pqn", env=showing(gym.spaces.MultiBinary(shape)), obs__frame_stack=2))
    features, planes = (
        PolicyNetwork(plan.config, plan.task.spec).features,
        torch.zeros(2, 2, 2, 8, 9),
    )
    planes[0, 1, 0, 3, 3] = planes[0, 0, 1, 2, 3] = 1
    planes[1] = planes[0].roll((1, 2), dims=(-2, -1))
    raw = planes if shape[0] == 2 else planes.movedim(2, -1)
    found = plan.algorithms[0].actor.encoder(features({"observation": raw.to(torch.int8)}))
    before, after = found.view(2, 6, 7, 16)
    assert torch.allclose(before[:-1, :-2], after[1:, 2:]) and not torch.allclose(before, after)


def test_normalized_pixels_hide_the_background_and_magnify_what_moves():
    frames = np.full((4, 2, 2), [[10, 200], [90, 90]], "uint8")
    frames[0, 1, 1] = 94
    (normalizer := PixelNormalizer((2, 2))).update(frames)
    std = (3 + 3 / 4) ** 0.5
    assert normalizer(torch.tensor(frames[0])).flatten() == pytest.approx([0, 0, 0, 3 / std])
    assert normalizer(torch.tensor(frames[0] + 1))[0, 0] == pytest.approx((3 / 4) ** -0.5)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", {"env": f"{TASKS}:Spot", "obs__normalize_images": True}),
        ("dqn", {"env": f"{TASKS}:Spot", "obs__normalize_images": True, "replay__compress": True}),
        ("pqn", {"env": "MinAtar/Asterix-v1", "env_args__sticky_action_prob": 0.9}),
    ],
)
def test_they_compile_and_resume_to_the_bit(algo, settings):
    run = train(algo, compile=True, actors__envs=4, steps=480, checkpoint__every=400, **settings)
    expected = policy_bytes(run)
    assert "uncompiled" not in (run.path / "train.log").read_text()
    assert policy_bytes(rlrun.resume(run.path / "checkpoints" / "400")) == expected


@pytest.mark.parametrize("key", ["shadows", "reflections", "multisampling"])
def test_effects_are_refused_where_they_would_do_nothing(key):
    with pytest.raises(rlrun.InputError, match=f"obs.{key}.* for MuJoCo"):
        plan_for(tiny(env=f"{ENVS}:Counting", obs={"pixels": True, key: False}))


def test_no_preset_normalizes_the_images_of_a_users_encoder():
    settings = {"env": "ALE/Pong-v5", "algo.name": "ppo"}
    for more, expected in [({}, True), ({"algo.encoder": "torch.nn:Flatten"}, False)]:
        config = compose_run(Request.from_python(settings | more)).config
        assert config.obs.normalize_images is expected


def test_weights_for_normalized_images_are_not_given_plain_ones():
    settings = {"env": f"{TASKS}:Spot", "runtime": "inline", "steps": 20}
    source = train("ppo", obs__normalize_images=True, **settings)
    with pytest.raises(rlrun.InputError, match=r"trained with obs\.normalize_images=true"):
        train("ppo", init_from=source.path, obs__normalize_images=False, **settings)
