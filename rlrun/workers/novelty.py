"""How new each observation is within its own episode."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.config.schema import ObsConfig
from rlrun.envs.task import Task
from rlrun.nets.features import Features
from rlrun.nets.normalizer import Normalizer
from rlrun.replay.rings import Rings, Window
from rlrun.seeds import Stream, generator

_CODE_SIZE, _ROWS_REMEMBERED = 32, 256
_STEPS_IN_A_PIECE, _VALUES_IN_A_PIECE = 128, 1 << 21


class Novelty(nn.Module):
    """Measures the distance from an observation to the nearest earlier one of its episode.

    Distances are taken after a fixed random projection, which roughly keeps them. So states, grids
    and images are all treated alike, and no network need be trained.
    """

    recent: Tensor  # [rings, rows, size]: the projections of each ring's newest rows.

    def __init__(self, task: Task, rings: Rings) -> None:
        super().__init__()
        # With its own last actions in view, a policy could be novel by acting at random.
        self._rings, self._spec = rings, replace(task.spec, frame_stack=1, prev_actions=0)
        self.features, self.distances = Features(self._spec, ObsConfig()), Normalizer(())
        self.register_buffer("recent", torch.zeros(rings.count, _ROWS_REMEMBERED, _CODE_SIZE))
        sizes = {name: math.prod(shape) for name, shape in self._spec.image_shapes.items()}
        sizes |= {"vector": size} if (size := self._spec.vector_size) else {}
        rng = generator(task.config.seed, Stream.NOVELTY)
        self._projections = {
            name: torch.from_numpy(rng.standard_normal((size, _CODE_SIZE), "float32")) / size**0.5
            for name, size in sizes.items()
        }
        self._rows_in_a_piece = max(1, _VALUES_IN_A_PIECE // sum(sizes.values()))

    def forward(self, new: Window) -> np.ndarray:
        """Take in the next rows, and rate each from 0, for one that was seen before, towards 1."""
        ring, index = new.indices()
        slots, offset = self._rings.slots(ring, index), index - new.tails[ring]
        codes, t = self._project(slots), self._rings.take("t", slots)
        distances = np.zeros(len(slots), "float32")
        for start in range(0, offset.max() + 1, _STEPS_IN_A_PIECE):
            piece = np.flatnonzero((offset >= start) & (offset < start + _STEPS_IN_A_PIECE))
            own = (ring[piece], offset[piece] - start, t[piece])
            distances[piece] = self._nearest(codes[piece], *map(torch.from_numpy, own))
        self.distances.update(distances[t > 0])
        # It saturates, so that many small discoveries count for more than one wild observation.
        return np.tanh(distances / (float(self.distances.mean) or 1))

    def _project(self, slots: np.ndarray) -> Tensor:
        take, codes = self._rings.take, []
        self.features.observe({x.name: take(x.name, slots) for x in self._spec.seen("continuous")})
        for start in range(0, len(slots), self._rows_in_a_piece):
            piece = slots[start : start + self._rows_in_a_piece, None]
            seen = self.features({k: torch.from_numpy(take(k, piece)) for k in self._spec.depths})
            parts = [seen[name].flatten(1) @ matrix for name, matrix in self._projections.items()]
            codes.append(torch.stack(parts).sum(0))
        return torch.cat(codes)

    def _nearest(self, codes: Tensor, ring: Tensor, offset: Tensor, t: Tensor) -> np.ndarray:
        """Return the distance of each of these rows, and remember them."""
        rings, steps = len(self.recent), int(offset.max()) + 1
        new = codes.new_zeros(rings, steps, _CODE_SIZE).index_put_((ring, offset), codes)
        known = torch.cat([self.recent, new], dim=1)
        # Frames differ by little beside what they share, and rounding would drown that difference.
        distances = torch.cdist(new - new[:, :1], known - new[:, :1])[ring, offset]
        age = (_ROWS_REMEMBERED + offset)[:, None] - torch.arange(known.shape[1])
        is_earlier = (age > 0) & (age <= t.clamp(max=_ROWS_REMEMBERED)[:, None])
        kept = ring.bincount(minlength=rings)[:, None] + torch.arange(_ROWS_REMEMBERED)
        self.recent.copy_(known[torch.arange(rings)[:, None], kept])
        return torch.where(t > 0, distances.masked_fill_(~is_earlier, math.inf).amin(1), 0).numpy()
