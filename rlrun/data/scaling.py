"""The factor that brings a value to unit variance."""

import numpy as np

_CONSTANT = 1e-12  # A std below this share of the value is float64's rounding, or none at all.
_SMALLEST_STD = 1e-8


def is_constant(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return np.sqrt(variance) <= _CONSTANT * np.maximum(np.abs(mean), 1)


def standard_scale(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return 1 / std. A constant is divided by its own size, or by 1 if that is more.

    Its std would blow up the slightest difference, such as its rounding to float32.
    """
    std = np.maximum(np.sqrt(variance), _SMALLEST_STD)
    return np.asarray(1 / np.where(is_constant(mean, variance), np.maximum(np.abs(mean), 1), std))
