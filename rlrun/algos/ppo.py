"""PPO (Schulman et al., 2017) with generalized advantage estimation, feed-forward or recurrent."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from rlrun.algos.base import LR_SCHEDULES, ActivationName, Algorithm, LrSchedule, MemoryConfig
from rlrun.algos.costs import lagrangian
from rlrun.config.fields import setting
from rlrun.config.schema import OnPolicyConfig
from rlrun.data.batches import Observation, Rollout
from rlrun.data.discounting import sums_ahead
from rlrun.data.spec import COST, MASK, MULTIPLIER, Spec
from rlrun.data.views import Rollouts, View
from rlrun.nets.distributions import Distribution, over_actions
from rlrun.nets.encoders import Encoder
from rlrun.nets.layers import ACTIVATIONS, initialize_orthogonally, mlp
from rlrun.nets.modes import evaluating, modes_of, set_modes, start_training
from rlrun.nets.noise import Noise
from rlrun.nets.optimizer import Adam
from rlrun.nets.recurrent import Memory

_LR_STEP, _LR_RANGE = 1.5, (1e-5, 1e-2)  # Of `desired_kl`, as in rsl_rl (Rudin et al., 2021).


@dataclass(frozen=True)
class PPOConfig(MemoryConfig, OnPolicyConfig):
    activation: ActivationName = setting("tanh", "relu, tanh, elu, silu or gelu")
    gae_lambda: float = setting(0.95, "GAE's trade of bias for variance", at_least=0, at_most=1)
    clip: float = setting(0.2, "How far the probability ratio may leave 1", above=0)
    entropy_bonus: float = setting(0.0, "Weight of the policy's entropy", at_least=0)
    value_weight: float = setting(0.5, "Weight of the value loss", at_least=0)
    max_grad_norm: float = setting(0.5, "Limit of the gradient's norm", above=0)
    normalize_advantages: bool = setting(True, "Standardize advantages in each minibatch")
    lr_schedule: LrSchedule = setting("linear", LR_SCHEDULES)
    log_std: float = setting(-0.5, "Log of the first std of continuous actions in [-1, 1]")
    desired_kl: float | None = setting(None, "Adapt the learning rate to keep this KL", above=0)
    symmetry: bool = setting(False, "Also learn from the environment's mirror of each step")


class Minibatch(NamedTuple):
    """Sequences [batch, steps, ...]. Without memory, each is a single step."""

    observation: Observation
    first: Tensor
    carry: Tensor  # [batch, size], from before the first step.
    action: Tensor
    log_prob: Tensor
    advantage: Tensor
    value_target: Tensor
    cost_target: Tensor | tuple[()] = ()  # With a cost limit.
    mirrored: tuple[Observation, Tensor] | tuple[()] = ()  # The observation and the action.
    acted: Tensor | tuple[()] = ()  # Where it is given and false, a step is only padding.

    def mean(self, values: Tensor) -> Tensor:
        """Return the mean over the steps that are not padding."""
        if isinstance(self.acted, Tensor):
            return (values * self.acted).sum() / self.acted.sum()
        return values.mean()

    def variance(self, values: Tensor) -> Tensor:
        return self.mean((values - self.mean(values)).square()) + 1e-8

    def standardized(self, values: Tensor) -> Tensor:
        if isinstance(self.acted, Tensor):
            values = (values - self.mean(values)) * self.acted
            return values / (self.mean(values.square()).sqrt() + 1e-8)
        return (values - values.mean()) / (values.std() + 1e-8)

    def with_mirrored(self) -> "Minibatch":
        """Append the mirrored steps, which have the same probabilities, advantages and targets."""
        assert self.mirrored, "algo.symmetry needs the mirrored steps from PPO's own prepare."
        own = self._replace(mirrored=())
        other = own._replace(observation=self.mirrored[0], action=self.mirrored[1])
        return tree_map(lambda *halves: torch.cat(halves), own, other)


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def _head(inputs: int, outputs: int, gain: float, config: Any) -> nn.Sequential:
    layers = mlp(inputs, config.hidden, outputs, ACTIVATIONS[config.activation])
    return initialize_orthogonally(layers, gain)


def _encode(encoder: Encoder, observation: Observation, shape: torch.Size) -> Tensor:
    """Encode observations whose leading dimensions have this shape."""
    encode = encoder if torch.is_grad_enabled() else encoder.in_pieces
    flat = {name: part.flatten(0, len(shape) - 1) for name, part in observation.items()}
    return encode(flat).unflatten(0, shape)


class StochasticActor(nn.Module):
    """An encoder, any memory, and a head that gives a distribution over any kind of action."""

    def __init__(self, config: Any, spec: Spec) -> None:
        super().__init__()
        self.action = spec.action
        self.encoder = Encoder(spec, config)
        self.memory = Memory(config.memory_kind, self.encoder.size, config.memory_size)
        self.carry_size = self.memory.carry_size
        floats = spec.action.floats
        self.policy = _head(self.memory.size, floats + sum(spec.action.counts), 0.01, config)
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
    ) -> tuple[Tensor, Tensor]:
        """Return the features and the carries along sequences [batch, steps, ...]."""
        return self.memory.unroll(_encode(self.encoder, observation, first.shape), carry, first)


class ActorCritic(StochasticActor):
    """The policy, with the value function beside it unless that sees other keys."""

    def __init__(self, config: PPOConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        if not spec.has_own_critic:
            self.value = _head(self.memory.size, 1, 1.0, config)


class PrivilegedCritic(nn.Module):
    """A value function of the critic's own keys and of the actor's memory.

    A policy's future depends on what it remembers, so a value of the state alone would be biased
    (Baisero and Amato, 2022).
    """

    def __init__(self, config: PPOConfig, spec: Spec) -> None:
        super().__init__()
        self.encoder = Encoder(spec, config)
        self._memory_size = config.memory_size if config.recurrent else 0
        self.size = self.encoder.size + self._memory_size
        self.value = _head(self.size, 1, 1.0, config)

    def features(self, observation: Observation, actors_features: Tensor) -> Tensor:
        own = _encode(self.encoder, observation, actors_features.shape[:-1])
        if not self._memory_size:
            return own
        return torch.cat([own, actors_features[..., -self._memory_size :]], dim=-1)


class PPO(Algorithm):
    Config = PPOConfig
    actions = "any"
    _training_modes: Sequence[bool] = ()  # Of the actor's modules.
    lr_factor: Tensor  # Of `lr`, with `desired_kl`.

    @classmethod
    def data_view(cls, config: PPOConfig) -> View:
        return Rollouts(critic=True, cost=True, mirrored=config.symmetry)

    def __init__(self, config: PPOConfig, spec: Spec) -> None:
        super().__init__()
        self.config = config
        self.actor = ActorCritic(config, spec)
        self.group_critic = PrivilegedCritic(config, spec.critic) if spec.has_own_critic else None
        inputs = self.group_critic.size if self.group_critic else self.actor.memory.size
        self.limit_critic = _head(inputs, 1, 1.0, config) if spec.has_cost else None
        learned = filter(None, (self.actor, self.group_critic, self.limit_critic))
        self.optimizer = Adam(*learned, lr=config.lr, max_grad_norm=config.max_grad_norm, eps=1e-5)
        if config.desired_kl:
            self.register_buffer("lr_factor", torch.ones(()))

    @property
    def needed_metrics(self) -> dict[str, str]:
        uses = {"desired_kl": "lr", "symmetry": "mirrored_kl"}
        return {f"algo.{key}": metric for key, metric in uses.items() if getattr(self.config, key)}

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
        first = rollout.first
        if self.config.encoder or [*self.actor.buffers()]:
            self._update_statistics(rollout, behaviour)
        features, carries = behaviour.unroll(rollout.observation, rollout.carry, first)
        policy = behaviour.distribution(features, rollout.observation)
        encoded = behaviour.encoder(rollout.cut_observation)
        after_cuts, _ = behaviour.memory(encoded, carries[rollout.cut])
        with evaluating(self.group_critic) if self.group_critic else nullcontext():
            values, costs = self.values_and_costs(behaviour, rollout.observation, features)
            cut_values, cut_costs = self.values_and_costs(
                behaviour, rollout.cut_observation, after_cuts
            )
        advantage = self.generalized_advantage(rollout, rollout.reward, values, cut_values)
        acted = rollout.acted.float() if isinstance(rollout.acted, Tensor) else None
        advantage = advantage if acted is None else advantage * acted
        targets = [advantage + values]
        if self.limit_critic:
            of_cost = self.generalized_advantage(rollout, rollout.columns[COST], costs, cut_costs)
            advantage = lagrangian(advantage, of_cost, rollout.columns[MULTIPLIER])
            targets.append(of_cost + costs)

        def sequences(steps: Tensor) -> Tensor:
            return steps if self.config.recurrent else steps.flatten(0, 1).unsqueeze(1)

        return Minibatch(
            observation={name: sequences(part) for name, part in rollout.observation.items()},
            first=sequences(first),
            carry=rollout.carry if self.config.recurrent else carries.flatten(0, 1),
            action=sequences(rollout.action),
            log_prob=sequences(policy.log_prob(rollout.action)),
            advantage=sequences(advantage),
            value_target=sequences(targets[0]),
            cost_target=sequences(targets[1]) if self.limit_critic else (),
            mirrored=tree_map(sequences, rollout.mirrored),
            acted=() if acted is None else acted,
        )

    def generalized_advantage(
        self, rollout: Rollout, gains: Tensor, values: Tensor, cut_values: Tensor
    ) -> Tensor:
        """Return the generalized advantage of each step, whose `gains` are its rewards or costs."""
        next_values = values.roll(-1, dims=1)
        next_values[rollout.cut] = cut_values
        errors = gains + self.config.gamma * next_values * ~rollout.terminal - values
        return sums_ahead(errors, rollout.cut, self.config.gamma * self.config.gae_lambda)

    def values_and_costs(
        self, actor: ActorCritic, observation: Observation, features: Tensor
    ) -> tuple[Tensor, Any]:
        """Return the expected return, and the expected cost if there is a limit."""
        if self.group_critic:
            features = self.group_critic.features(observation, features)
        values = (self.group_critic or actor).value(features).squeeze(-1)
        return values, self.limit_critic(features).squeeze(-1) if self.limit_critic else None

    def update(self, batch: Minibatch, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        config, count = self.config, len(batch.first)
        batch = batch.with_mirrored() if config.symmetry else batch
        features, _ = self.actor.unroll(batch.observation, batch.carry, batch.first)
        policy = self.actor.distribution(features, batch.observation)
        values, costs = self.values_and_costs(self.actor, batch.observation, features)
        advantage = batch.advantage
        if config.normalize_advantages and advantage.numel() > 1:
            advantage = batch.standardized(advantage)

        log_ratio = policy.log_prob(batch.action) - batch.log_prob
        ratio = log_ratio.exp()
        policy_loss = self.policy_loss(batch, policy, ratio, advantage)
        value_loss = self.value_loss(batch, values)
        entropy = batch.mean(policy.entropy())
        loss = policy_loss + config.value_weight * value_loss + self.entropy_loss(entropy)
        optional = {}
        if self.limit_critic:
            optional["cost_loss"] = (costs - batch.cost_target).square().mean()
            loss = loss + config.value_weight * optional["cost_loss"]
        kls, lr_scale = ratio - 1 - log_ratio, config.lr_scale(progress)
        kl = batch.mean(kls[:count])
        if config.symmetry:
            optional["mirrored_kl"] = kls[count:].mean()
        if config.recurrent and not self.limit_critic:  # Other runs get it from their examinations.
            unexplained = batch.variance(batch.advantage)
            optional["explained_variance"] = 1 - unexplained / batch.variance(batch.value_target)
        if config.desired_kl:
            lr_scale = self.adapt_lr(kl.detach(), config.desired_kl * lr_scale)
        self.optimizer.step(loss, lr_scale)
        return optional | {
            "lr": config.lr * lr_scale,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "value": batch.mean(values),
            "entropy": entropy,
            "kl": kl,
            "clipped": batch.mean(((ratio[:count] - 1).abs() > config.clip).float()),
        }

    def adapt_lr(self, kl: Tensor, desired: Tensor) -> Tensor:
        """Lower the rate if the KL is over twice the desired one, and raise it if under half."""
        change = torch.where(
            kl > 2 * desired, 1 / _LR_STEP, torch.where(kl < desired / 2, _LR_STEP, 1)
        )
        low, high = (limit / self.config.lr for limit in _LR_RANGE)
        return self.lr_factor.copy_((self.lr_factor * change).clamp(low, high))

    def policy_loss(
        self, batch: Minibatch, policy: Distribution, ratio: Tensor, advantage: Tensor
    ) -> Tensor:
        loss = -clipped_surrogate(ratio, advantage, self.config.clip)
        return loss / batch.acted.mean() if isinstance(batch.acted, Tensor) else loss

    def value_loss(self, batch: Minibatch, values: Tensor) -> Tensor:
        return batch.mean((values - batch.value_target).square())

    def entropy_loss(self, entropy: Tensor) -> Tensor:
        return -self.config.entropy_bonus * entropy

    def state_value(self, observation: Observation) -> Tensor:
        """Return each observation's value in scaled rewards, starting from an empty memory."""
        encoded = self.actor.encoder(observation)
        features, _ = self.actor.memory(
            encoded, encoded.new_zeros(len(encoded), self.actor.carry_size)
        )
        return self.values_and_costs(self.actor, observation, features)[0]

    def _update_statistics(self, rollout: Rollout, behaviour: ActorCritic) -> None:
        """Show the rollout to the actor in training mode, so that batch norm takes it in.

        The old policy gets the new statistics too, and so differs only by its weights.
        """
        with evaluating(self.actor):
            set_modes(self.actor, self._training_modes)
            self.actor.unroll(rollout.observation, rollout.carry, rollout.first)
        for old, new in zip(behaviour.buffers(), self.actor.buffers(), strict=True):
            old.copy_(new)
