"""Implicit Q-learning (Kostrikov et al., 2021), which values only actions that were recorded."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlrun.algos.base import LR_SCHEDULES, Algorithm, CriticsConfig, LrSchedule
from rlrun.algos.bc import ClonedActor
from rlrun.config.fields import setting
from rlrun.data.batches import Batch, Observation
from rlrun.data.spec import Spec
from rlrun.data.views import View
from rlrun.nets.encoders import Encoder
from rlrun.nets.features import OneHot
from rlrun.nets.layers import Critics, feed_forward, frozen_copy, polyak_update
from rlrun.nets.noise import Noise
from rlrun.nets.optimizer import Adam
from rlrun.nets.recurrent_encoder import encoder_for, with_memory


@dataclass(frozen=True)
class IQLConfig(CriticsConfig):
    expectile: float = setting(0.7, "Of action values, for a state's value", above=0, below=1)
    beta: float = setting(3.0, "How much better actions count for more; 0 clones", at_least=0)
    max_weight: float = setting(100.0, "Limit of an action's weight", above=0)
    lr_schedule: LrSchedule = setting("cosine", LR_SCHEDULES)


class IQL(Algorithm):
    Config = IQLConfig
    actions = "any"

    @classmethod
    def data_view(cls, config: IQLConfig) -> View:
        return config.replay_view(critic=True)

    def __init__(self, config: IQLConfig, spec: Spec) -> None:
        super().__init__()
        self.config, self.action, self.actor = config, spec.action, ClonedActor(config, spec)
        self.one_hot = OneHot(spec.action.counts) if spec.action.counts else None
        # Critics that see the actor's keys share its encoder too.
        self.group_encoder = encoder_for(spec.critic, config) if spec.has_own_critic else None
        features, hidden = self._critics_encoder.size, config.critic_hidden or config.hidden
        inputs = features + spec.action.floats + sum(spec.action.counts)
        self.critics = Critics(config.critics, inputs, hidden, config)
        self.target_critics = frozen_copy(self.critics)
        self.baseline = feed_forward(features, hidden, 1, config)
        learned = filter(None, (self.actor, self.group_encoder, self.critics, self.baseline))
        self.optimizer = Adam(*learned, lr=config.lr, weight_decay=config.weight_decay)

    def update(self, batch: Batch, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        batch = with_memory(batch, self)
        features, action = self._critics_encoder(batch.observation), self.as_input(batch.action)
        with torch.no_grad():
            target = batch.reward + batch.discount * self.state_value(batch.next_observation)
            recorded = self.target_critics(features, action).amin(0)
        values = self.critics(features, action)
        advantage = recorded - self.baseline(features).squeeze(-1)
        own = self.actor.encoder(batch.observation) if self.group_encoder else features
        log_prob = self.actor.distribution(own, batch.observation).log_prob(batch.action)
        losses = {
            "critic_loss": self.critic_loss(batch, values, target),
            "value_loss": self.value_loss(batch, advantage),
            "actor_loss": self.actor_loss(batch, log_prob, advantage.detach()),
        }
        self.optimizer.step(torch.stack([*losses.values()]).sum(), self.config.lr_scale(progress))
        polyak_update(self.target_critics, self.critics, self.config.tau)
        return losses | {"value": values.mean(), "priority": (values - target).abs().mean(0)}

    def critic_loss(self, batch: Batch, values: Tensor, target: Tensor) -> Tensor:
        """Return the critics' loss. `values` has the shape [critics, batch]."""
        return (batch.weight * (values - target).square()).mean(-1).sum()

    def value_loss(self, batch: Batch, advantage: Tensor) -> Tensor:
        lean = (self.config.expectile - (advantage < 0).float()).abs()
        return (batch.weight * lean * advantage.square()).mean()

    def actor_loss(self, batch: Batch, log_prob: Tensor, advantage: Tensor) -> Tensor:
        """Return the actor's loss, given the log-probabilities of the recorded actions."""
        weight = (self.config.beta * advantage).exp().clamp(max=self.config.max_weight)
        return -(batch.weight * weight * log_prob).mean()

    def state_value(self, observation: Observation) -> Tensor:
        return self.baseline(self._critics_encoder(observation)).squeeze(-1)

    def action_value(self, observation: Observation, action: Tensor) -> Tensor:
        return self.critics(self._critics_encoder(observation), self.as_input(action)).amin(0)

    def as_input(self, action: Tensor) -> Tensor:
        """Encode actions for the critics: clip continuous values, and make choices one-hot."""
        floats = self.action.floats
        parts = [self.one_hot(action[:, floats:])] if self.one_hot else []
        if floats:
            values = action[:, :floats]
            parts.insert(0, values.clamp(-1, 1) if self.action.bounded else values)
        return torch.cat(parts, dim=-1)

    @property
    def _critics_encoder(self) -> Encoder:
        """The encoder whose features the critics and the baseline take."""
        return self.group_encoder or self.actor.encoder
