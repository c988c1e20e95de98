"""What algorithms learn from."""

from typing import NamedTuple

from torch import Tensor

# "vector" [..., size], each image [..., channels, height, width] in [-0.5, 0.5] under its own
# name, and "action_mask" [..., options] where the environment gives one.
Observation = dict[str, Tensor]


class Batch(NamedTuple):
    """Steps drawn from the replay. The target is `reward + discount * value(next_observation)`."""

    observation: Observation
    action: Tensor  # [batch, size]
    rewards: Tensor  # [batch, components], weighted, and summed over n steps
    discount: Tensor  # [batch]: gamma to the n, or 0 after a termination
    next_observation: Observation
    weight: Tensor  # [batch]: the importance weight, 1 without priorities

    @property
    def reward(self) -> Tensor:
        return self.rewards.sum(-1)


class Rollout(NamedTuple):
    """One round of steps, [envs, steps, ...]."""

    observation: Observation
    action: Tensor
    reward: Tensor
    first: Tensor  # The observation opens an episode.
    terminal: Tensor  # The step terminated its episode.
    cut: Tensor  # Nothing follows the step here: its episode or the round ended.
    cut_observation: Observation  # [cuts, ...]: what each cut step led to.
    carry: Tensor  # [envs, size]: the policy's state when the round began.
