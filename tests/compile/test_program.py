"""A recorded program does what its network does, or says why there is none."""

import numpy as np
import pytest
import torch
from helpers import ENV_FOR, TASKS, plan_for, tiny
from torch import nn

from rlrun.compile.program import Program
from rlrun.nets.noise import DrawnNoise, RehearsalNoise
from rlrun.policy.network import PolicyNetwork, to_arrays
from rlrun.policy.player import Player

NETWORKS = {algo: tiny(algo) for algo in ENV_FOR} | {
    "residual": tiny("sac", algo__residual=True, algo__hidden=[600]),
    "ou": tiny("td3", algo__noise="ou", obs__frame_stack=3),
    "lstm": tiny("ppo", algo__recurrent="lstm", algo__prev_actions=2),
    "gru": tiny("ppo", algo__recurrent="gru", env="Pendulum-v1"),
    "masked": tiny("dqn", env="Taxi-v4"),
    "heads": tiny("dqn", env="rlrun/Fruit-v0"),
    "tuple": tiny("ppo", env="Blackjack-v1"),
    "image": tiny("drq", env=f"{TASKS}:Spot", env_args={"discrete": False}),
}


@pytest.mark.parametrize("sampling", [False, True, "compiled"])
@pytest.mark.parametrize("name", NETWORKS)
def test_every_built_in_network_acts_as_torch_has_it_after_its_weights_change(name, sampling):
    plan, rng = plan_for(NETWORKS[name]), np.random.default_rng(0)
    network = PolicyNetwork(plan.config, plan.task.spec).requires_grad_(False)
    player = Player(PolicyNetwork(plan.config, plan.task.spec), 40)
    assert (way := player.prepare(bool(sampling))).problem is None
    if sampling == "compiled":
        player.compile()
        assert (way.run.__name__ == "natively") == (name != "heads")  # Its features gather.
    for seed in range(3):
        for values in to_arrays(network).values():
            values[...] = rng.uniform(-0.3, 0.5, values.shape).astype(values.dtype)
        player.load(to_arrays(network))
        for values in (*player.seen.values(), player.carry):
            values[...] = rng.uniform(0, 3, values.shape).astype(values.dtype)
        seen = {key: torch.tensor(values) for key, values in player.seen.items()}
        network(seen, rehearsal := RehearsalNoise(), carry := torch.tensor(player.carry))
        noise = DrawnNoise(rehearsal.draw(np.random.default_rng(seed))) if sampling else None
        actions, carry = network(seen, noise, carry)
        found = player.act(np.random.default_rng(seed) if sampling else None)
        np.testing.assert_allclose(found, actions, rtol=1e-3, atol=1e-4)
        np.testing.assert_allclose(player.carry, carry, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.tensor([1.0, 2.0, 3.0]).add_(x[0]),
        lambda x: torch.zeros(2, 3).index_add_(0, torch.tensor([1, 1]), x),
        lambda x: (2 * x).t_().unsqueeze_(0).mul_(x.t()),
        lambda x: x[torch.tensor([1, 0])].sum(0) / 3 - x.mean(1, keepdim=True),
        lambda x: torch.where(x < 0.5, x, 7).clamp(max=5).softmax(1).max(1).indices,
        lambda x: torch.cat([x.long(), x.double()], 1).div(2, rounding_mode="floor"),
        lambda x: (1 - x).add(x, alpha=3).relu_().half().float().t().reshape(-1),
        lambda x: nn.functional.linear(x.t().contiguous().t(), torch.eye(3), x[0]).argmax(),
    ],
)
def test_any_operation_is_repeated_on_new_values(function):
    inputs = torch.zeros(2, 3)
    program = Program(lambda: (function(inputs),), [], by_row=False)
    for seed in range(3):
        inputs.copy_(3 * torch.rand(2, 3, generator=torch.Generator().manual_seed(seed)))
        program.run()
        torch.testing.assert_close(program.outputs[0], function(inputs))


class Odd(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.calls = 0


class Branching(Odd):
    def forward(self, observation):
        return observation["vector"] * (1 if observation["vector"].sum() > 0 else -1)


class InNumpy(Odd):
    def forward(self, observation):
        return torch.from_numpy(np.sin(observation["vector"].numpy()))


class Counting(Odd):
    def forward(self, observation):
        self.calls += 1
        return observation["vector"] * self.calls


class Noisy(Odd):
    def forward(self, observation):
        return observation["vector"] + torch.tensor(np.random.random(3), dtype=torch.float32)


@pytest.mark.parametrize(
    ("encoder", "reason"),
    [
        (Branching, "depends on a tensor's values"),
        (InNumpy, "takes values out of torch"),
        (Counting, "changes self.actor.encoder.custom.calls"),
        (Noisy, "draws on numpy's or Python's generator"),
    ],
)
def test_a_network_that_cannot_be_recorded_runs_as_it_is_and_the_run_says_why(encoder, reason):
    plan = plan_for(tiny(algo__encoder=encoder))
    assert any("plain torch" in notice and reason in notice for notice in plan.notices)
    network = PolicyNetwork(plan.config, plan.task.spec)
    player = Player(network, 1)
    for sign in (1, -1) if encoder in (Branching, InNumpy) else ():
        player.seen["observation"][...] = sign
        seen = {"observation": torch.tensor(player.seen["observation"])}
        assert player.act(None) == network(seen, None, torch.zeros(1, 0))[0].numpy()
