"""The maths, on cases small enough to work out by hand."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn, tensor

from rlrun import algos
from rlrun.algos.drq import random_shift
from rlrun.algos.ppo import clipped_surrogate
from rlrun.data.batches import Batch, Rollout
from rlrun.data.columns import Leaf
from rlrun.data.discounting import sums_ahead
from rlrun.data.spec import Spec
from rlrun.envs.spaces import action_spec
from rlrun.nets.distributions import Choices, Gaussian
from rlrun.nets.noise import DrawnNoise, RehearsalNoise
from rlrun.nets.optimizer import Adam


def build(name, space, reward_size=1, **settings):
    """With no hidden layer and all weights zero, every output is its bias."""
    spec = Spec(
        (Leaf("observation", "continuous", (1,), "float32", ()),), action_spec(space), reward_size
    )
    algorithm = algos.build(algos.find(name).Config(name=name, hidden=(), **settings), spec, 0)
    for parameter in algorithm.parameters():
        parameter.data.zero_()
    return algorithm


def fill(layers, bias, weight=0.0):
    linear = next(layer for layer in layers.modules() if isinstance(layer, nn.Linear))
    linear.bias.data[:], linear.weight.data[:] = tensor(bias), tensor(weight)


def batch(action, rewards, discount, weight=None, mask=None):
    seen = {"vector": torch.ones(len(action), 1)}
    following = seen | ({"action_mask": tensor(mask)} if mask else {})
    weight = tensor(weight or [1.0] * len(action))
    return Batch(seen, tensor(action), tensor(rewards), tensor(discount), following, weight)


def update(algorithm, batch, noise=None):
    return {
        k: v.tolist()
        for k, v in algorithm.update(batch, noise or RehearsalNoise(), tensor(0.0)).items()
    }


def test_gae_stops_at_cuts():
    errors = tensor([[1.0, 2, 4, 100, 8], [1, 1, 1, 1, 1]])
    cut = tensor([[False, False, True, False, True], [False] * 4 + [True]])
    expected = [[1 + 1 + 1, 2 + 2, 4, 104, 8], [1.9375, 1.875, 1.75, 1.5, 1]]
    assert sums_ahead(errors, cut, 0.5).tolist() == expected


@pytest.mark.parametrize("next_episode_reward", [0.0, 1000.0])
def test_ppo_bootstraps_at_time_limits_only_and_ignores_the_next_episode(next_episode_reward):
    ppo = build("ppo", spaces.Discrete(2), gamma=0.5, gae_lambda=1.0)
    fill(ppo.actor.value, 0.0, 1.0)  # The value is the observation.
    rollout = Rollout(
        observation={"vector": tensor([[[1.0], [2], [3], [4]]])},
        action=torch.zeros(1, 4, 1, dtype=torch.long),
        reward=tensor([[1.0, 1, 1, next_episode_reward]]),
        first=tensor([[True, False, True, True]]),
        terminal=tensor([[False, False, True, False]]),
        cut=tensor([[False, True, True, True]]),
        cut_observation={"vector": tensor([[10.0], [777], [20]])},
        carry=torch.zeros(1, 0),
    )
    targets = ppo.prepare(rollout, ppo.actor).value_target.flatten().tolist()
    assert targets == [1 + 0.5 * 6, 1 + 0.5 * 10, 1, next_episode_reward + 0.5 * 20]


def test_pqn_mixes_its_own_values_into_the_return_until_a_cut():
    pqn = build("pqn", spaces.Discrete(2), gamma=0.5, q_lambda=0.25)
    fill(pqn.actor.head, 0.0, [[1.0], [2.0]])  # The best value is twice the observation.
    allowed = tensor([[[True, True], [True, True], [True, False], [True, True], [True, True]]])
    rollout = Rollout(
        observation={"vector": tensor([[[1.0], [2], [3], [4], [5]]]), "action_mask": allowed},
        action=torch.zeros(1, 5, 1, dtype=torch.long),
        reward=tensor([[1.0, 1, 1, 7, 9]]),
        first=tensor([[True, False, False, True, True]]),
        terminal=tensor([[False, False, False, True, False]]),
        cut=tensor([[False, False, True, True, True]]),
        cut_observation={"vector": tensor([[10.0], [777], [20]])},
        carry=torch.zeros(1, 0),
    )
    third = 1 + 0.5 * 20
    second = 1 + 0.5 * (0.75 * 3 + 0.25 * third)  # Only the worse action is allowed there.
    first = 1 + 0.5 * (0.75 * 4 + 0.25 * second)
    assert pqn.prepare(rollout, pqn.actor).target.tolist() == [first, second, third, 7, 9 + 20]


def test_clipped_surrogate_is_pessimistic():
    ratio, advantage = tensor([1.5, 1.5, 0.5, 0.5]), tensor([1.0, -1, 1, -1])
    assert clipped_surrogate(ratio, advantage, 0.25).item() == (1.25 - 1.5 + 0.5 - 0.75) / 4


def test_sac_losses():
    sac = build("sac", spaces.Box(-1, 1, (1,)), lr=1e-12)  # Temperature 1, and a standard normal.
    for critics, biases in ((sac.critics, (1.0, 2.0)), (sac.target_critics, (9.0, 4.0))):
        for member, bias in zip(critics.members, biases, strict=True):
            fill(member, bias)
    reported = update(sac, batch([[0.0], [0.0]], [[1.0], [3.0]], [0.5, 0.0], weight=[1.0, 0.5]))
    entropy = 0.5 * math.log(2 * math.pi)  # Minus the log-density at zero.
    target = 1 + 0.5 * (4 + entropy)
    by_critic = [((q - target) ** 2 + 0.5 * (q - 3) ** 2) / 2 for q in (1, 2)]
    assert reported["critic_loss"] == pytest.approx(0.5 * sum(by_critic))
    assert reported["actor_loss"] == pytest.approx(-entropy - 1)
    assert reported["priority"] == pytest.approx([target - 1.5, 1.5])
    assert sac.temperature.log_value < 0  # The entropy is above its target of -1.


def test_td3_smooths_clips_takes_the_lower_target_and_delays_its_actor():
    td3 = build("td3", spaces.Box(-1, 1, (1,)), target_noise=1.0, target_noise_clip=0.5)
    fill(td3.target_critics.members[0], 2.0, [0.0, 4.0])
    fill(td3.target_critics.members[1], 50.0)
    fill(td3.critics.members[0], 0.0, [0.0, 1.0])
    steps, actor_biases = batch([[0.0]], [[1.0]], [0.5]), []
    assert td3.target(steps, DrawnNoise([tensor([[3.0]])])).item() == 1 + 0.5 * (2 + 4 * 0.5)
    for _ in range(2):
        update(td3, steps)
        actor_biases.append(td3.actor.head[0].bias.item())
    assert actor_biases == [0, pytest.approx(td3.config.lr, rel=1e-3)]


@pytest.mark.parametrize(("target_noise", "std"), [(None, 0.375), (0.125, 0.125)])
def test_drq_losses(target_noise, std):
    """A quarter of the way, the exploration noise has fallen from 0.5 halfway to 0.25."""
    noises = {"noise_std": 0.5, "final_noise_std": 0.25, "target_noise": target_noise}
    drq = build("drq", spaces.Box(-1, 1, (1,)), lr=1e-12, policy_delay=1, **noises)
    fill(drq.actor.head, math.atanh(0.25))  # There is no target actor: this one serves both.
    fill(drq.target_critics.members[0], 50.0)
    fill(drq.target_critics.members[1], 2.0, [0.0, 4.0])
    fill(drq.critics.members[0], 9.0)
    fill(drq.critics.members[1], 1.0, [0.0, 2.0])
    noise = DrawnNoise([tensor([[1.0]]), tensor([[-1.0]])])
    reported = drq.update(batch([[0.0]], [[1.0]], [0.5]), noise, tensor(0.25))
    target = 1 + 0.5 * (2 + 4 * (0.25 + std))
    assert reported["critic_loss"].item() == pytest.approx((9 - target) ** 2 + (1 - target) ** 2)
    assert reported["actor_loss"].item() == pytest.approx(-(1 + 2 * (0.25 - 0.375)))
    assert not any("target_head" in name for name in drq.state_dict())


def test_ornstein_uhlenbeck_noise_remembers():
    td3 = build("td3", spaces.Box(-1, 1, (1,)), noise="ou", noise_std=0.25, ou_theta=0.5)
    action, carry = td3.actor(
        {"vector": torch.ones(1, 1)}, DrawnNoise([tensor([[1.0]])]), tensor([[0.5]])
    )
    assert action.item() == carry.item() == 0.5 * 0.5 + 0.25


@pytest.mark.parametrize(
    ("settings", "mask", "next_value"),
    [
        ({"double": True}, None, 4),
        ({"double": False}, None, 8),
        ({"double": False}, [[True, True, False]], 4),
        ({"double": True}, [[False, True, True]], 8),
        ({"head_target": "mean"}, [[True, True, False]], 3),
    ],
)
def test_dqn_targets(settings, mask, next_value):
    dqn = build("dqn", spaces.Discrete(3), dueling=False, **settings)
    fill(dqn.actor.values, [3.0, 1.0, 2.0])
    fill(dqn.target_values, [4.0, 2.0, 8.0])
    reported = update(dqn, batch([[1]], [[1.0]], [0.5], mask=mask))
    assert reported["loss"] == (1 + 0.5 * next_value - 1) - 0.5  # Huber's linear part.


def test_dueling_heads_learn_their_own_rewards_and_act_on_their_sum():
    dqn = build("dqn", spaces.Discrete(2), reward_size=2, double=False)
    for network in (dqn.actor.values, dqn.target_values):
        fill(network, [10.0, 3, 1, 20, 0, 6])  # Each head: the state's value, then two advantages.
    steps = batch([[0]], [[1.0, 2.0]], [0.5])
    assert dqn.actor.values(steps.observation).tolist() == [[[11, 9], [17, 23]]]
    assert dqn.target(steps).tolist() == [[1 + 5.5, 2 + 11.5]]
    assert dqn.actor(steps.observation, None, torch.zeros(1, 0))[0].item() == 1


def test_distributions_agree_with_torch():
    mean, log_std, noise = tensor([[0.3, -1.0]]), tensor([[-0.5, 0.2]]), tensor([[1.2, -0.4]])
    normal, ours = torch.distributions.Normal(mean, log_std.exp()), Gaussian(mean, log_std)
    action, log_prob = ours.squashed_sample(DrawnNoise([noise]))
    squashed = torch.distributions.TransformedDistribution(
        normal, torch.distributions.TanhTransform()
    )
    torch.testing.assert_close(log_prob, squashed.log_prob(action).sum(-1))
    torch.testing.assert_close(ours.log_prob(noise), normal.log_prob(noise).sum(-1))
    torch.testing.assert_close(ours.entropy(), normal.entropy().sum(-1))


def test_masked_choices_have_no_probability_and_no_entropy():
    logits = tensor([0.0, 9.0, math.log(3), 0.0, 0.0]).expand(4000, 5)
    choices = Choices(logits, (3, 2), tensor([True, False, True, True, True]))
    drawn = choices.sample(
        DrawnNoise([torch.rand(4000, 5, generator=torch.Generator().manual_seed(0))])
    )
    assert np.bincount(drawn[:, 0]) / 4000 == pytest.approx([0.25, 0, 0.75], abs=0.03)
    assert choices.log_prob(tensor([[2, 1]]).expand(4000, 2))[0].exp() == pytest.approx(0.75 * 0.5)
    assert choices.entropy()[0] == pytest.approx(0.5623 + math.log(2), abs=1e-4)


def test_adam_agrees_with_torch():
    torch.manual_seed(0)
    ours, theirs, inputs = nn.Linear(3, 2), nn.Linear(3, 2), torch.randn(20, 8, 3)
    theirs.load_state_dict(ours.state_dict())
    adam = Adam(ours, lr=0.01, weight_decay=0.1, max_grad_norm=0.5)
    reference = torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=0.1)
    for values in inputs:
        adam.step(ours(values).exp().sum(), when=tensor(False))
        adam.step(ours(values).square().mean())
        reference.zero_grad()
        theirs(values).square().mean().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_random_shift_moves_whole_pixels_and_repeats_the_edge():
    image = torch.arange(16.0).view(1, 1, 4, 4)
    shifted = random_shift(image, 0.25, DrawnNoise([tensor([[0.99]]), tensor([[0.0]])]))
    assert shifted[0, 0].tolist() == [
        [4, 4, 5, 6],
        [8, 8, 9, 10],
        [12, 12, 13, 14],
        [12, 12, 13, 14],
    ]


@pytest.mark.parametrize("name", ["sac", "td3"])
def test_an_annealed_learning_rate_falls_with_the_run(name):
    algorithm = build(name, spaces.Box(-1, 1, (1,)), lr=0.01, lr_schedule="linear")
    algorithm.update(batch([[0.0]], [[5.0]], [0.0]), RehearsalNoise(), tensor(0.75))
    # Adam's first step is as long as its learning rate.
    assert algorithm.critics.members[0][0].bias.item() == pytest.approx(0.0025)
