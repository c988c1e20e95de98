"""Running normalization of observations."""

import os
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.data.scaling import standard_scale
from rlrun.errors import InputError
from rlrun.formats import storage

Values = TypeVar("Values", Tensor, np.ndarray)


class Normalizer(nn.Module):
    """Maps values of `shape` to zero mean and unit variance, within ±`clip`.

    Only `update` changes it. Arrays in give arrays out, and tensors give tensors.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor

    def __init__(self, shape: int | tuple[int, ...], clip: float = 10.0) -> None:
        super().__init__()
        if not clip > 0:
            raise InputError(f"clip must be above 0, not {clip}.")
        self.clip = clip
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(shape, dtype=torch.float64))

    def update(self, values: Any) -> None:
        """Take in one value, or a batch with any leading dimensions."""
        values = values.detach().cpu().numpy() if isinstance(values, Tensor) else values
        batch = self._checked(np.asarray(values, "float64")).reshape(-1, *self.mean.shape)
        if not np.isfinite(batch).all():
            raise InputError("The normalizer was given NaN or infinity, and is unchanged.")
        if not len(batch):
            return
        # Chan's merge of two means and variances. A sum of squares would cancel at large offsets.
        count = float(self.count) + len(batch)
        share = len(batch) / count
        shift = batch.mean(axis=0) - self.mean.numpy(force=True)
        variance = (1 - share) * (self.variance.numpy(force=True) + share * shift**2)
        variance += share * batch.var(axis=0)
        self.count.fill_(count)
        self.mean.add_(torch.as_tensor(share * shift, device=self.mean.device))
        self.variance.copy_(torch.as_tensor(variance))
        self.scale.copy_(torch.as_tensor(standard_scale(self.mean.numpy(force=True), variance)))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) * self.scale).float().clamp(-self.clip, self.clip)

    def normalize(self, values: Values) -> Values:
        """Return the values in standard units, as float32."""
        result = self.forward(self._tensor(values))
        return result if isinstance(values, Tensor) else result.numpy(force=True)

    def inverse(self, values: Values) -> Values:
        """Undo `normalize`, as float64. Values that were clipped come back at the limit."""
        result = self._tensor(values) / self.scale + self.mean
        return result if isinstance(values, Tensor) else result.numpy(force=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        arrays = {name: tensor.numpy(force=True) for name, tensor in self.state_dict().items()}
        storage.write(Path(path), "normalizer", arrays, {"clip": self.clip})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Normalizer":
        arrays, header = storage.read(Path(path), "normalizer")
        normalizer = cls(arrays["mean"].shape, header["clip"])
        normalizer.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return normalizer

    def _tensor(self, values: Any) -> Tensor:
        tensor = values if isinstance(values, Tensor) else torch.tensor(np.array(values))
        return self._checked(tensor).to(self.mean.device)

    def _checked(self, values: Values) -> Values:
        shape = tuple(self.mean.shape)
        if tuple(values.shape)[values.ndim - len(shape) :] != shape:
            raise InputError(
                f"The normalizer takes shape (..., *{shape}), not {tuple(values.shape)}."
            )
        return values


class ObservationNormalizer(Normalizer):
    """Passes flags on as they are: the values that have only ever been 0 or 1.

    The values that `whole` marks are never changed either, nor clipped.
    """

    is_raw: Tensor
    centre: Tensor
    limit: Tensor

    def __init__(self, whole: np.ndarray, clip: float) -> None:
        super().__init__(whole.shape, clip)
        self._whole, self._has_limits = whole, bool(whole.any()) or clip < 1
        self.register_buffer("is_raw", torch.ones(whole.shape, dtype=torch.bool))
        self.register_buffer("centre", torch.zeros(whole.shape, dtype=torch.float64))
        limit = torch.where(torch.from_numpy(whole), torch.inf, clip).float()
        self.register_buffer("limit", limit, persistent=False)

    def update(self, values: Any) -> None:
        super().update(values)
        if (is_raw := self.is_raw.numpy(force=True)).any():
            rows = values.reshape(-1, len(is_raw))
            is_raw = is_raw & (((rows == 0) | (rows == 1)).all(axis=0) | self._whole)
            self.is_raw.copy_(torch.from_numpy(is_raw))
            self.scale.masked_fill_(self.is_raw, 1)
        self.centre.copy_(self.mean).masked_fill_(self.is_raw, 0)

    def forward(self, values: Tensor) -> Tensor:
        standard = ((values - self.centre) * self.scale).float()
        if not self._has_limits:
            return standard.clamp(-self.clip, self.clip)
        limit = torch.where(self.is_raw, self.limit.clamp(min=1), self.limit)
        return standard.clamp(-limit, limit)


class PixelNormalizer(Normalizer):
    """Normalizes frames. The mean variance is added to each pixel's, so rare changes stay small."""

    def update(self, values: Any) -> None:
        super().update(values)
        variance = self.variance + self.variance.mean()
        self.scale.copy_(torch.where(variance > 0, variance.rsqrt(), 1))

    def forward(self, values: Tensor) -> Tensor:
        centred = values.float() - self.mean.float()
        return centred.mul_(self.scale.float()).clamp_(-self.clip, self.clip)
