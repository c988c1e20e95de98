"""An auxiliary task for critics: predicting how the observation will change.

A value is one noisy number for each step. The next observation is many, which teach a critic's
layers what in their inputs matters.
"""

from typing import Any

from torch import Tensor, nn

from rlrun.nets.layers import Critics

_WEIGHT = 0.3
_TINY = 1e-12


class Predictor(nn.Module):
    """A linear layer for each critic, beside the one that gives its value."""

    def __init__(self, critics: Critics, features: int) -> None:
        super().__init__()
        self.members: Any = tuple(critics.members)  # In a tuple, so as not to register them again.
        widths = (member[-1].in_features for member in self.members)
        self.heads = nn.ModuleList(nn.Linear(width, features) for width in widths)

    def loss(self, hidden: list[Tensor], change: Tensor) -> Any:
        """Return the squared error. The tanh keeps a contact's spike from outweighing the rest."""
        pairs = zip(self.heads, hidden, strict=True)
        return sum((head(own) - change.tanh()).square().mean() for head, own in pairs)


def values_and_hidden(
    critics: Any, predictor: Predictor | None, features: Tensor, action: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Return the values, and the inputs of the predictor. A user's own critics give it none."""
    if predictor and type(critics) is Critics and tuple(critics.members) == predictor.members:
        return critics.with_hidden(features, action)
    return critics(features, action), []


def balanced(critic_loss: Tensor, prediction_loss: Tensor) -> Tensor:
    """Combine the losses as their square roots, so that neither's scale decides the balance.

    The first is divided by its root instead, since a subclass's loss may be negative.
    """
    root = (critic_loss.detach().abs() + _TINY).sqrt()
    return critic_loss / (2 * root) + _WEIGHT * (prediction_loss + _TINY).sqrt()
