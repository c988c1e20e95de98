"""An algorithm of your own: truncated quantile critics (Kuznetsov et al., 2020).

rlrun train env=Pendulum-v1 algo=examples/tqc.py:TQC steps=1e4
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlrun import parts
from rlrun.parts import setting


@dataclass(frozen=True)
class TQCConfig(parts.OffPolicyConfig):
    lr: float = setting(1e-3, "Adam's learning rate", above=0)
    batch_size: int = setting(64, "Steps in one update", at_least=1)
    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers", at_least=1)
    critics: int = setting(2, "Critics", at_least=1)
    quantiles: int = setting(15, "Quantiles that each critic learns", at_least=2)
    dropped: int = setting(1, "Highest quantiles dropped from the target, per critic", at_least=0)
    tau: float = setting(0.005, "Rate at which target networks follow", above=0, at_most=1)


class Actor(nn.Module):
    def __init__(self, config: TQCConfig, spec: parts.Spec) -> None:
        super().__init__()
        self.layers = parts.mlp(spec.vector_size, config.hidden, 2 * spec.action.size)

    def distribution(self, observation: parts.Observation) -> parts.Gaussian:
        mean, log_std = self.layers(observation["vector"]).chunk(2, dim=-1)
        return parts.Gaussian(mean, log_std.clamp(-10, 2))

    def forward(
        self, observation: parts.Observation, noise: parts.Noise | None, carry: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.distribution(observation).sample(noise).tanh(), carry


class Critics(nn.ModuleList):
    def forward(self, observation: parts.Observation, action: Tensor) -> Tensor:
        """Quantiles [batch, critics, quantiles]."""
        inputs = torch.cat([observation["vector"], action], dim=-1)
        return torch.stack([critic(inputs) for critic in self], dim=1)


class TQC(nn.Module):
    Config = TQCConfig
    actions = "continuous"

    def __init__(self, config: TQCConfig, spec: parts.Spec) -> None:
        super().__init__()
        self.config, self.target_entropy = config, -spec.action.size
        self.actor = Actor(config, spec)
        shape = (spec.vector_size + spec.action.size, config.hidden, config.quantiles)
        self.critics = Critics(parts.mlp(*shape) for _ in range(config.critics))
        self.target_critics = parts.frozen_copy(self.critics)
        self.log_temperature = nn.ParameterList([torch.tensor(-1.5)])
        self.critic_optimizer = parts.Adam(self.critics, lr=config.lr)
        self.actor_optimizer = parts.Adam(self.actor, self.log_temperature, lr=config.lr)

    def update(self, batch: parts.Batch, noise: parts.Noise, progress: Tensor) -> dict[str, Tensor]:
        config, temperature = self.config, self.log_temperature[0].detach().exp()
        with torch.no_grad():
            action, log_prob = self.actor.distribution(batch.next_observation).squashed_sample(
                noise
            )
            pooled = self.target_critics(batch.next_observation, action).flatten(1).sort().values
            kept = pooled[:, : config.critics * (config.quantiles - config.dropped)]
            soft = kept - temperature * log_prob[:, None]
            target = batch.reward[:, None] + batch.discount[:, None] * soft

        # [batch, critics, quantiles, targets]
        errors = target[:, None, None] - self.critics(batch.observation, batch.action)[..., None]
        levels = (torch.arange(config.quantiles, device=errors.device) + 0.5) / config.quantiles
        huber = torch.where(errors.abs() > 1, errors.abs() - 0.5, 0.5 * errors.square())
        losses = ((levels[:, None] - (errors < 0).float()).abs() * huber).mean((1, 2, 3))
        critic_loss = (batch.weight * losses).mean()
        self.critic_optimizer.step(critic_loss)

        action, log_prob = self.actor.distribution(batch.observation).squashed_sample(noise)
        value = self.critics(batch.observation, action).mean()
        excess_entropy = -log_prob.detach().mean() - self.target_entropy
        actor_loss = temperature * log_prob.mean() - value
        self.actor_optimizer.step(actor_loss + self.log_temperature[0] * excess_entropy)

        parts.polyak_update(self.target_critics, self.critics, config.tau)
        return {"critic_loss": critic_loss, "value": value, "priority": losses}
