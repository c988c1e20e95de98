"""Discounted sums along rollouts."""

import numpy as np


def discounted_sums(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """`sums[t] = values[t] + kept[t] * sums[t - 1]`, for arrays [steps, ...].

    Each pass doubles the steps that a sum covers, so there are few, where a loop takes one a step.
    """
    sums, kept, reach = np.array(values, order="C"), np.array(kept, values.dtype, order="C"), 1
    while reach < len(sums):
        sums[reach:] += kept[reach:] * sums[:-reach]
        kept[reach:] = kept[reach:] * kept[:-reach]
        reach *= 2
    return sums
