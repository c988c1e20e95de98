"""AdamW as tensor code, so that it is compiled and saved with the rest of an update."""

import itertools

import torch
from torch import Tensor, nn

from rlrun.errors import InputError

_TINY = 1e-12


class Slowed(nn.Module):
    """A module whose parameters `Adam` moves at only this share of its learning rate."""

    lr_share = 1.0


class Adam(nn.Module):
    """Optimizes the parameters of `modules`. Its moments are one flat buffer each."""

    steps: Tensor
    mean: Tensor
    square: Tensor
    # The bias corrections, 1 - beta ** steps. Compiled, a power would be taken for every parameter.
    mean_weight: Tensor
    square_weight: Tensor

    def __init__(
        self,
        *modules: nn.Module,
        lr: float,
        weight_decay: float = 0.0,
        max_grad_norm: float | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__()
        self._optimized = modules  # In a tuple, so that they are not registered here again.
        self.lr, self.weight_decay, self.max_grad_norm = lr, weight_decay, max_grad_norm
        self.betas, self.eps = betas, eps
        size = sum(parameter.numel() for parameter in self._trainable())
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))
        for moment in ("mean", "square"):
            self.register_buffer(moment, torch.zeros(size))
            self.register_buffer(f"{moment}_weight", torch.zeros(()))

    def step(
        self, loss: Tensor, lr_scale: Tensor | float = 1.0, when: Tensor | None = None
    ) -> None:
        """Take one step down `loss`. Where the boolean `when` is false, nothing changes."""
        parameters = self._trainable()
        if sum(parameter.numel() for parameter in parameters) != len(self.mean):
            raise InputError(
                "Parameters were frozen, unfrozen or added after their parts.Adam was built. Give "
                "them an Adam of their own, or use torch.optim."
            )
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        pairs = zip(gradients, _are_first(parameters), strict=True)
        self(torch.cat([(x if own else 0 * x).flatten() for x, own in pairs]), lr_scale, when)

    @torch.no_grad()
    def forward(self, gradient: Tensor, lr_scale: Tensor | float, when: Tensor | None) -> None:
        """Apply the flat gradient of all parameters. A forward hook can measure it."""
        parameters = self._trainable()
        if self.max_grad_norm is not None:
            gradient *= (self.max_grad_norm / (gradient.norm() + 1e-6)).clamp(max=1)
        active = 1 if when is None else when.long()
        beta1, beta2 = self.betas
        self.steps += active
        self.mean.lerp_(gradient, active * (1 - beta1))
        self.square.lerp_(gradient.square(), active * (1 - beta2))
        self.mean_weight += active * (1 - beta1) * (1 - self.mean_weight)
        self.square_weight += active * (1 - beta2) * (1 - self.square_weight)
        std = (self.square * self.square_weight.clamp(min=_TINY).reciprocal()).sqrt() + self.eps
        lr = self.lr * lr_scale * active
        change = self.mean * (lr / self.mean_weight.clamp(min=_TINY)) / std
        kept = 1 - lr * self.weight_decay
        parts = change.split([parameter.numel() for parameter in parameters])
        shares = self._shares()
        for parameter, part in itertools.compress(
            zip(parameters, parts, strict=True), _are_first(parameters)
        ):
            if (share := shares.get(id(parameter))) is None:
                parameter.mul_(kept).sub_(part.view_as(parameter))
            else:
                parameter.mul_(1 - share * (1 - kept)).sub_(share * part.view_as(parameter))

    def _shares(self) -> dict[int, float]:
        modules = (part for module in self._optimized for part in module.modules())
        slowed = (part for part in modules if isinstance(part, Slowed) and part.lr_share != 1)
        return {id(each): part.lr_share for part in slowed for each in part.parameters()}

    def _trainable(self) -> list[nn.Parameter]:
        return [p for module in self._optimized for p in module.parameters() if p.requires_grad]


def _are_first(parameters: list[nn.Parameter]) -> list[bool]:
    """Flag each parameter's first place, since one that several modules share must move once."""
    places = {id(each): place for place, each in reversed([*enumerate(parameters)])}
    return [places[id(each)] == place for place, each in enumerate(parameters)]
