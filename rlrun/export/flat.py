"""A policy on three flat arrays of floats, as its C header has it."""

from typing import NamedTuple

import torch
from torch import Tensor

from rlrun.export.deployed import Deployed


class Part(NamedTuple):
    """A stretch of one of the arrays."""

    name: str
    shape: tuple[int, ...]
    size: int


class FlatPolicy:
    """Acts for one episode. Its carry also holds the earlier frames of a stack."""

    def __init__(self, deployed: Deployed) -> None:
        self._deployed, spec = deployed, deployed.spec
        deployed.has_typed_actions = False
        self._earlier = [(spec.depths[x.name] - 1) * x.size for x in deployed.leaves]
        frames = sum(self._earlier)
        self.layout = {
            "observation": [Part(x.name, x.shape, x.size) for x in deployed.leaves],
            "carry": [
                Part("memory and previous actions", (), deployed.carry_size),
                Part("earlier frames", (), frames),
                Part("whether the episode has begun", (), int(frames > 0)),
            ],
            "action": [Part(x.name, x.shape, x.size) for x in spec.action.pieces],
        }
        self.sizes = {key: sum(part.size for part in parts) for key, parts in self.layout.items()}

    def act(self, observation: Tensor, carry: Tensor, action: Tensor) -> None:
        """Write the action, and advance the carry."""
        deployed, inputs, kept = self._deployed, [], []
        memory, frames, has_begun = carry.clone().split([x.size for x in self.layout["carry"]])
        readings = observation.clone().split([leaf.size for leaf in deployed.leaves])
        for leaf, now, before in zip(
            deployed.leaves, readings, frames.split(self._earlier), strict=True
        ):
            if len(before):  # An episode's first frame fills the stack.
                before = torch.where(has_begun > 0, before.view(-1, leaf.size), now)
                now = torch.cat([before, now[None]])
                kept.append(now[1:].flatten())
            values = now.view(1, *[-1] * bool(len(before)), *leaf.shape)
            inputs.append(values != 0 if leaf.kind == "mask" else values)
        outputs = [*deployed([*inputs, memory[None]] if deployed.remembers else inputs)]
        state = [outputs.pop()] if deployed.remembers else []
        _fill(action, outputs)
        _fill(carry, [*state, *kept, torch.ones(len(has_begun))])


def _fill(array: Tensor, pieces: list[Tensor]) -> None:
    for stretch, piece in zip(array.split([x.numel() for x in pieces]), pieces, strict=True):
        stretch.copy_(piece.flatten())
