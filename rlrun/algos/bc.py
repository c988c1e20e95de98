"""Behaviour cloning: the policy under which the recorded actions are most likely."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlrun.algos.base import LR_SCHEDULES, Algorithm, LrSchedule, ReplayedConfig
from rlrun.config.fields import setting
from rlrun.data.batches import Batch, Observation
from rlrun.data.spec import MASK, Spec
from rlrun.data.views import View
from rlrun.nets.distributions import Distribution, over_actions
from rlrun.nets.layers import feed_forward
from rlrun.nets.noise import Noise
from rlrun.nets.optimizer import Adam
from rlrun.nets.recurrent_encoder import carry_size, encoder_for, remember, with_memory

LOG_STD_RANGE = (-5.0, 2.0)


@dataclass(frozen=True)
class BCConfig(ReplayedConfig):
    lr_schedule: LrSchedule = setting("cosine", LR_SCHEDULES)


class ClonedActor(nn.Module):
    def __init__(self, config: ReplayedConfig, spec: Spec) -> None:
        super().__init__()
        self.action, self.encoder = spec.action, encoder_for(spec, config)
        self.carry_size = carry_size(self.encoder)
        outputs = spec.action.floats + sum(spec.action.counts)
        self.head = feed_forward(self.encoder.size, config.hidden, outputs, config)
        if spec.action.floats:
            self.log_std = nn.Parameter(torch.zeros(spec.action.floats))

    def distribution(self, features: Tensor, observation: Observation) -> Distribution:
        log_std = self.log_std.clamp(*LOG_STD_RANGE) if self.action.floats else None
        mask = observation.get(MASK)
        return over_actions(self.head(features), log_std, self.action, mask, self.action.bounded)

    def forward(
        self, observation: Observation, noise: Noise | None, carry: Tensor
    ) -> tuple[Tensor, Tensor]:
        observation, carry = remember(self.encoder, observation, carry)
        return self.distribution(self.encoder(observation), observation).sample(noise), carry


class BC(Algorithm):
    Config = BCConfig
    actions = "any"
    only_imitates = True

    @classmethod
    def data_view(cls, config: BCConfig) -> View:
        return config.replay_view()

    def __init__(self, config: BCConfig, spec: Spec) -> None:
        super().__init__()
        self.config, self.actor = config, ClonedActor(config, spec)
        self.optimizer = Adam(self.actor, lr=config.lr, weight_decay=config.weight_decay)

    def update(self, batch: Batch, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        batch = with_memory(batch, self)
        policy = self.actor.distribution(self.actor.encoder(batch.observation), batch.observation)
        loss = self.actor_loss(batch, policy.log_prob(batch.action))
        self.optimizer.step(loss, self.config.lr_scale(progress))
        return {"actor_loss": loss, "entropy": policy.entropy().mean()}

    def actor_loss(self, batch: Batch, log_prob: Tensor) -> Tensor:
        """Return the actor's loss, given the log-probabilities of the recorded actions."""
        return -log_prob.mean()
