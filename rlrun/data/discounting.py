"""Discounted sums along rollouts."""

import numpy as np
import torch
from torch import Tensor


def discounted_sums(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return `sums[t] = values[t] + kept[t] * sums[t - 1]`, for arrays [steps, ...].

    Each pass doubles the steps that a sum covers, so there are few, where a loop takes one a step.
    """
    sums, kept, reach = np.array(values, order="C"), np.array(kept, values.dtype, order="C"), 1
    while reach < len(sums):
        sums[reach:] += kept[reach:] * sums[:-reach]
        kept[reach:] = kept[reach:] * kept[:-reach]
        reach *= 2
    return sums


def sums_ahead(values: Tensor, cut: Tensor, decay: float) -> Tensor:
    """Return the discounted sums of the values [envs, steps] to come. None reaches past a cut."""
    # In numpy, whose small operations cost a fraction of torch's.
    backwards = (each.numpy(force=True).T[::-1] for each in (values, decay * ~cut))
    return torch.from_numpy(discounted_sums(*backwards)[::-1].T.copy()).to(values.device)
