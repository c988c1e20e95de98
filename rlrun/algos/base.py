"""What the rest of rlrun asks of an algorithm. A user's may be any module that offers the same."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from rlrun.config.fields import Role, setting
from rlrun.config.schema import AlgoConfig, OffPolicyConfig
from rlrun.data.batches import Observation, Rollout
from rlrun.nets.layers import Critics
from rlrun.nets.noise import Noise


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
    actor: Any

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
class ReplayedConfig(BuiltInConfig, OffPolicyConfig):
    """The settings that the built-in off-policy algorithms share."""

    residual: bool = setting(False, "Residual layer-norm blocks, one for each width", Role.SHAPING)
    weight_decay: float = setting(0.0, "AdamW's weight decay", at_least=0)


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

    def state_value(self, observation: Observation) -> Tensor:
        action, _ = self.actor(observation, None, None)
        return self.action_value(observation, action)

    def action_value(self, observation: Observation, action: Tensor) -> Tensor:
        return self.critics(self.actor.encoder(observation), action).amin(0)
