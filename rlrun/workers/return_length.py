"""How many rewards a sampled step sums, which `replay.n_step=auto` leaves to the episodes."""

import torch
from torch import Tensor, nn

from rlrun.data.actions import ActionSpec
from rlrun.replay.rings import Rings, Window

_STEPS_TOWARD_AN_END, _MOST_ACTIONS = 3, 6


class ReturnLength(nn.Module):
    """One step, until an episode has terminated.

    A fall or a goal must reach the steps that led to it, and longer returns carry it there sooner.
    They also count the exploration noise of the later steps, which outweighs that gain where there
    are many actions.
    """

    steps: Tensor

    def __init__(self, action: ActionSpec) -> None:
        super().__init__()
        self._most = _STEPS_TOWARD_AN_END if action.size <= _MOST_ACTIONS else 1
        self.register_buffer("steps", torch.tensor(1))

    def observe(self, rings: Rings, rows: Window) -> None:
        if self.steps < self._most and rings.take("terminal", rings.slots(*rows.indices())).any():
            self.steps.fill_(self._most)
