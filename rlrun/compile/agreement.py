"""Whether two ways of making one update do the same, apart from rounding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

# Adam takes a full step along a gradient that is only rounding, so a few values may differ.
_SHARE_THAT_MAY_DIFFER = 0.05


class Effect(NamedTuple):
    metrics: Tensor
    changes: Tensor  # Of all parameters and buffers. Adam's moments hold the gradients.

    def differs_from(self, other: "Effect") -> str | None:
        if not torch.allclose(self.metrics, other.metrics, 0.02, 0.02, equal_nan=True):
            return "reports other losses"
        changed = int(((self.changes != 0) | (other.changes != 0)).sum())
        apart = int((~torch.isclose(self.changes, other.changes, 0.02, 1e-7, True)).sum())
        if apart > _SHARE_THAT_MAY_DIFFER * changed:
            return f"differs in {apart / changed:.0%} of what it changes"
        return None


@contextmanager
def undone(module: nn.Module) -> Iterator[list[tuple[Tensor, Tensor]]]:
    """Gives each of its tensors with the value that it gets back afterwards."""
    pairs = [(tensor, tensor.clone()) for tensor in module.state_dict().values()]
    try:
        yield pairs
    finally:
        for tensor, before in pairs:
            tensor.copy_(before)


def effect_of(update: Callable[[], list[Tensor]], module: nn.Module) -> Effect:
    with undone(module) as pairs:
        metrics = update()[0].cpu().flatten().clone()
        changes = [(now.cpu().double() - was.cpu().double()).flatten() for now, was in pairs]
    return Effect(metrics, torch.cat(changes))


def varied(example: Tensor, generator: torch.Generator) -> Tensor:
    """On the CPU. A batch of equal rows would hide most mistakes."""
    example, shares = example.cpu(), torch.rand(example.shape, generator=generator)
    if example.is_floating_point():
        return example + (shares / 2).to(example.dtype)
    is_image = example.dtype == torch.uint8 and example.ndim > 3
    return (255 * shares).byte() if is_image else example.clone()
