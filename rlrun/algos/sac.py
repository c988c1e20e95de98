"""Soft actor-critic, with twin critics and a learned temperature (Haarnoja et al., 2018)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlrun.algos.base import Algorithm, CriticsConfig
from rlrun.config.fields import setting
from rlrun.core.batches import Batch, Observation
from rlrun.core.spec import Spec
from rlrun.nets.distributions import Gaussian
from rlrun.nets.encoders import Encoder
from rlrun.nets.layers import Critics, feed_forward, frozen_copy, polyak_update
from rlrun.nets.noise import Noise
from rlrun.nets.optimizer import Adam

LOG_STD_RANGE = (-10.0, 2.0)


@dataclass(frozen=True)
class SACConfig(CriticsConfig):
    temperature: float = setting(0.2, "Weight of the entropy at first; 0 for none", at_least=0)
    learn_temperature: bool = setting(True, "Adjust it to meet the entropy target")
    target_entropy: float = setting(-1.0, "Entropy target for each action dimension")


class ActorNetwork(nn.Module):
    def __init__(self, config: SACConfig, spec: Spec) -> None:
        super().__init__()
        self.encoder = Encoder(spec, config)
        outputs = 2 * spec.action.size
        self.head = feed_forward(self.encoder.size, config.hidden, outputs, config.residual)

    def distribution(self, features: Tensor) -> Gaussian:
        mean, log_std = self.head(features).chunk(2, dim=-1)
        return Gaussian(mean, log_std.clamp(*LOG_STD_RANGE))

    def forward(
        self, observation: Observation, noise: Noise | None, carry: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.distribution(self.encoder(observation)).sample(noise).tanh(), carry


class Temperature(nn.Module):
    def __init__(self, initial: float) -> None:
        super().__init__()
        self.log_value = nn.Parameter(torch.tensor(math.log(max(initial, 1e-30))))


class SAC(Algorithm):
    Config = SACConfig
    actions = "continuous"

    def __init__(self, config: SACConfig, spec: Spec) -> None:
        super().__init__()
        self.config = config
        self.target_entropy = config.target_entropy * spec.action.size
        self.actor = ActorNetwork(config, spec)
        inputs = self.actor.encoder.size + spec.action.size
        hidden = config.critic_hidden or config.hidden
        self.critics = Critics(config.critics, inputs, hidden, config.residual)
        self.target_critics = frozen_copy(self.critics)
        self.temperature = Temperature(config.temperature)
        lr, decay = config.lr, config.weight_decay
        # Only the critics train the encoder: the actor's gradient would blur its features.
        self.critic_optimizer = Adam(self.critics, self.actor.encoder, lr=lr, weight_decay=decay)
        self.actor_optimizer = Adam(self.actor.head, lr=lr, weight_decay=decay)
        self.temperature_optimizer = Adam(self.temperature, lr=lr)

    def update(self, batch: Batch, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        temperature = self.temperature.log_value.detach().exp()
        lr_scale = 1 - progress * self.config.anneal_lr
        features = self.actor.encoder(batch.observation)

        values = self.critics(features, batch.action)
        errors = values - self.target(batch, temperature, noise)
        critic_loss = 0.5 * (batch.weight * errors.square()).mean(-1).sum()
        self.critic_optimizer.step(critic_loss, lr_scale)

        features = features.detach()
        action, log_prob = self.actor.distribution(features).squashed_sample(noise)
        actor_loss = (temperature * log_prob - self.critics(features, action).amin(0)).mean()
        self.actor_optimizer.step(actor_loss, lr_scale)

        entropy = -log_prob.detach().mean()
        if self.config.learn_temperature:
            excess = entropy - self.target_entropy
            self.temperature_optimizer.step(self.temperature.log_value * excess)

        polyak_update(self.target_critics, self.critics, self.config.tau)
        return {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "value": values.mean(),
            "entropy": entropy,
            "temperature": temperature,
            "priority": errors.abs().mean(0),
        }

    @torch.no_grad()
    def target(self, batch: Batch, temperature: Tensor, noise: Noise) -> Tensor:
        features = self.actor.encoder(batch.next_observation)
        action, log_prob = self.actor.distribution(features).squashed_sample(noise)
        soft_value = self.target_critics(features, action).amin(0) - temperature * log_prob
        return batch.reward + batch.discount * soft_value
