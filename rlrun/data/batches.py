"""What algorithms learn from."""

from typing import Any, NamedTuple

from torch import Tensor
from torch.utils._pytree import tree_map

# "vector" [..., size], each image [..., channels, height, width] in [-0.5, 0.5] under its own
# name, and "action_mask" [..., options] where the environment gives one. In a batch, it also has
# what the algorithm's view asks for.
Observation = dict[str, Tensor]
RAW_PREFIX = "raw/"


class History(NamedTuple):
    """How the steps of a batch form sequences, and what came before each of those."""

    burn_in: Observation  # [sequences × burn_in, ...], or empty if there is no burn-in.
    first: Tensor  # [sequences, burn_in + length]: memory must be cleared before this step.
    # [sequences, length]: the place in its sequence of the step that led to `next_observation`.
    # It is later than the step's own place where several rewards were summed.
    reach: Tensor


class Batch(NamedTuple):
    """Steps drawn from the replay. The target is `reward + discount * value(next_observation)`."""

    observation: Observation
    action: Tensor  # [batch, size]
    rewards: Tensor  # [batch, components], weighted, and summed over n steps
    discount: Tensor  # [batch]: gamma to the n, or 0 after a termination
    next_observation: Observation
    weight: Tensor  # [batch]: the importance weight, 1 without priorities
    columns: dict[str, Tensor] = {}  # noqa: RUF012  # Those of the step, summed as rewards are.
    history: History | tuple[()] = ()  # With sequences, whose steps lie one after another.

    @property
    def reward(self) -> Tensor:
        return self.rewards.sum(-1)

    def by_sequence(self) -> "Batch":
        """Return this batch of sequences with its steps arranged as [sequences, steps, ...]."""
        if not self.history:
            raise ValueError("This batch has single steps. Declare the view parts.Sequences.")
        count = len(self.history.first)

        def arranged(tree: Any) -> Any:
            return tree_map(lambda steps: steps.unflatten(0, (count, -1)), tree)

        history = self.history._replace(burn_in=arranged(self.history.burn_in))
        return arranged(self._replace(history=()))._replace(history=history)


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
    columns: dict[str, Tensor] = {}  # noqa: RUF012  # Those of the step.
    mirrored: tuple[Observation, Tensor] | tuple[()] = ()  # The observation and the action.
    # Only for several agents with memory. Where it is false, a step only pads its row.
    acted: Tensor | tuple[()] = ()


def raw(observation: Observation) -> dict[str, Tensor]:
    """Return the environment's own values, each as [batch, frames, ...] with the newest last."""
    found = {
        k.removeprefix(RAW_PREFIX): x for k, x in observation.items() if k.startswith(RAW_PREFIX)
    }
    if not found:
        raise ValueError("This observation has no raw values. Declare a view with raw=True.")
    return found
