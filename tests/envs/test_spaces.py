"""Any space trains unchanged, or is refused for a true reason."""

import functools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import ENVS, metrics, stored_rows, train
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_envs import Strict

import rlrun
from rlrun.config.schema import ObsConfig
from rlrun.data.spec import Spec
from rlrun.envs.spaces import action_spec, observation_leaves
from rlrun.nets.features import Features

arrays = st.lists(st.integers(1, 3), min_size=1, max_size=3).map(tuple)
shapes = st.just(()) | arrays
starts = st.integers(-3, 3)


@st.composite
def boxes(draw):
    dtype = draw(st.sampled_from([np.float32, np.float64, np.int32]))
    low, width = draw(st.floats(-1e6, 1e6)), draw(st.floats(0, 1e4))
    low, high = np.array([low, low + width]).astype(dtype)
    return spaces.Box(low, high, draw(shapes), dtype)


@st.composite
def multi_discretes(draw):
    shape = draw(arrays)
    counts = np.resize(draw(st.lists(st.integers(1, 4), min_size=1)), shape)
    return spaces.MultiDiscrete(counts, start=np.resize(draw(st.lists(starts, min_size=1)), shape))


discretes = st.builds(spaces.Discrete, st.integers(1, 5), start=starts)
simple = boxes() | discretes | multi_discretes() | arrays.map(spaces.MultiBinary)
nested = st.recursive(
    simple | st.just(spaces.Box(0, 1, (2,), bool)),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from(["a", "b/c", "d.e"]), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=6,
)


def encode(space, observation):
    leaves, _ = observation_leaves(space)
    spec = Spec(leaves, action_spec(spaces.Discrete(2)))
    raw = {leaf.name: torch.from_numpy(leaf.read(observation, {}))[None, None] for leaf in leaves}
    return spec, Features(spec, ObsConfig(normalize=False))(raw)


def strict(observation_space=None, action_space=None, log=None):
    return functools.partial(
        Strict,
        observation_space or spaces.Box(-1, 1, (2,)),
        spaces.Discrete(2) if action_space is None else action_space,
        log,
    )


@settings(max_examples=150)
@given(nested, st.integers(0, 1000))
def test_observations_are_encoded_faithfully(space, seed):
    """The vector holds what gymnasium's own flattening does, in an order that never varies."""
    space.seed(seed)
    samples = [space.sample() for _ in range(4)]
    spec, _ = encode(space, samples[0])
    ours = np.array([encode(space, sample)[1]["vector"][0] for sample in samples])
    theirs = np.array([spaces.flatten(space, sample) for sample in samples], np.float32)
    assert ours.shape[1] == spec.vector_size
    assert sorted(ours.T.tolist()) == sorted(theirs.T.tolist())


@settings(max_examples=150)
@given(simple, st.integers(0, 1000))
def test_every_action_lies_in_its_space(space, seed):
    spec, rng = action_spec(space), np.random.default_rng(seed)
    actions = spec.sample(rng, 20, None)
    if spec.continuous:
        actions[:4] = np.array([-1, 1, -50, 50])[:, None]  # PPO's are not confined.
    decoded = spec.decode(actions)
    assert all(space.contains(action) for action in decoded)
    if spec.continuous:
        np.testing.assert_allclose(decoded[:2], [space.low, space.high], atol=1e-6)
    else:
        assert (spec.encode(np.array(decoded)) == actions).all()


@pytest.mark.parametrize("high", [[1, 1], [2, 2], [0.4, 3], [0, 1e-3]], ids=str)
def test_a_symmetric_box_is_scaled_to_the_bit_as_any_other(high):
    high = np.array(high, "float32")
    actions = np.random.default_rng(0).normal(size=(200, 2)).astype("float32")
    wanted = np.clip(high.astype("float64") * actions, -high, high).astype("float32")
    assert np.array_equal(action_spec(spaces.Box(-high, high)).decode(actions), wanted)


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_a_discrete_start_is_kept(algo, tmp_path):
    train(
        algo,
        env=strict(spaces.Discrete(3, start=-1), spaces.Discrete(3, start=-1), tmp_path / "log"),
    )
    assert set(np.loadtxt(tmp_path / "log")) == {-1, 0, 1}


def test_warmup_and_policy_use_the_whole_of_an_uneven_box(tmp_path):
    space = spaces.Box(np.float32([0, -0.8]), np.float32([5, 0.8]))
    train(env=strict(action_space=space, log=tmp_path / "log"), algo__warmup_steps=200, steps=400)
    for actions in np.array_split(np.loadtxt(tmp_path / "log"), 2):
        assert actions.min(0) == pytest.approx([0, -0.8], abs=0.3)
        assert actions.max(0) == pytest.approx([5, 0.8], abs=0.3)


@pytest.mark.parametrize("limit", [np.inf, 1e10])
def test_boundless_actions(limit):
    env = strict(action_space=spaces.Box(-limit, limit, (2,)))
    assert np.abs(rlrun.load_policy(train("ppo", env=env)).act(np.ones(2))).max() < 10
    for algo in ("sac", "td3", "ddpg"):
        with pytest.raises(rlrun.InputError, match="action_bounds"):
            train(algo, env=env)
    assert (
        np.abs(rlrun.load_policy(train(env=env, action_bounds=[-2, 2])).act(np.ones(2))).max() <= 2
    )


@pytest.mark.parametrize(
    ("algo", "space"),
    [
        ("sac", spaces.Box(-1, 1, (2, 3), np.float64)),
        ("td3", spaces.Box(0, 1, ())),
        ("ppo", spaces.Box(-1, 1, (2, 3))),
        ("ppo", spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[-1, 0], [5, 2]])),
        ("ppo", spaces.MultiBinary((2, 2))),
    ],
)
def test_actions_of_any_shape(algo, space):
    policy = rlrun.load_policy(train(algo, env=strict(action_space=space), runtime="inline"))
    assert space.contains(policy.act(np.zeros(2))) and space.contains(
        policy.act(np.ones(2), sample=True)
    )


def test_a_nested_observation_trains_and_only_its_continuous_parts_are_normalized(capsys):
    inner = spaces.Dict(
        level=spaces.Box(5, 6, ()), mission=spaces.Text(9), on=spaces.Box(0, 1, (2,), bool)
    )
    space = spaces.Tuple([spaces.Discrete(4, start=2), inner, spaces.Box(0, 255, (8, 8), np.uint8)])
    run = train("dqn", env=strict(space))
    assert "observation/1/mission is text" in capsys.readouterr().out
    policy = rlrun.load_policy(run)
    assert policy.network.features.normalizer.mean.tolist() == [pytest.approx(5.5, abs=0.1)]
    assert policy.act(space.sample()) in (0, 1)
    assert stored_rows(run)[0]["observation/2"].dtype == np.uint8
    with pytest.raises(rlrun.InputError, match="does not fit"):
        policy.act(np.zeros(3))


@pytest.mark.parametrize("side", [8, 33])
def test_the_same_picture_gives_the_same_input_in_any_layout(side):
    def seen(picture):
        return encode(spaces.Box(0, 255, picture.shape, np.uint8), picture)[1]["observation"]

    picture = np.random.default_rng(0).integers(256, size=(side, side + 1, 3), dtype=np.uint8)
    assert seen(picture).shape == (1, 3, side, side + 1)
    assert torch.equal(seen(picture), seen(picture.transpose(2, 0, 1)))
    for grey in (picture[..., 0], picture[..., :1], picture[None, ..., 0]):
        assert torch.equal(seen(grey), seen(picture)[:, :1])


@pytest.mark.parametrize(
    ("algo", "space", "advice"),
    [
        ("sac", spaces.Discrete(2), "algo=dqn, pqn or ppo"),
        ("dqn", spaces.Box(-1, 1), "algo=sac"),
        ("dqn", spaces.MultiBinary(2), "algo=ppo"),
        ("ppo", spaces.Text(3), "Use Box"),
    ],
)
def test_a_space_that_cannot_be_served_is_refused(algo, space, advice, tmp_path):
    with pytest.raises(rlrun.InputError, match=advice):
        train(algo, env=strict(action_space=space))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_masked_actions_are_never_taken(algo):
    run = train(algo, env=f"{ENVS}:Masked", steps=400)
    assert metrics(run, "eval/success_rate")[-1]["eval/success_rate"] == 1
    assert all(row["episode/success"] == 1 for row in metrics(run, "episode/return"))
    policy = rlrun.load_policy(run)
    assert [policy.act([0], mask) for mask in np.eye(4)] == [1, 2, 3, 4]
