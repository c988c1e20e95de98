"""TD3 (Fujimoto et al., 2018). With one critic, no smoothing and no delay, it is DDPG."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from rlrun.algos.base import ActorAndCritics, CriticsConfig
from rlrun.algos.costs import lagrangian
from rlrun.config.fields import Role, setting
from rlrun.data.batches import Batch, Observation
from rlrun.data.spec import MULTIPLIER, Spec
from rlrun.nets.layers import feed_forward, frozen_copy, polyak_update
from rlrun.nets.noise import Noise
from rlrun.nets.recurrent_encoder import carry_size, encoder_for, remember, with_memory


@dataclass(frozen=True)
class TD3Config(CriticsConfig):
    policy_delay: int = setting(
        2, "Updates for each one of the actor and targets", Role.RESUMABLE, at_least=1
    )
    noise: Literal["gaussian", "ou"] = setting("gaussian", "gaussian or ou (Ornstein-Uhlenbeck)")
    noise_std: float = setting(
        0.2, "Exploration noise, for actions in [-1, 1]", Role.RESUMABLE, at_least=0
    )
    ou_theta: float = setting(0.15, "Pull of ou noise toward zero, each step", above=0, at_most=1)
    target_noise: float = setting(0.2, "Noise that smooths target actions", at_least=0)
    target_noise_clip: float = setting(0.5, "Its limit", at_least=0)


class ActorNetwork(nn.Module):
    noise_std: Tensor

    def __init__(self, config: TD3Config, spec: Spec) -> None:
        super().__init__()
        self.encoder = encoder_for(spec, config)
        layers = feed_forward(self.encoder.size, config.hidden, spec.action.size, config)
        self.head = layers.append(nn.Tanh())
        self.register_buffer("noise_std", torch.tensor(config.noise_std))
        # Ornstein-Uhlenbeck noise remembers its last value, which follows the memory in the carry.
        self.carry_parts = carry_size(self.encoder), spec.action.size * (config.noise == "ou")
        self.carry_size = sum(self.carry_parts)
        self.persistence = 1 - config.ou_theta

    def forward(
        self, observation: Observation, noise: Noise | None, carry: Tensor
    ) -> tuple[Tensor, Tensor]:
        has_both = carry is not None and all(self.carry_parts)
        memory, offset = carry.split(self.carry_parts, dim=1) if has_both else (carry, carry)
        observation, memory = remember(self.encoder, observation, memory)
        action = self.head(self.encoder(observation))
        if noise is not None:
            drawn = self.noise_std * noise.normal(action.shape)
            offset = self.persistence * offset + drawn if self.carry_parts[1] else drawn
            action = (action + offset).clamp(-1, 1)
        if has_both:
            return action, torch.cat([memory, offset], dim=1)
        return action, offset if self.carry_parts[1] else memory


class TD3(ActorAndCritics):
    Config = TD3Config
    has_target_actor = True

    def __init__(self, config: TD3Config, spec: Spec) -> None:
        super().__init__()
        self.config = config
        self.actor = ActorNetwork(config, spec)
        self.add_critics(config, spec)
        if self.has_target_actor:
            self.target_head = frozen_copy(self.actor.head)

    def inherit(self) -> None:
        if self.has_target_actor:
            polyak_update(self.target_head, self.actor.head, 1.0)

    def update(self, batch: Batch, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        self.actor.noise_std.fill_(self.exploration(progress))
        lr_scale = self.config.lr_scale(progress)
        batch = with_memory(batch, self)
        actor_features, features = self.features_of_groups(batch.observation)

        values, target = self.critics(features, batch.action), self.target(batch, noise)
        critic_loss = self.critic_loss(batch, values, target)
        cost_losses = self.limit_losses(batch, features)
        self.critic_optimizer.step(sum(cost_losses.values(), critic_loss), lr_scale)

        # A compiled update cannot skip work, so a delayed step is computed and not applied.
        due = self.critic_optimizer.steps % self.config.policy_delay == 0
        features, action = features.detach(), self.actor.head(actor_features)
        value = self.policy_value(features, action, noise)
        if self.limit_critic:
            value = lagrangian(
                value, self.limit_critic(features, action), batch.columns[MULTIPLIER]
            )
        actor_loss = self.actor_loss(batch, action, value)
        self.actor_optimizer.step(actor_loss, lr_scale, when=due)

        polyak_update(self.target_critics, self.critics, due * self.config.tau)
        if self.has_target_actor:
            polyak_update(self.target_head, self.actor.head, due * self.config.tau)
        if self.limit_critic:
            self.limit_critic.follow(due * self.config.tau)
        return cost_losses | {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "value": values.mean(),
            "priority": (values - target).abs().mean(0),
        }

    def critic_loss(self, batch: Batch, values: Tensor, target: Tensor) -> Tensor:
        """Return the critics' loss. `values` has the shape [critics, batch]."""
        return (batch.weight * (values - target).square()).mean(-1).sum()

    def actor_loss(self, batch: Batch, action: Tensor, value: Tensor) -> Tensor:
        return -value.mean()

    @torch.no_grad()
    def target(self, batch: Batch, noise: Noise) -> Tensor:
        actor_features, features = self.features_of_groups(batch.next_observation)
        value = self.target_critics(features, self.target_action(actor_features, noise)).amin(0)
        return batch.reward + batch.discount * value

    def likeliest_action(self, features: Tensor) -> Tensor:
        return self.actor.head(features)

    def exploration(self, progress: Tensor) -> Tensor | float:
        return self.config.noise_std

    def target_action(self, features: Tensor, noise: Noise) -> Tensor:
        return self.smoothed(self.target_head(features), self.config.target_noise, noise)

    def policy_value(self, features: Tensor, action: Tensor, noise: Noise) -> Tensor:
        return self.critics.members[0](torch.cat([features, action], dim=-1)).squeeze(-1)

    def smoothed(self, action: Tensor, std: Tensor | float, noise: Noise) -> Tensor:
        """Add clipped noise to `action`, within its range.

        Its gradient passes through unchanged.
        """
        limit = self.config.target_noise_clip
        offset = (std * noise.normal(action.shape)).clamp(-limit, limit)
        return action + ((action + offset).clamp(-1, 1) - action).detach()
