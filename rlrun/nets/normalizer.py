"""Running normalization of observations."""

import os
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.data.columns import first_false
from rlrun.data.scaling import standard_scale
from rlrun.data.spec import Arrays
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
        batch = self._checked(np.asarray(values)).reshape(-1, self.mean.numel())
        if len(batch):
            # numpy sums quickly only along memory, so a few long columns are each laid out whole.
            columns = np.array(
                batch.T, "float64", order="C" if len(batch) > batch.shape[1] else "F"
            )
            if first_false(np.isfinite(columns)) >= 0:
                raise InputError("The normalizer was given NaN or infinity, and is unchanged.")
            buffers: Any = self._buffers
            state = {
                name: (x if x.is_cpu else x.cpu()).numpy().ravel() for name, x in buffers.items()
            }
            for name, array in self._merged(state, columns).items():
                state[name][:] = array  # On the CPU, this is the buffer's own memory.
                if not buffers[name].is_cpu:
                    buffers[name].view(-1).copy_(torch.from_numpy(state[name]))

    def _merged(self, state: Arrays, columns: np.ndarray) -> Arrays:
        """Return the flat buffers as they are after these values [size, count]."""
        # Chan's merge of two means and variances. A sum of squares would cancel at large offsets.
        added, count = columns.shape[1], float(state["count"][0]) + columns.shape[1]
        share, own_mean = added / count, np.add.reduce(columns, 1) / added
        shift, deviations = own_mean - state["mean"], columns - own_mean[:, None]
        variance = (1 - share) * (state["variance"] + share * shift**2)
        variance += np.add.reduce(np.square(deviations, out=deviations), 1) / count
        mean = state["mean"] + share * shift
        scale = standard_scale(mean, variance)
        return {"count": np.array(count), "mean": mean, "variance": variance, "scale": scale}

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

    def _merged(self, state: Arrays, columns: np.ndarray) -> Arrays:
        merged = super()._merged(state, columns)
        if not np.count_nonzero(is_raw := state["is_raw"]):
            return merged | {"centre": merged["mean"]}
        is_raw = is_raw & (((columns == 0) | (columns == 1)).all(axis=1) | self._whole)
        scale, centre = np.where(is_raw, 1, merged["scale"]), np.where(is_raw, 0, merged["mean"])
        return merged | {"is_raw": is_raw, "scale": scale, "centre": centre}

    def forward(self, values: Tensor) -> Tensor:
        standard = ((values - self.centre) * self.scale).float()
        if not self._has_limits:
            return standard.clamp(-self.clip, self.clip)
        limit = torch.where(self.is_raw, self.limit.clamp(min=1), self.limit)
        return standard.clamp(-limit, limit)


class PixelNormalizer(Normalizer):
    """Normalizes frames. The mean variance is added to each pixel's, so rare changes stay small."""

    def _merged(self, state: Arrays, columns: np.ndarray) -> Arrays:
        merged = super()._merged(state, columns)
        variance = merged["variance"] + merged["variance"].mean()
        return merged | {"scale": 1 / np.sqrt(np.where(variance > 0, variance, 1))}

    def forward(self, values: Tensor) -> Tensor:
        centred = values.float() - self.mean.float()
        return centred.mul_(self.scale.float()).clamp_(-self.clip, self.clip)
