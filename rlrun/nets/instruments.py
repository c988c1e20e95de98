"""Measuring gradients, learning rates and dormant units while any update runs in plain torch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rlrun.nets.optimizer import Adam

# `Tensor.tanh` is left out, since that is how actions are squashed.
_ACTIVATIONS = {torch.relu, Tensor.relu, torch.tanh} | {
    getattr(functional, name) for name in ("relu", "leaky_relu", "elu", "silu", "gelu", "mish")
}
_DORMANT_SHARE = 0.025  # The threshold of Sokar et al. (2023).


class _Units(TorchFunctionMode):
    """Counts the dormant units of every activation that takes part in a gradient.

    A unit is dormant if it varies far less over the batch than its layer's units do on average.
    Sokar et al. compare the outputs' sizes instead, which would miss a saturated tanh.
    """

    dormant = total = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        if func in _ACTIVATIONS and output.requires_grad and output.ndim > 1:
            values = output.detach()
            rows = (values.movedim(1, -1) if values.ndim == 4 else values).flatten(0, -2)
            if min(rows.shape) > 1:
                spreads = (rows - rows.mean(0)).abs_().mean(0)
                least = (_DORMANT_SHARE * spreads.mean()).clamp(min=1e-6)
                self.dormant += int((spreads < least).sum())
                self.total += len(spreads)
        return output


@contextmanager
def measuring(algorithm: nn.Module) -> Iterator[dict[str, float]]:
    """Yield a dict, which gets the measurements of the update that this block makes."""
    found: dict[str, float] = {}

    def note(name: str, gradient: Tensor, lr: Any) -> None:
        if gradient.numel() > 1:  # A lone value is a temperature or the like.
            prefix = name.removesuffix("optimizer").strip("_")
            found.setdefault(f"{prefix}_grad_norm".lstrip("_"), float(gradient.norm()))
            found.setdefault("lr", float(lr))

    def watch(name: str, optimizer: Any) -> Any:
        def before_ours(_: Any, arguments: Any) -> None:
            note(name, arguments[0], optimizer.lr * arguments[1])

        def before_torchs(*_: Any) -> None:
            groups = optimizer.param_groups
            parts = [x.grad.flatten() for g in groups for x in g["params"] if x.grad is not None]
            note(name, torch.cat([torch.zeros(0), *parts]), groups[0]["lr"])

        if isinstance(optimizer, Adam):
            return optimizer.register_forward_pre_hook(before_ours)
        return optimizer.register_step_pre_hook(before_torchs)

    with ExitStack() as hooks:
        for name, part in (*algorithm.named_children(), *vars(algorithm).items()):
            if isinstance(part, Adam | torch.optim.Optimizer):
                hooks.callback(watch(name, part).remove)
        with _Units() as units:
            yield found
    if units.total:
        found["dormant"] = units.dormant / units.total
