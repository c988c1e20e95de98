"""From an observation to one vector of features."""

from typing import Any

import torch
from torch import Tensor, nn

from rlrun.config.schema import AlgoConfig
from rlrun.data.batches import Observation
from rlrun.data.spec import Spec
from rlrun.nets.features import scaled
from rlrun.nets.grids import Grids, is_grid
from rlrun.nets.modes import evaluating
from rlrun.state.snapshot import Snapshot
from rlrun.system import usercode

_IMAGE_FEATURES = 128
_LARGEST_MAP = 8
IMAGES_IN_A_PIECE, IMAGES_IN_A_GPUS_PIECE = 32, 1024


class Encoder(nn.Module):
    """Turns an observation into features: its vector, and convolutions of its images and grids.

    It sees the group of its spec alone.
    With `algo.encoder`, the user's module does it instead. `size` is the number of features.
    """

    def __init__(self, spec: Spec, config: AlgoConfig) -> None:
        super().__init__()
        self._spec = spec
        self.custom = usercode.load(config.encoder)(spec) if config.encoder else None
        self._images = {} if config.encoder else spec.image_shapes
        self._brightest = {leaf.name: leaf.brightest for leaf in spec.seen("image")}
        is_small, shapes = getattr(config, "small_kernels", False), self._images.values()
        self.convolutions = nn.ModuleList(_convolutional(*each, is_small) for each in shapes)
        has_grids = getattr(config, "grids", False) and any(map(is_grid, spec.seen()))
        self.grids = Grids(spec) if has_grids and not config.encoder else None
        self.size = self._measure(spec)

    def forward(self, observation: Observation) -> Tensor:
        return self._encode(self._spec.select(observation))

    def _encode(self, observation: Observation) -> Tensor:
        if self.custom is not None:
            return self.custom(observation)
        pairs = zip(self._images, self.convolutions, strict=True)
        parts = [convolution(self._pixels(name, observation[name])) for name, convolution in pairs]
        if "vector" in observation:
            parts.append(self.grids(observation) if self.grids else observation["vector"])
        return torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]

    def in_pieces(self, observation: Observation) -> Tensor:
        """Encode many images a few at a time, so that the work stays in the processor's cache."""
        if not self._images:
            return self(observation)
        size = IMAGES_IN_A_PIECE if next(self.parameters()).is_cpu else IMAGES_IN_A_GPUS_PIECE
        pieces = zip(*(part.split(size) for part in observation.values()), strict=True)
        return torch.cat([self(dict(zip(observation, piece, strict=True))) for piece in pieces])

    def image_stacks(self) -> list[tuple[Any, tuple[int, int, int]]]:
        """Return the layers for each image, with its channels, height and width."""
        return [*zip(self.convolutions, self._images.values(), strict=True)]

    @torch.no_grad()
    def _measure(self, spec: Spec) -> int:
        """Count the features that a blank observation gives, and undo what that did to them."""
        given = {**spec.image_shapes, "vector": (spec.vector_size,)}
        blank = {name: torch.zeros(2, *shape) for name, shape in given.items() if all(shape)}
        blank |= {
            leaf.name: torch.ones(2, leaf.size, dtype=torch.bool) for leaf in spec.seen("mask")
        }
        if self.custom is None:
            return self._encode(blank).shape[1]
        before, weights = Snapshot(self.custom), _count_weights(self)
        with evaluating(self):
            size: int = self._encode(blank).shape[1]
        if _count_weights(self) == weights:  # Or else it makes its layers at its first call.
            before.revert()
        return size

    def _pixels(self, name: str, image: Tensor) -> Tensor:
        """Scale an image, and put its channels last, which halves the time of the gradients."""
        image = image.contiguous(memory_format=torch.channels_last)
        return scaled(image, self._brightest[name]) if image.dtype == torch.uint8 else image


def _count_weights(module: nn.Module) -> int:
    tensors = (*module.parameters(), *module.buffers())
    return sum(not nn.parameter.is_lazy(tensor) for tensor in tensors)


def _convolutional(channels: int, height: int, width: int, is_small: bool) -> nn.Sequential:
    """Build strided convolutions until the map is small, and then a normalized projection."""
    layers: list[nn.Module] = []
    while not layers or max(height, width) > _LARGEST_MAP:
        longest = max(height, width)
        stride = 4 if longest > 64 else 2 if longest > _LARGEST_MAP else 1
        kernel, filters = max(3, (stride if is_small else 2 * stride) + 1), 32 if layers else 16
        # It is odd, so that padding keeps even a thin image from vanishing.
        layers += [nn.Conv2d(channels, filters, kernel, stride, kernel // 2), nn.ReLU()]
        channels, height, width = filters, -(-height // stride), -(-width // stride)
    projection = nn.Linear(channels * height * width, _IMAGE_FEATURES)
    return nn.Sequential(
        *layers, nn.Flatten(), projection, nn.LayerNorm(_IMAGE_FEATURES), nn.Tanh()
    )
