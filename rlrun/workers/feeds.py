"""A feed turns rows into the batches of an update: sampled from the replay, or as a rollout."""

from collections.abc import Generator
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils._pytree import tree_map

from rlrun.algos.base import Algorithm
from rlrun.compile.rehearsal import Rehearsal, UpdateModule
from rlrun.data.spec import Arrays, Spec
from rlrun.replay.rings import Window

# Yields blocks [updates, batch, ...], and is sent the priorities that each one earned.
Blocks = Generator[Any, np.ndarray | None, None]
# Batches are gathered many at a time, which spreads numpy's overhead, up to about this size.
BLOCK_BYTES = 4_000_000
_FRAMES = 7  # Different images in a made-up batch.


class Feed(Protocol):
    update: UpdateModule  # What the batches are for.

    def rehearsal(self, twin: Algorithm) -> Rehearsal:
        """Try the update of this second algorithm, on made-up batches of the right shapes."""

    def blocks(
        self, round_: int, new: Window, carry: np.ndarray, rng: np.random.Generator
    ) -> Blocks:
        """Yield the batches that a round earns. `new` are its rows, and `carry` its first state."""

    def state(self) -> Arrays: ...

    def restore(self, state: Arrays) -> None: ...


def to_tensors(arrays: Any, device: torch.device | str = "cpu") -> Any:
    return tree_map(lambda array: torch.from_numpy(array).to(device), arrays)


def made_up_observations(spec: Spec, count: int, rng: np.random.Generator) -> Arrays:
    """Make up rows that differ from each other, since equal ones would hide most mistakes.

    Numbers lie near 1, where a network can take a logarithm or look up an id.
    """
    leaves, made = {leaf.name: leaf for leaf in spec.leaves}, {}
    for name, depth in spec.depths.items():
        (own, dtype), leaf = spec.fields[name], leaves.get(name)
        shape = (count, depth, *own)
        if leaf is None:
            values = spec.action.sample(rng, count * depth, None)
        elif leaf.kind == "image":
            frames = rng.integers(256, size=(min(count, _FRAMES), *shape[1:]), dtype="uint8")
            frames = (frames * (leaf.brightest / 255)).astype(dtype)
            values = frames[np.arange(count) % len(frames)]
        elif leaf.kind == "categorical":
            values = rng.integers(leaf.counts, size=(count, depth, leaf.size)) + leaf.starts
        elif leaf.kind == "binary":
            values = rng.random(shape, "float32") < 0.7
        else:
            values = 1 + rng.random(shape, "float32") * (0.9 if leaf.is_float else 0)
        made[name] = values.reshape(shape).astype(dtype, copy=False)
    return made
