"""The batches of consecutive updates, as flat lists that compiled code can read."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec

# Batches are gathered many at a time, which spreads numpy's overhead, up to about this size.
BLOCK_BYTES = 4_000_000


class Block(NamedTuple):
    """Columns [updates, batch, ...], or else [rows, ...] with `picks` [updates, batch] of rows."""

    columns: list[Tensor]
    layout: TreeSpec  # It arranges one tensor of each column as a batch.
    picks: np.ndarray | None = None

    def gathered(self) -> Iterator[list[Tensor]]:
        """Yield columns [updates, batch, ...], for a few updates at a time if they are picked."""
        if (picks := self.picks) is None:
            yield self.columns
            return
        row_bytes = sum(column.nbytes for column in self.columns) // len(self.columns[0])
        at_once = max(1, BLOCK_BYTES // max(1, row_bytes * picks.shape[1]))
        for start in range(0, len(picks), at_once):
            yield [_rows_of(column, picks[start : start + at_once]) for column in self.columns]


def _rows_of(tensor: Tensor, picks: np.ndarray) -> Tensor:
    if tensor.is_cpu:  # numpy gathers short rows several times faster.
        return torch.from_numpy(tensor.numpy().take(picks, axis=0))
    return tensor[torch.from_numpy(picks).to(tensor.device, non_blocking=True)]
