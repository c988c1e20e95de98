"""Acting on action values, as DQN and PQN do."""

import torch
from torch import Tensor, nn

from rlrun.data.batches import Observation
from rlrun.data.spec import MASK
from rlrun.nets.distributions import masked
from rlrun.nets.noise import Noise


class EpsilonGreedy(nn.Module):
    """Takes the allowed action that `scores` highest or, with the chance `epsilon`, any."""

    epsilon: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("epsilon", torch.tensor(1.0))

    def scores(self, observation: Observation) -> Tensor:
        raise NotImplementedError

    def forward(
        self, observation: Observation, noise: Noise | None, carry: Tensor
    ) -> tuple[Tensor, Tensor]:
        scores = self.scores(observation)
        if noise is not None:
            explores = noise.uniform((scores.shape[0], 1)) < self.epsilon
            scores = torch.where(explores, noise.uniform(scores.shape), scores)
        return masked(scores, observation.get(MASK)).argmax(-1, keepdim=True), carry

    def lower_epsilon(self, final: float, share: Tensor) -> None:
        """Lower epsilon from 1 toward `final`, by this share of the way."""
        self.epsilon.copy_(1 + (final - 1) * share.clamp(max=1))
