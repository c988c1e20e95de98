"""Training mode and eval mode, set through `train()` and `eval()` so that overrides are heard."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch import nn


def start_training(module: nn.Module) -> None:
    """Put a new module in training mode, but for the parts that its constructor took out of it."""
    kept = [part for part in module.modules() if not part.training]
    module.train()
    for part in kept:
        if part.training:
            part.eval()


def modes_of(module: nn.Module) -> list[bool]:
    return [part.training for part in module.modules()]


def set_modes(module: nn.Module, modes: Iterable[bool]) -> None:
    for part, mode in zip(module.modules(), modes, strict=False):  # Parents come first.
        if part.training != mode:
            part.train(mode)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Keep the module in eval mode for this block."""
    modes = modes_of(module)
    module.eval()
    try:
        yield
    finally:
        set_modes(module, modes)
