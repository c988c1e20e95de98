"""Small grids, such as MinAtar's and MiniGrid's, which networks get as part of their vector."""

import torch
from torch import Tensor, nn

from rlrun.data.batches import Observation
from rlrun.data.columns import Leaf
from rlrun.data.spec import Spec

_SHORTEST_SIDE, _LARGEST_MAP, _FILTERS = 5, 10, 16


def is_grid(leaf: Leaf) -> bool:
    """Whether a leaf holds layers of flags or whole numbers over a plane."""
    is_layered = leaf.kind in ("binary", "continuous") and len(leaf.shape) == 3
    return is_layered and not leaf.is_float and min(leaf.image_shape[1:]) >= _SHORTEST_SIDE


class Grids(nn.Module):
    """Replaces each grid in the vector by what 3×3 convolutions find in it."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._spec, grids = spec, [leaf for leaf in spec.seen() if is_grid(leaf)]
        self._grids = {leaf.key: leaf for leaf in grids}
        self.convolutions = nn.ModuleList(_convolutional(leaf, spec.frame_stack) for leaf in grids)

    def forward(self, observation: Observation) -> Tensor:
        parts = self._spec.parts(observation)
        past_actions = observation["vector"][:, sum(part.shape[1] for part in parts.values()) :]
        for (name, leaf), convolve in zip(self._grids.items(), self.convolutions, strict=True):
            frames = parts[name].unflatten(1, (-1, *leaf.shape))
            planes = (frames.movedim(-1, 2) if leaf.channels_last else frames).flatten(1, 2)
            found = convolve(planes.contiguous(memory_format=torch.channels_last))
            parts[name] = found.permute(0, 2, 3, 1).flatten(1)  # As it lies in memory.
        pieces = [piece for piece in (*parts.values(), past_actions) if piece.shape[1]]
        return torch.cat(pieces, dim=1) if len(pieces) > 1 else pieces[0]


def _convolutional(leaf: Leaf, frames: int) -> nn.Sequential:
    channels, *sides = leaf.image_shape
    layers, side = [nn.Conv2d(channels * frames, _FILTERS, 3), nn.ReLU()], max(sides) - 2
    while side > _LARGEST_MAP:
        layers += [nn.Conv2d(_FILTERS, _FILTERS, 3, stride=2, padding=1), nn.ReLU()]
        side = -(-side // 2)
    return nn.Sequential(*layers)
