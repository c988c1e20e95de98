"""What the rest of rlrun asks of an algorithm. A user's may be any module that offers the same."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from rlrun.algos.costs import CostCritic
from rlrun.algos.prediction import Predictor
from rlrun.config.fields import Role, setting
from rlrun.config.schema import AlgoConfig, OffPolicyConfig, OnPolicyConfig
from rlrun.data.batches import Batch, Observation, Rollout
from rlrun.data.spec import Spec
from rlrun.data.views import Rollouts, Sequences, Transitions, View
from rlrun.nets.layers import Critics, frozen_copy
from rlrun.nets.noise import Noise
from rlrun.nets.optimizer import Adam
from rlrun.nets.recurrent_encoder import encoder_for


class Algorithm(nn.Module):
    """Built as `Class(config, spec)`. All of its state is saved with the run.

    `actor(observation, noise, carry)` gives the action and the next carry, and is deterministic
    when `noise` is None. A carry is [batch, actor.carry_size] (default 0), and zero at an
    episode's start.
    """

    # Its base says whether the algorithm is on-policy, and `has_memory` whether it remembers.
    Config: ClassVar[type[AlgoConfig]]
    # None serves any but a mixture of continuous and discrete parts.
    actions: ClassVar[Literal["continuous", "discrete", "any"] | None] = None
    for_images: ClassVar[bool] = False  # `rlrun check` suggests it only for those.
    only_imitates: ClassVar[bool] = False  # Online, it would learn nothing from its own actions.
    needs_teacher: ClassVar[bool] = False  # `rlrun check` does not suggest it.
    actor: Any

    @classmethod
    def data_view(cls, config: Any) -> View:
        """Say how the algorithm sees the rows. Its Config's base must be of the same kind."""
        return Rollouts() if isinstance(config, OnPolicyConfig) else Transitions()

    def update(self, batch: Any, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        """Learn from one batch.

        `progress` runs from 0 to 1 over the run. Scalars that are returned get logged;
        "priority" [batch] goes to a prioritized replay.
        """
        raise NotImplementedError

    def state_value(self, observation: Observation) -> Tensor:
        """Return the value of each observation. `load_agent` calls this."""
        raise NotImplementedError

    def action_value(self, observation: Observation, action: Tensor) -> Tensor:
        """Return the value of taking each action in its observation. `load_agent` calls this."""
        raise NotImplementedError

    def inherit(self) -> None:
        """Adjust to the trained weights from `init_from`, which will play the warm-up."""

    def prepare(self, rollout: Rollout, behaviour: Any) -> Any:
        """Turn an on-policy rollout into tensors, whose rows make up `update`'s minibatches."""
        raise NotImplementedError


ActivationName = Literal["relu", "tanh", "elu", "silu", "gelu"]
LrSchedule = Literal["constant", "linear", "cosine"]
LR_SCHEDULES = "constant, or linear or cosine to zero"


@dataclass(frozen=True)
class BuiltInConfig(AlgoConfig):
    """The settings of all built-in algorithms. A user's own algorithm does not get them."""

    activation: ActivationName = setting("relu", "relu, tanh, elu, silu or gelu", Role.SHAPING)
    grids: bool = setting(False, "Convolve grids of flags or whole numbers", Role.SHAPING)
    small_kernels: bool = setting(False, "Convolve images at a third of the cost", Role.SHAPING)
    lr_schedule: LrSchedule = setting("constant", LR_SCHEDULES, Role.RESUMABLE)

    def lr_scale(self, progress: Tensor) -> Tensor:
        """Return the learning rate's factor. It has no branch, so all schedules share a library."""
        schedule, wave = self.lr_schedule, (1 - (math.pi * progress).cos()) / 2
        return 1 - progress * (schedule == "linear") - wave * (schedule == "cosine")


@dataclass(frozen=True)
class MemoryConfig(BuiltInConfig):
    recurrent: bool | Literal["gru", "lstm"] = setting(
        False, "Memory: gru (or true), or lstm", Role.SHAPING
    )
    memory_size: int = setting(64, "The memory's width", Role.SHAPING, at_least=1, at_most=16_384)

    @property
    def has_memory(self) -> bool:
        return bool(self.recurrent)

    @property
    def memory_kind(self) -> Literal["gru", "lstm"] | None:
        return "gru" if self.recurrent is True else self.recurrent or None


@dataclass(frozen=True)
class ReplayedConfig(MemoryConfig, OffPolicyConfig):
    """The settings that the built-in off-policy algorithms share."""

    residual: bool = setting(False, "Residual layer-norm blocks, one for each width", Role.SHAPING)
    weight_decay: float = setting(0.0, "AdamW's weight decay", at_least=0)
    memory_lr_share: float = setting(0.3, "The memory's learning rate, as a share of lr", above=0)
    prev_actions: int = setting(
        0, "How many of its last actions the policy sees", Role.SHAPING, at_least=0, at_most=4096
    )

    @property
    def actions_seen(self) -> int:
        return self.prev_actions

    def replay_view(self, critic: bool = False, cost: bool = False) -> View:
        return (Sequences if self.recurrent else Transitions)(critic=critic, cost=cost)


@dataclass(frozen=True)
class QLearningConfig(ReplayedConfig):
    scale_rewards: bool = setting(
        False, "Divide rewards by the spread of the discounted return", Role.SHAPING
    )


@dataclass(frozen=True)
class CriticsConfig(QLearningConfig):
    critic_hidden: tuple[int, ...] | None = setting(
        None, "The critics' widths, if not hidden", Role.SHAPING, at_least=1, at_most=65_536
    )
    critics: int = setting(
        2, "Critics, of which the lowest value counts", Role.SHAPING, at_least=1, at_most=1024
    )
    tau: float = setting(0.005, "Rate at which target networks follow", above=0, at_most=1)


class ActorAndCritics(Algorithm):
    """An actor with continuous actions, and critics of which the lowest value counts."""

    actions = "continuous"
    critics: Critics

    @classmethod
    def data_view(cls, config: CriticsConfig) -> View:
        return config.replay_view(critic=True, cost=True)

    def add_critics(self, config: CriticsConfig, spec: Spec, predicts: bool = False) -> None:
        """Build the critics with their targets, and the optimizers of the critics and the actor."""
        # Critics that see the actor's keys share its encoder too.
        self.group_encoder = encoder_for(spec.critic, config) if spec.has_own_critic else None
        encoder: Any = self.group_encoder or self.actor.encoder
        inputs, hidden = encoder.size + spec.action.size, config.critic_hidden or config.hidden
        self.critics = Critics(config.critics, inputs, hidden, config)
        self.target_critics = frozen_copy(self.critics)
        of_critics, of_actor = [self.critics, encoder], [self.actor.head]
        # Only the critics train an encoder that is shared: the actor would blur its features.
        if self.group_encoder:
            of_actor.append(self.actor.encoder)
        self.predictor = Predictor(self.critics, encoder.size) if predicts else None
        if self.predictor:
            of_critics.append(self.predictor)
        self.limit_critic = CostCritic(inputs, hidden, config) if spec.has_cost else None
        if self.limit_critic:
            of_critics.append(self.limit_critic.online)
        self.critic_optimizer = Adam(*of_critics, lr=config.lr, weight_decay=config.weight_decay)
        self.actor_optimizer = Adam(*of_actor, lr=config.lr, weight_decay=config.weight_decay)

    def features_of_groups(self, observation: Observation) -> tuple[Tensor, Tensor]:
        """Return the actor's features and the critics'. Each has the gradients that it may pass."""
        features = self.actor.encoder(observation)
        if self.group_encoder:
            return features, self.group_encoder(observation)
        return features.detach(), features

    def limit_losses(self, batch: Batch, features: Tensor) -> dict[str, Tensor]:
        """Return the cost critic's loss under its name, if there is a cost limit."""
        if not self.limit_critic:
            return {}
        with torch.no_grad():
            next_features, next_for_critics = self.features_of_groups(batch.next_observation)
            next_action = self.likeliest_action(next_features)
        return {"cost_loss": self.limit_critic.loss(batch, features, next_for_critics, next_action)}

    def likeliest_action(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def state_value(self, observation: Observation) -> Tensor:
        action, _ = self.actor(observation, None, None)
        return self.action_value(observation, action)

    def action_value(self, observation: Observation, action: Tensor) -> Tensor:
        return self.critics(self.features_of_groups(observation)[1], action).amin(0)
