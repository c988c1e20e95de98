"""AdamW as tensor code, so that it is compiled and saved with the rest of an update."""

import torch
from torch import Tensor, nn


class Adam(nn.Module):
    """Optimizes the parameters of `modules`. Its moments are one flat buffer each."""

    steps: Tensor
    mean: Tensor
    square: Tensor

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
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("square", torch.zeros(size))

    def step(
        self, loss: Tensor, lr_scale: Tensor | float = 1.0, when: Tensor | None = None
    ) -> None:
        """Descend `loss`. Where the boolean `when` is false, nothing changes."""
        parameters = self._trainable()
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        with torch.no_grad():
            gradient = torch.cat([part.flatten() for part in gradients])
            if self.max_grad_norm is not None:
                gradient *= (self.max_grad_norm / (gradient.norm() + 1e-6)).clamp(max=1)
            active = 1 if when is None else when.long()
            beta1, beta2 = self.betas
            self.steps += active
            self.mean.lerp_(gradient, active * (1 - beta1))
            self.square.lerp_(gradient.square(), active * (1 - beta2))
            steps = self.steps.clamp(min=1)
            spread = (self.square / (1 - beta2**steps)).sqrt() + self.eps
            lr = self.lr * lr_scale * active
            change = self.mean * (lr / (1 - beta1**steps)) / spread
            for parameter, part in zip(
                parameters, change.split([p.numel() for p in parameters]), strict=True
            ):
                if self.weight_decay:
                    parameter.mul_(1 - lr * self.weight_decay)
                parameter.sub_(part.view_as(parameter))

    def _trainable(self) -> list[nn.Parameter]:
        return [p for module in self._optimized for p in module.parameters() if p.requires_grad]
