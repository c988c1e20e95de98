"""Published additions to SAC that its recipe does not have, for the ablation to measure."""

from typing import Any

import torch
from torch import Tensor, nn

from rlrun.algos import SAC
from rlrun.nets.layers import feed_forward, frozen_copy
from rlrun.nets.optimizer import Adam

BINS, REACH = 101, 5.0  # Scaled rewards keep returns within this reach.


class BinnedCritics(nn.Module):
    def __init__(self, config: Any, inputs: int) -> None:
        super().__init__()
        hidden = config.critic_hidden or config.hidden
        members = (feed_forward(inputs, hidden, BINS, config) for _ in range(config.critics))
        self.members = nn.ModuleList(members)
        self.register_buffer("centres", torch.linspace(-REACH, REACH, BINS))

    def logits(self, features: Tensor, action: Tensor) -> Tensor:
        inputs = torch.cat([features, action], dim=-1)
        return torch.stack([member(inputs) for member in self.members])

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return (self.logits(features, action).softmax(-1) * self.centres).sum(-1)


class Categorical(SAC):
    """The critics classify the target, which is shared between its two nearest bins."""

    def __init__(self, config: Any, spec: Any) -> None:
        super().__init__(config, spec)
        self.critics = BinnedCritics(config, self.actor.encoder.size + spec.action.size)
        self.target_critics = frozen_copy(self.critics)
        self.critic_optimizer = Adam(self.critics, lr=config.lr, weight_decay=config.weight_decay)

    def critic_loss(self, batch: Any, values: Tensor, target: Tensor) -> Tensor:
        logits = self.critics.logits(self.actor.encoder(batch.observation), batch.action)
        distance = (target.clamp(-REACH, REACH)[:, None] - self.critics.centres).abs()
        shares = (1 - distance * (BINS - 1) / (2 * REACH)).clamp(min=0)
        return -(shares * logits.log_softmax(-1)).sum(-1).mean(-1).sum()


class UnitNorm(SAC):
    """Each hidden unit's weights are put back to length 1 after an update, as in SimbaV2."""

    def update(self, batch: Any, noise: Any, progress: Tensor) -> dict[str, Tensor]:
        metrics = super().update(batch, noise, progress)
        with torch.no_grad():
            for network in (self.actor.head, *self.critics.members):
                *hidden, _ = (each for each in network.modules() if isinstance(each, nn.Linear))
                for layer in hidden:
                    layer.weight /= layer.weight.square().sum(1, keepdim=True).sqrt()
        return metrics


class EveryThird(Adam):
    def __init__(self, *modules: nn.Module, **settings: float) -> None:
        super().__init__(*modules, **settings)
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def step(self, loss: Tensor, lr_scale: Tensor) -> None:
        self.calls += 1
        super().step(loss, lr_scale, when=self.calls % 3 == 0)


class Delayed(SAC):
    """The actor moves at every third update, as in XQC."""

    def __init__(self, config: Any, spec: Any) -> None:
        super().__init__(config, spec)
        lr, decay = config.lr, config.weight_decay
        self.actor_optimizer = EveryThird(self.actor.head, lr=lr, weight_decay=decay)
