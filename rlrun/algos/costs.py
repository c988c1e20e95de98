"""Keeping a cost limit, by trading return against cost at the price of a Lagrange multiplier.

The multiplier comes with each batch, from workers/multiplier.py.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlrun.data.batches import Batch
from rlrun.data.spec import COST
from rlrun.nets.layers import Critics, Design, frozen_copy, polyak_update


def lagrangian(of_reward: Tensor, of_cost: Tensor, multiplier: Tensor) -> Tensor:
    """Combine values or advantages. The divisor keeps their size as the multiplier grows."""
    return (of_reward - multiplier * of_cost) / (1 + multiplier)


class CostCritic(nn.Module):
    """Estimates the discounted cost that follows an action.

    It is one network, since the lower of two would be optimistic about a cost.
    """

    def __init__(self, inputs: int, hidden: Sequence[int], design: Design) -> None:
        super().__init__()
        self.online = Critics(1, inputs, hidden, design)
        self.target = frozen_copy(self.online)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return self.online(features, action)[0]

    def loss(
        self, batch: Batch, features: Tensor, next_features: Tensor, next_action: Tensor
    ) -> Tensor:
        with torch.no_grad():
            target = (
                batch.columns[COST] + batch.discount * self.target(next_features, next_action)[0]
            )
        return 0.5 * (batch.weight * (self(features, batch.action) - target).square()).mean()

    def follow(self, rate: Tensor | float) -> None:
        polyak_update(self.target, self.online, rate)
