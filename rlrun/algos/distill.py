"""Distillation: the student acts, and learns what a teacher would have done in its place.

Since the teacher labels the student's own states, the student also learns to recover from its
mistakes, as in DAgger (Ross et al., 2011).
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rlrun.algos.base import LR_SCHEDULES, ActivationName, Algorithm, LrSchedule, MemoryConfig
from rlrun.algos.ppo import StochasticActor
from rlrun.config.fields import Role, setting
from rlrun.config.schema import OnPolicyConfig
from rlrun.data.batches import Observation, Rollout
from rlrun.data.spec import MASK, TEACHER, Spec
from rlrun.data.views import Rollouts, View
from rlrun.errors import InputError
from rlrun.nets.distributions import Choices
from rlrun.nets.noise import Noise
from rlrun.nets.optimizer import Adam


@dataclass(frozen=True)
class DistillConfig(MemoryConfig, OnPolicyConfig):
    teacher: str | None = setting(None, "A run, a checkpoint or a policy's file", Role.PATH)
    activation: ActivationName = setting("elu", "relu, tanh, elu, silu or gelu", Role.SHAPING)
    max_grad_norm: float = setting(1.0, "Limit of the gradient's norm", above=0)
    lr_schedule: LrSchedule = setting("cosine", LR_SCHEDULES)
    log_std: float = setting(-2.3, "Log of the std with which the student explores, in [-1, 1]")


class Lessons(NamedTuple):
    """Sequences [batch, steps, ...]. Without memory, each is a single step."""

    observation: Observation
    first: Tensor
    carry: Tensor  # [batch, size], from before the first step.
    target: Tensor  # The teacher's most likely action.


class Distill(Algorithm):
    Config = DistillConfig
    actions = "any"
    needs_teacher = True

    @classmethod
    def data_view(cls, config: DistillConfig) -> View:
        if not config.teacher:
            raise InputError("algo=distill needs a teacher. Add algo.teacher=RUN.")
        return Rollouts(teacher=config.teacher)

    def __init__(self, config: DistillConfig, spec: Spec) -> None:
        super().__init__()
        self.config, self.action, self.actor = config, spec.action, StochasticActor(config, spec)
        if spec.action.floats:
            self.actor.log_std.requires_grad_(False)
        self.optimizer = Adam(self.actor, lr=config.lr, max_grad_norm=config.max_grad_norm)

    def prepare(self, rollout: Rollout, behaviour: StochasticActor) -> Lessons:
        lessons = Lessons(
            rollout.observation, rollout.first, rollout.carry, rollout.columns[TEACHER]
        )
        if self.config.recurrent:
            return lessons

        def singly(steps: Tensor) -> Tensor:
            return steps.flatten(0, 1).unsqueeze(1)

        observation = {name: singly(part) for name, part in lessons.observation.items()}
        first = singly(lessons.first)
        return Lessons(
            observation, first, rollout.carry.new_zeros(len(first), 0), singly(lessons.target)
        )

    def update(self, batch: Lessons, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        features, _ = self.actor.unroll(batch.observation, batch.carry, batch.first)
        outputs, floats = self.actor.policy(features), self.action.floats
        losses, metrics = [], {}
        if floats:
            errors = self.action_errors(outputs[..., :floats], batch.target[..., :floats])
            losses.append(errors.square().mean())
            metrics["action_error"] = errors.abs().mean()
        if counts := self.action.counts:
            choices = Choices(outputs[..., floats:], counts, batch.observation.get(MASK))
            wanted = batch.target[..., floats:].long()
            losses.append(-choices.log_prob(wanted).mean())
            metrics["agreement"] = (choices.sample(None) == wanted).float().mean()
        loss = torch.stack(losses).sum()
        self.optimizer.step(loss, self.config.lr_scale(progress))
        return metrics | {"actor_loss": loss}

    def action_errors(self, values: Tensor, wanted: Tensor) -> Tensor:
        """Compare continuous actions. Two that lie beyond the same bound have the same effect."""
        if not self.action.bounded:
            return values - wanted
        is_beyond = (wanted.abs() >= 1) & (values * wanted.sign() > 1)
        return torch.where(is_beyond, 0, values - wanted.clamp(-1, 1))
