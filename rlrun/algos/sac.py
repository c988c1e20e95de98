"""Soft actor-critic, with twin critics and a learned temperature (Haarnoja et al., 2018)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlrun.algos.base import ActorAndCritics, CriticsConfig
from rlrun.algos.costs import lagrangian
from rlrun.algos.prediction import balanced, values_and_hidden
from rlrun.config.fields import Role, setting
from rlrun.data.batches import Batch, Observation
from rlrun.data.spec import MULTIPLIER, Spec
from rlrun.nets.distributions import Gaussian
from rlrun.nets.layers import feed_forward, polyak_update
from rlrun.nets.noise import Noise
from rlrun.nets.optimizer import Adam
from rlrun.nets.recurrent_encoder import carry_size, encoder_for, remember, with_memory

LOG_STD_RANGE = (-10.0, 2.0)


@dataclass(frozen=True)
class SACConfig(CriticsConfig):
    temperature: float = setting(0.2, "Weight of the entropy at first; 0 for none", at_least=0)
    learn_temperature: bool = setting(True, "Adjust it to meet the entropy target")
    target_entropy: float = setting(-1.0, "Entropy target for each action dimension")
    predict_change: bool = setting(
        False, "Have the built-in critics predict the next observation too", Role.SHAPING
    )


class ActorNetwork(nn.Module):
    def __init__(self, config: SACConfig, spec: Spec) -> None:
        super().__init__()
        self.encoder = encoder_for(spec, config)
        self.carry_size = carry_size(self.encoder)
        outputs = 2 * spec.action.size
        self.head = feed_forward(self.encoder.size, config.hidden, outputs, config)

    def distribution(self, features: Tensor) -> Gaussian:
        mean, log_std = self.head(features).chunk(2, dim=-1)
        return Gaussian(mean, log_std.clamp(*LOG_STD_RANGE))

    def forward(
        self, observation: Observation, noise: Noise | None, carry: Tensor
    ) -> tuple[Tensor, Tensor]:
        observation, carry = remember(self.encoder, observation, carry)
        return self.distribution(self.encoder(observation)).sample(noise).tanh(), carry


class Temperature(nn.Module):
    def __init__(self, initial: float) -> None:
        super().__init__()
        self.log_value = nn.Parameter(torch.tensor(math.log(max(initial, 1e-30))))


class SAC(ActorAndCritics):
    Config = SACConfig

    def __init__(self, config: SACConfig, spec: Spec) -> None:
        super().__init__()
        self.config = config
        self.target_entropy = config.target_entropy * spec.action.size
        self.actor = ActorNetwork(config, spec)
        self.add_critics(config, spec, config.predict_change)
        self.temperature = Temperature(config.temperature)
        self.temperature_optimizer = Adam(self.temperature, lr=config.lr)

    def update(self, batch: Batch, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        temperature = self.temperature.log_value.detach().exp()
        lr_scale = self.config.lr_scale(progress)
        batch = with_memory(batch, self)
        actor_features, features = self.features_of_groups(batch.observation)

        values, hidden = values_and_hidden(self.critics, self.predictor, features, batch.action)
        target = self.target(batch, temperature, noise)
        loss = critic_loss = self.critic_loss(batch, values, target)
        optional = self.limit_losses(batch, features)
        cost_loss = sum(optional.values())
        if self.predictor and hidden:
            with torch.no_grad():
                change = self.features_of_groups(batch.next_observation)[1] - features
            optional["prediction_loss"] = self.predictor.loss(hidden, change)
            loss = balanced(critic_loss, optional["prediction_loss"])
        self.critic_optimizer.step(loss + cost_loss, lr_scale)

        features = features.detach()
        action, log_prob = self.actor.distribution(actor_features).squashed_sample(noise)
        value = self.critics(features, action).amin(0)
        if self.limit_critic:
            value = lagrangian(
                value, self.limit_critic(features, action), batch.columns[MULTIPLIER]
            )
        actor_loss = self.actor_loss(batch, action, log_prob, value)
        self.actor_optimizer.step(actor_loss, lr_scale)

        entropy = -log_prob.detach().mean()
        if self.config.learn_temperature:
            self.temperature_optimizer.step(self.temperature_loss(entropy))

        polyak_update(self.target_critics, self.critics, self.config.tau)
        if self.limit_critic:
            self.limit_critic.follow(self.config.tau)
        return optional | {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "value": values.mean(),
            "entropy": entropy,
            "temperature": temperature,
            "priority": (values - target).abs().mean(0),
        }

    def critic_loss(self, batch: Batch, values: Tensor, target: Tensor) -> Tensor:
        """Return the critics' loss. `values` has the shape [critics, batch]."""
        return 0.5 * (batch.weight * (values - target).square()).mean(-1).sum()

    def actor_loss(self, batch: Batch, action: Tensor, log_prob: Tensor, value: Tensor) -> Tensor:
        """Return the actor's loss, given a fresh action and the lowest critic's value of it."""
        return (self.temperature.log_value.detach().exp() * log_prob - value).mean()

    def temperature_loss(self, entropy: Tensor) -> Tensor:
        return self.temperature.log_value * (entropy - self.target_entropy)

    @torch.no_grad()
    def target(self, batch: Batch, temperature: Tensor, noise: Noise) -> Tensor:
        actor_features, features = self.features_of_groups(batch.next_observation)
        action, log_prob = self.actor.distribution(actor_features).squashed_sample(noise)
        soft_value = self.target_critics(features, action).amin(0) - temperature * log_prob
        return batch.reward + batch.discount * soft_value

    def likeliest_action(self, features: Tensor) -> Tensor:
        return self.actor.distribution(features).mean.tanh()
