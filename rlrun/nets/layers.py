"""The networks that algorithms are built from."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)
Activation = Callable[[], nn.Module]
ACTIVATIONS: dict[str, Activation] = {
    kind.__name__.lower(): kind for kind in (nn.ReLU, nn.Tanh, nn.ELU, nn.SiLU, nn.GELU)
}


class Design(Protocol):
    """The settings that all of an algorithm's networks share."""

    @property
    def activation(self) -> str: ...

    @property
    def residual(self) -> bool: ...


def mlp(
    inputs: int, hidden: Sequence[int], outputs: int, activation: Activation = nn.ReLU
) -> nn.Sequential:
    widths = [inputs, *hidden]
    layers = [(nn.Linear(a, b), activation()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*itertools.chain(*layers), nn.Linear(widths[-1], outputs))


class ResidualBlock(nn.Module):
    def __init__(self, width: int, inner: int, activation: Activation) -> None:
        super().__init__()
        self.branch = nn.Sequential(nn.LayerNorm(width), *mlp(width, [inner], width, activation))

    def forward(self, values: Tensor) -> Tensor:
        return values + self.branch(values)


def residual_mlp(
    inputs: int, hidden: Sequence[int], outputs: int, activation: Activation
) -> nn.Sequential:
    """Build a block for each width in `hidden`, around a stream a quarter as wide as the first.

    After SimBa (Lee et al., 2024): pre-layer-norm residual blocks and a final layer norm.
    """
    width = max(1, hidden[0] // 4)
    blocks = [ResidualBlock(width, inner, activation) for inner in hidden]
    return nn.Sequential(
        nn.Linear(inputs, width), *blocks, nn.LayerNorm(width), nn.Linear(width, outputs)
    )


def feed_forward(inputs: int, hidden: Sequence[int], outputs: int, design: Design) -> nn.Sequential:
    build = residual_mlp if design.residual and hidden else mlp
    return build(inputs, hidden, outputs, ACTIVATIONS[design.activation])


class Critics(nn.Module):
    """Independent action-value networks, whose values are stacked as [count, batch]."""

    def __init__(self, count: int, inputs: int, hidden: Sequence[int], design: Design) -> None:
        super().__init__()
        self.members = nn.ModuleList(feed_forward(inputs, hidden, 1, design) for _ in range(count))

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        inputs = torch.cat([features, action], dim=-1)
        return torch.stack([member(inputs).squeeze(-1) for member in self.members])

    def with_hidden(self, features: Tensor, action: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the values, and what each critic's last layer computed them from."""
        inputs, members = torch.cat([features, action], dim=-1), list[Any](self.members)
        hidden = [member[:-1](inputs) for member in members]
        pairs = zip(members, hidden, strict=True)
        return torch.stack([member[-1](own).squeeze(-1) for member, own in pairs]), hidden


def initialize_orthogonally(layers: nn.Sequential, output_gain: float) -> nn.Sequential:
    linear = [layer for layer in layers if isinstance(layer, nn.Linear)]
    for layer in linear:
        nn.init.orthogonal_(layer.weight, output_gain if layer is linear[-1] else 2**0.5)
        nn.init.zeros_(layer.bias)
    return layers


def frozen_copy(online: Module) -> Module:
    """Copy a network as a target network, which takes no gradients and is in eval mode."""
    return copy.deepcopy(online).requires_grad_(False).eval()


@torch.no_grad()
def polyak_update(target: nn.Module, online: nn.Module, rate: Tensor | float) -> None:
    """Move a target network the fraction `rate` of the way to its online network.

    Buffers, such as batch norm's statistics, move too. Those of whole numbers are copied.
    """
    for behind, ahead in zip(target.parameters(), online.parameters(), strict=True):
        behind.lerp_(ahead, rate)
    for held, followed in zip(target.buffers(), online.buffers(), strict=True):
        # A constant must stay as it is, even an infinite one in a mask.
        moves = (held != followed) & (rate > 0)
        moved = held.lerp(followed, rate) if held.is_floating_point() else followed
        held.copy_(torch.where(moves, moved, held))
