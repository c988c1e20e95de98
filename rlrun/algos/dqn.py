"""DQN (Mnih et al., 2015), optionally double and dueling, with a head for each reward component.

The heads are the Hybrid Reward Architecture of van Seijen et al. (2017).
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.algos.base import Algorithm, QLearningConfig
from rlrun.algos.greedy import EpsilonGreedy
from rlrun.config.fields import Role, setting
from rlrun.data.batches import Batch, Observation
from rlrun.data.spec import MASK, Spec
from rlrun.data.views import View
from rlrun.nets.distributions import masked, pick
from rlrun.nets.layers import feed_forward, frozen_copy, polyak_update
from rlrun.nets.noise import Noise
from rlrun.nets.optimizer import Adam
from rlrun.nets.recurrent_encoder import carry_size, encoder_for, remember, with_memory


@dataclass(frozen=True)
class DQNConfig(QLearningConfig):
    max_grad_norm: float = setting(10.0, "Limit of the gradient's norm", above=0)
    double: bool = setting(True, "Let the online network choose the target's action")
    dueling: bool = setting(True, "Learn a state's value and advantages", Role.SHAPING)
    target_every: int = setting(
        250, "Updates between moves of the target network", Role.RESUMABLE, at_least=1
    )
    tau: float = setting(1.0, "How far each move goes", above=0, at_most=1)
    epsilon: float = setting(0.05, "Final chance of a random action", at_least=0, at_most=1)
    epsilon_fraction: float = setting(0.2, "Fraction of the run in which it falls from 1", above=0)
    heads: bool = setting(True, "A head for each component of a vector reward", Role.SHAPING)
    head_target: Literal["max", "mean"] = setting("max", "max or mean over the next actions")


class QNetwork(nn.Module):
    def __init__(self, config: DQNConfig, spec: Spec) -> None:
        super().__init__()
        self.dueling, self.heads = config.dueling, spec.reward_size if config.heads else 1
        self.encoder = encoder_for(spec, config)
        outputs = self.heads * (spec.action.counts[0] + config.dueling)
        self.head = feed_forward(self.encoder.size, config.hidden, outputs, config)

    def forward(self, observation: Observation) -> Tensor:
        """Return values [batch, heads, actions]."""
        outputs = self.head(self.encoder(observation)).unflatten(-1, (self.heads, -1))
        if not self.dueling:
            return outputs
        value, advantages = outputs[..., :1], outputs[..., 1:]
        return value + advantages - advantages.mean(-1, keepdim=True)


class ActorNetwork(EpsilonGreedy):
    def __init__(self, config: DQNConfig, spec: Spec) -> None:
        super().__init__()
        self.values = QNetwork(config, spec)
        self.carry_size = carry_size(self.values.encoder)

    def forward(
        self, observation: Observation, noise: Noise | None, carry: Tensor
    ) -> tuple[Tensor, Tensor]:
        observation, carry = remember(self.values.encoder, observation, carry)
        return super().forward(observation, noise, carry)

    def scores(self, observation: Observation) -> Tensor:
        return self.values(observation).sum(1)


class DQN(Algorithm):
    Config = DQNConfig
    actions = "discrete"

    @classmethod
    def data_view(cls, config: DQNConfig) -> View:
        return config.replay_view()

    def __init__(self, config: DQNConfig, spec: Spec) -> None:
        super().__init__()
        self.config = config
        self.actor = ActorNetwork(config, spec)
        self.target_values = frozen_copy(self.actor.values)
        decay, limit = config.weight_decay, config.max_grad_norm
        self.optimizer = Adam(self.actor, lr=config.lr, weight_decay=decay, max_grad_norm=limit)

    def inherit(self) -> None:
        self.actor.epsilon.fill_(self.config.epsilon)
        polyak_update(self.target_values, self.actor.values, 1.0)

    def update(self, batch: Batch, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        config, batch = self.config, with_memory(batch, self)
        values = pick(self.actor.values(batch.observation), batch.action)
        target = self.target(batch)
        loss = self.loss(batch, values, target)
        self.optimizer.step(loss, config.lr_scale(progress))

        due = self.optimizer.steps % config.target_every == 0
        polyak_update(self.target_values, self.actor.values, due * config.tau)
        self.actor.lower_epsilon(config.epsilon, progress / config.epsilon_fraction)
        return {
            "loss": loss,
            "value": values.sum(-1).mean(),
            "epsilon": self.actor.epsilon,
            "priority": (values - target).abs().sum(-1),
        }

    def loss(self, batch: Batch, values: Tensor, target: Tensor) -> Tensor:
        """Return the Huber loss between `values` and `target`, which are both [batch, heads]."""
        losses = functional.huber_loss(values, target, reduction="none").sum(-1)
        return (batch.weight * losses).mean()

    def state_value(self, observation: Observation) -> Tensor:
        return masked(self.actor.scores(observation), observation.get(MASK)).amax(-1)

    def action_value(self, observation: Observation, action: Tensor) -> Tensor:
        return pick(self.actor.values(observation), action).sum(-1)

    @torch.no_grad()
    def target(self, batch: Batch) -> Tensor:
        """Return the targets [batch, heads]. Masked actions take no part in the next value."""
        observation = batch.next_observation
        values = self.target_values(observation)
        allowed = observation[MASK].unsqueeze(1) if MASK in observation else None
        if self.config.head_target == "mean":
            weights = torch.ones_like(values) if allowed is None else allowed.float()
            next_value = (weights * values).sum(-1) / weights.sum(-1)
        else:
            chooser = self.actor.values(observation) if self.config.double else values
            next_value = pick(values, masked(chooser, allowed).argmax(-1))
        rewards = batch.rewards if self.config.heads else batch.reward.unsqueeze(-1)
        return rewards + batch.discount.unsqueeze(-1) * next_value
