"""The networks that algorithms are built from."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def mlp(
    inputs: int, hidden: Sequence[int], outputs: int, activation: Callable[[], nn.Module] = nn.ReLU
) -> nn.Sequential:
    widths = [inputs, *hidden]
    layers = [(nn.Linear(a, b), activation()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*itertools.chain(*layers), nn.Linear(widths[-1], outputs))


class ResidualBlock(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(nn.LayerNorm(width), *mlp(width, [inner], width))

    def forward(self, values: Tensor) -> Tensor:
        return values + self.branch(values)


def residual_mlp(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    """A block for each inner width in `hidden`, around a stream a quarter as wide as the first.

    After SimBa (Lee et al., 2024): pre-layer-norm residual blocks and a final layer norm.
    """
    width = max(1, hidden[0] // 4)
    blocks = [ResidualBlock(width, inner) for inner in hidden]
    return nn.Sequential(
        nn.Linear(inputs, width), *blocks, nn.LayerNorm(width), nn.Linear(width, outputs)
    )


def feed_forward(inputs: int, hidden: Sequence[int], outputs: int, residual: bool) -> nn.Sequential:
    return (residual_mlp if residual and hidden else mlp)(inputs, hidden, outputs)


class Critics(nn.Module):
    """Independent action-value networks, whose values are stacked as [count, batch]."""

    def __init__(self, count: int, inputs: int, hidden: Sequence[int], residual: bool) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            feed_forward(inputs, hidden, 1, residual) for _ in range(count)
        )

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        inputs = torch.cat([features, action], dim=-1)
        return torch.stack([member(inputs).squeeze(-1) for member in self.members])


def initialize_orthogonally(layers: nn.Sequential, output_gain: float) -> nn.Sequential:
    linear = [layer for layer in layers if isinstance(layer, nn.Linear)]
    for layer in linear:
        nn.init.orthogonal_(layer.weight, output_gain if layer is linear[-1] else 2**0.5)
        nn.init.zeros_(layer.bias)
    return layers


def frozen_copy(online: Module) -> Module:
    """A target network."""
    return copy.deepcopy(online).requires_grad_(False)


@torch.no_grad()
def polyak_update(target: nn.Module, online: nn.Module, rate: Tensor | float) -> None:
    """Move a target network the fraction `rate` of the way to its online network."""
    for behind, ahead in zip(target.parameters(), online.parameters(), strict=True):
        behind.lerp_(ahead, rate)
