"""How many rewards a sampled step sums, which `replay.n_step=auto` leaves to the episodes."""

import torch
from torch import Tensor, nn

from rlrun.data.actions import ActionSpec
from rlrun.replay.rings import Rings, Window

_LONG, _MOST_ACTIONS = 3, 6


class ReturnLength(nn.Module):
    """Three steps for a body with many joints. Otherwise one, until an episode has terminated.

    A fall or a goal must reach the steps that led to it, and longer returns carry it there sooner.
    They also count the exploration noise of the later steps, which outweighs that gain on bodies of
    middling size, such as the Ant. The limits are where the benchmarks put them.
    """

    steps: Tensor

    def __init__(self, action: ActionSpec) -> None:
        super().__init__()
        self._most = _LONG if action.size <= _MOST_ACTIONS else 1
        self.register_buffer("steps", torch.tensor(_LONG if action.has_many_joints else 1))

    def observe(self, rings: Rings, rows: Window) -> None:
        if self.steps < self._most and rings.take("terminal", rings.slots(*rows.indices())).any():
            self.steps.fill_(self._most)
