"""PPO (Schulman et al., 2017) with generalized advantage estimation, feed-forward or recurrent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from rlrun.algos.base import LR_SCHEDULES, ActivationName, Algorithm, BuiltInConfig, LrSchedule
from rlrun.config.fields import Role, setting
from rlrun.config.schema import OnPolicyConfig
from rlrun.data.batches import Observation, Rollout
from rlrun.data.discounting import sums_ahead
from rlrun.data.spec import MASK, Spec
from rlrun.nets.distributions import Distribution, over_actions
from rlrun.nets.encoders import Encoder
from rlrun.nets.layers import ACTIVATIONS, initialize_orthogonally, mlp
from rlrun.nets.modes import evaluating, modes_of, set_modes, start_training
from rlrun.nets.noise import Noise
from rlrun.nets.optimizer import Adam
from rlrun.nets.recurrent import Memory


@dataclass(frozen=True)
class PPOConfig(BuiltInConfig, OnPolicyConfig):
    activation: ActivationName = setting("tanh", "relu, tanh, elu, silu or gelu")
    gae_lambda: float = setting(0.95, "GAE's trade of bias for variance", at_least=0, at_most=1)
    clip: float = setting(0.2, "How far the probability ratio may leave 1", above=0)
    entropy_bonus: float = setting(0.0, "Weight of the policy's entropy", at_least=0)
    value_weight: float = setting(0.5, "Weight of the value loss", at_least=0)
    max_grad_norm: float = setting(0.5, "Limit of the gradient's norm", above=0)
    normalize_advantages: bool = setting(True, "Standardize advantages in each minibatch")
    lr_schedule: LrSchedule = setting("linear", LR_SCHEDULES)
    log_std: float = setting(-0.5, "Log of the first std of continuous actions in [-1, 1]")
    recurrent: bool | Literal["gru", "lstm"] = setting(
        False, "Memory: gru (or true), or lstm", Role.SHAPING
    )
    memory_size: int = setting(64, "The memory's width", Role.SHAPING, at_least=1, at_most=16_384)

    @property
    def has_memory(self) -> bool:
        return bool(self.recurrent)


class Minibatch(NamedTuple):
    """Sequences [batch, steps, ...]. Without memory, each is a single step."""

    observation: Observation
    first: Tensor
    carry: Tensor  # [batch, size], from before the first step.
    action: Tensor
    log_prob: Tensor
    advantage: Tensor
    value_target: Tensor


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


class ActorCritic(nn.Module):
    def __init__(self, config: PPOConfig, spec: Spec) -> None:
        super().__init__()
        self.action = spec.action
        self.encoder = Encoder(spec, config)
        kind = "gru" if config.recurrent is True else config.recurrent or None
        self.memory = Memory(kind, self.encoder.size, config.memory_size)
        self.carry_size = self.memory.carry_size
        floats, activation = spec.action.floats, ACTIVATIONS[config.activation]
        inputs, outputs = self.memory.size, floats + sum(spec.action.counts)
        self.policy = initialize_orthogonally(mlp(inputs, config.hidden, outputs, activation), 0.01)
        self.value = initialize_orthogonally(mlp(inputs, config.hidden, 1, activation), 1.0)
        if floats:
            self.log_std = nn.Parameter(torch.full((floats,), config.log_std))

    def distribution(self, features: Tensor, observation: Observation) -> Distribution:
        log_std = self.log_std if self.action.floats else None
        return over_actions(self.policy(features), log_std, self.action, observation.get(MASK))

    def forward(
        self, observation: Observation, noise: Noise | None, carry: Tensor
    ) -> tuple[Tensor, Tensor]:
        features, carry = self.memory(self.encoder(observation), carry)
        return self.distribution(features, observation).sample(noise), carry

    def unroll(
        self, observation: Observation, carry: Tensor, first: Tensor
    ) -> tuple[Distribution, Tensor, Tensor]:
        """Return the policy, the values and the carries along sequences [batch, steps, ...]."""
        encode = self.encoder if torch.is_grad_enabled() else self.encoder.in_pieces
        encoded = encode({name: part.flatten(0, 1) for name, part in observation.items()})
        features, carries = self.memory.unroll(encoded.unflatten(0, first.shape), carry, first)
        return self.distribution(features, observation), self.value(features).squeeze(-1), carries


class PPO(Algorithm):
    Config = PPOConfig
    actions = "any"
    _training_modes: Sequence[bool] = ()  # Of the actor's modules.

    def __init__(self, config: PPOConfig, spec: Spec) -> None:
        super().__init__()
        self.config = config
        self.actor = ActorCritic(config, spec)
        self.optimizer = Adam(
            self.actor, lr=config.lr, max_grad_norm=config.max_grad_norm, eps=1e-5
        )

    def train(self, mode: bool = True) -> Self:
        """Keep the actor in eval mode, or dropout and batch norm would move the ratio from 1."""
        if self.actor.training:
            start_training(self.actor)
            self._training_modes = modes_of(self.actor)
        super().train(mode)
        self.actor.eval()
        return self

    @torch.no_grad()
    def prepare(self, rollout: Rollout, behaviour: ActorCritic) -> Minibatch:
        """Return the whole rollout as one minibatch. `behaviour` is the actor that collected it."""
        gamma, first = self.config.gamma, rollout.first
        if self.config.encoder or [*self.actor.buffers()]:
            self._update_statistics(rollout, behaviour)
        policy, values, carries = behaviour.unroll(rollout.observation, rollout.carry, first)
        encoded = behaviour.encoder(rollout.cut_observation)
        after_cuts, _ = behaviour.memory(encoded, carries[rollout.cut])
        next_values = values.roll(-1, dims=1)
        next_values[rollout.cut] = behaviour.value(after_cuts).squeeze(-1)
        errors = rollout.reward + gamma * next_values * ~rollout.terminal - values
        advantage = sums_ahead(errors, rollout.cut, gamma * self.config.gae_lambda)

        def sequences(steps: Tensor) -> Tensor:
            return steps if self.config.recurrent else steps.flatten(0, 1).unsqueeze(1)

        return Minibatch(
            observation={name: sequences(part) for name, part in rollout.observation.items()},
            first=sequences(first),
            carry=rollout.carry if self.config.recurrent else carries.flatten(0, 1),
            action=sequences(rollout.action),
            log_prob=sequences(policy.log_prob(rollout.action)),
            advantage=sequences(advantage),
            value_target=sequences(advantage + values),
        )

    def update(self, batch: Minibatch, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        config = self.config
        policy, values, _ = self.actor.unroll(batch.observation, batch.carry, batch.first)
        advantage = batch.advantage
        if config.normalize_advantages and advantage.numel() > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)

        log_ratio = policy.log_prob(batch.action) - batch.log_prob
        ratio = log_ratio.exp()
        policy_loss = self.policy_loss(batch, policy, ratio, advantage)
        value_loss = self.value_loss(batch, values)
        entropy = policy.entropy().mean()
        loss = policy_loss + config.value_weight * value_loss + self.entropy_loss(entropy)
        self.optimizer.step(loss, config.lr_scale(progress))
        return {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "value": values.mean(),
            "entropy": entropy,
            "kl": (ratio - 1 - log_ratio).mean(),
            "clipped": ((ratio - 1).abs() > config.clip).float().mean(),
        }

    def policy_loss(
        self, batch: Minibatch, policy: Distribution, ratio: Tensor, advantage: Tensor
    ) -> Tensor:
        return -clipped_surrogate(ratio, advantage, self.config.clip)

    def value_loss(self, batch: Minibatch, values: Tensor) -> Tensor:
        return (values - batch.value_target).square().mean()

    def entropy_loss(self, entropy: Tensor) -> Tensor:
        return -self.config.entropy_bonus * entropy

    def state_value(self, observation: Observation) -> Tensor:
        """Return each observation's value in scaled rewards, starting from an empty memory."""
        encoded = self.actor.encoder(observation)
        features, _ = self.actor.memory(
            encoded, encoded.new_zeros(len(encoded), self.actor.carry_size)
        )
        return self.actor.value(features).squeeze(-1)

    def _update_statistics(self, rollout: Rollout, behaviour: ActorCritic) -> None:
        """Show the rollout to the actor in training mode, so that batch norm takes it in.

        The old policy gets the new statistics too, and so differs only by its weights.
        """
        with evaluating(self.actor):
            set_modes(self.actor, self._training_modes)
            self.actor.unroll(rollout.observation, rollout.carry, rollout.first)
        for old, new in zip(behaviour.buffers(), self.actor.buffers(), strict=True):
            old.copy_(new)
