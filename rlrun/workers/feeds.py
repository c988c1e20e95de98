"""A feed turns rows into the batches of an update: sampled from the replay, or as a rollout."""

from collections.abc import Generator
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_map

from rlrun.core.spec import Arrays, Spec
from rlrun.replay.rings import Window

# Yields blocks [updates, batch, ...], and is sent the priorities that each one earned.
Blocks = Generator[Any, np.ndarray | None, None]
# Batches are gathered many at a time, which spreads numpy's overhead, up to about this size.
BLOCK_BYTES = 4_000_000


class Feed(Protocol):
    update: nn.Module  # What the batches are for.

    def example(self) -> Any:
        """A batch of the right shapes."""

    def blocks(
        self, round_: int, new: Window, carry: np.ndarray, rng: np.random.Generator
    ) -> Blocks:
        """The batches that a round earns. `new` are its rows, `carry` the state it began in."""

    def state(self) -> Arrays: ...

    def restore(self, state: Arrays) -> None: ...


def to_tensors(arrays: Any, device: torch.device | str = "cpu") -> Any:
    return tree_map(lambda array: torch.from_numpy(array).to(device), arrays)


def blank_observations(spec: Spec, count: int) -> Arrays:
    fields, depths = spec.fields, spec.depths
    return {k: np.ones((count, depths[k], *fields[k].shape), fields[k].dtype) for k in depths}
