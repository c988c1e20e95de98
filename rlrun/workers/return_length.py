"""How many rewards a sampled step sums, which `replay.n_step=auto` leaves to the episodes."""

import torch
from torch import Tensor, nn

from rlrun.replay.rings import Rings, Window

_STEPS_TOWARD_AN_END = 2


class ReturnLength(nn.Module):
    """One step, until an episode has terminated.

    A fall or a goal must reach the steps that led to it, and longer returns carry it there sooner.
    Without one, they mostly add the bias of older policies' actions.
    """

    steps: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("steps", torch.tensor(1))

    def observe(self, rings: Rings, rows: Window) -> None:
        if self.steps == 1 and rings.take("terminal", rings.slots(*rows.indices())).any():
            self.steps.fill_(_STEPS_TOWARD_AN_END)
