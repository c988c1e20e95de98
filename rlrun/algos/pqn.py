"""PQN (Gallici et al., 2025): Q(λ) with layer norm, and neither a replay nor a target network."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlrun.algos.base import LR_SCHEDULES, Algorithm, BuiltInConfig, LrSchedule
from rlrun.algos.greedy import EpsilonGreedy
from rlrun.config.fields import setting
from rlrun.config.schema import OnPolicyConfig
from rlrun.data.batches import Observation, Rollout
from rlrun.data.discounting import sums_ahead
from rlrun.data.spec import MASK, Spec
from rlrun.nets.distributions import masked, pick
from rlrun.nets.encoders import Encoder
from rlrun.nets.layers import ACTIVATIONS
from rlrun.nets.modes import evaluating
from rlrun.nets.noise import Noise
from rlrun.nets.optimizer import Adam


@dataclass(frozen=True)
class PQNConfig(BuiltInConfig, OnPolicyConfig):
    q_lambda: float = setting(0.65, "Weight of longer returns", at_least=0, at_most=1)
    epsilon: float = setting(0.05, "Final chance of a random action", at_least=0, at_most=1)
    epsilon_fraction: float = setting(0.1, "Fraction of the run in which it falls from 1", above=0)
    max_grad_norm: float = setting(10.0, "Limit of the gradient's norm", above=0)
    lr_schedule: LrSchedule = setting("linear", LR_SCHEDULES)


class Minibatch(NamedTuple):
    observation: Observation
    action: Tensor
    target: Tensor


class ActorNetwork(EpsilonGreedy):
    def __init__(self, config: PQNConfig, spec: Spec) -> None:
        super().__init__()
        self.encoder, self.head = Encoder(spec, config), nn.Sequential()
        widths, activation = [self.encoder.size, *config.hidden], ACTIVATIONS[config.activation]
        for inputs, outputs in itertools.pairwise(widths):
            self.head.extend([nn.Linear(inputs, outputs), nn.LayerNorm(outputs), activation()])
        self.head.append(nn.Linear(widths[-1], spec.action.counts[0]))

    def scores(self, observation: Observation) -> Tensor:
        return self.head(self.encoder(observation))


class PQN(Algorithm):
    Config = PQNConfig
    actions = "discrete"

    def __init__(self, config: PQNConfig, spec: Spec) -> None:
        super().__init__()
        self.config = config
        self.actor = ActorNetwork(config, spec)
        self.optimizer = Adam(self.actor, lr=config.lr, max_grad_norm=config.max_grad_norm)

    def inherit(self) -> None:
        self.actor.epsilon.fill_(self.config.epsilon)

    @torch.no_grad()
    def prepare(self, rollout: Rollout, behaviour: ActorNetwork) -> Minibatch:
        """Return peng's λ-returns, on the values of the newest weights."""
        gamma, trace = self.config.gamma, self.config.q_lambda
        observation = {name: part.flatten(0, 1) for name, part in rollout.observation.items()}
        with evaluating(self.actor):
            next_values = self.state_value(observation).view_as(rollout.cut).roll(-1, dims=1)
            next_values[rollout.cut] = self.state_value(rollout.cut_observation)
        # Where the rollout goes on, the next step's return has the share λ.
        bootstrap = gamma * (1 - trace * ~rollout.cut) * ~rollout.terminal * next_values
        target = sums_ahead(rollout.reward + bootstrap, rollout.cut, gamma * trace)
        return Minibatch(observation, rollout.action.flatten(0, 1), target.flatten())

    def update(self, batch: Minibatch, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        config = self.config
        values = self.action_value(batch.observation, batch.action)
        loss = self.loss(batch, values)
        self.optimizer.step(loss, config.lr_scale(progress))
        self.actor.lower_epsilon(config.epsilon, progress / config.epsilon_fraction)
        return {"loss": loss, "value": values.mean(), "epsilon": self.actor.epsilon}

    def loss(self, batch: Minibatch, values: Tensor) -> Tensor:
        return 0.5 * (values - batch.target).square().mean()

    def state_value(self, observation: Observation) -> Tensor:
        scores = self.actor.head(self.actor.encoder.in_pieces(observation))
        return masked(scores, observation.get(MASK)).amax(-1)

    def action_value(self, observation: Observation, action: Tensor) -> Tensor:
        return pick(self.actor.scores(observation), action[:, 0])
