"""From an observation's raw arrays to the plain tensors that networks take."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.config.schema import ObsConfig
from rlrun.data.batches import RAW_PREFIX, Observation
from rlrun.data.columns import RAW
from rlrun.data.spec import Arrays, Spec
from rlrun.nets.normalizer import Normalizer, ObservationNormalizer, PixelNormalizer


class OneHot(nn.Module):
    """Turns choices [..., choices] into flags [..., options]. A value out of range sets no flag."""

    choice: Tensor
    value: Tensor

    def __init__(self, counts: tuple[int, ...], starts: tuple[int, ...] | None = None) -> None:
        super().__init__()
        ranges = zip(counts, starts or (0,) * len(counts), strict=True)
        options = [(i, first + n) for i, (count, first) in enumerate(ranges) for n in range(count)]
        choice, value = torch.tensor(options).T.contiguous()
        self.register_buffer("choice", choice.clone(), persistent=False)
        self.register_buffer("value", value.clone(), persistent=False)

    def forward(self, choices: Tensor) -> Tensor:
        values = choices.long()
        spread = values.index_select(-1, self.choice) if values.shape[-1] > 1 else values
        return (spread == self.value).float()


class Features(nn.Module):
    """Normalizes a group's continuous leaves, one-hots its discrete ones, and scales its images."""

    def __init__(self, spec: Spec, config: ObsConfig, for_users_encoder: bool = False) -> None:
        super().__init__()
        self._continuous, self._categorical = spec.seen("continuous"), spec.seen("categorical")
        self._binary, self._images = spec.seen("binary"), spec.seen("image")
        self._masks, self._vector_name = spec.seen("mask"), spec.vector_name
        is_whole = [for_users_encoder and not leaf.is_float for leaf in self._continuous]
        whole = np.repeat(is_whole, [leaf.size for leaf in self._continuous]) if is_whole else None
        self.normalizer: Normalizer | None = None
        if config.normalize and whole is not None:
            self.normalizer = (
                Normalizer(whole.shape, config.clip)
                if config.normalize_flags
                else ObservationNormalizer(whole, config.clip)
            )
        normalized = self._images if config.normalize_images else ()
        self.pixels: Any = nn.ModuleList(
            PixelNormalizer(leaf.shape, config.clip) for leaf in normalized
        )
        self.categories = nn.ModuleList(OneHot(x.counts, x.starts) for x in self._categorical)
        self._sees_actions = spec.prev_actions > 0
        self._floats, has_choices = spec.action.floats, spec.prev_actions and spec.action.counts
        self.past_choices = OneHot(spec.action.counts) if has_choices else None
        self.fixed: dict[str, tuple[int, int]] = {}  # The depth and value of leaves not given.

    def forward(self, raw: dict[str, Tensor], keeps_bytes: bool = False) -> Observation:
        """Turn raw fields, each [batch, depth, *shape] and oldest first, into what networks see.

        With `keeps_bytes`, images of uint8 are left for the built-in encoder to scale.
        """
        parts = []
        for name, (depth, value) in self.fixed.items():
            given = next(iter(raw.values()))
            raw = raw | {name: given.new_full((given.shape[0], depth), value, dtype=torch.int64)}
        if self._continuous:
            values = _join([_rows(raw[leaf.name]) for leaf in self._continuous])
            normalizer = self.normalizer
            parts.append(normalizer(values) if normalizer else values.float())
        if self._categorical:
            pairs = zip(self._categorical, self.categories, strict=True)
            parts += [one_hot(_rows(raw[leaf.name])) for leaf, one_hot in pairs]
        parts += [_rows(raw[leaf.name]).float() for leaf in self._binary]
        if self._floats and self._sees_actions:
            parts.append(raw["action"][..., : self._floats].clamp(-1, 1))
        if self.past_choices:
            parts.append(self.past_choices(raw["action"][..., self._floats :]))
        observation = {}
        for number, leaf in enumerate(self._images):
            frames = self.pixels[number](raw[leaf.name]) if self.pixels else raw[leaf.name]
            image = (frames.movedim(-1, -3) if leaf.channels_last else frames).flatten(1, -3)
            is_ready = self.pixels or (keeps_bytes and image.dtype == torch.uint8)
            observation[leaf.name] = image if is_ready else scaled(image, leaf.brightest)
        if parts:
            observation[self._vector_name] = _join([part.flatten(1) for part in parts])
        return observation | {leaf.name: raw[leaf.name][:, 0] for leaf in self._masks}

    def observe(self, rows: Arrays) -> None:
        """Update the statistics from rows [count, *shape]."""
        if self.normalizer:
            columns = [rows[leaf.name].reshape(-1, leaf.size) for leaf in self._continuous]
            self.normalizer.update(np.concatenate(columns, axis=1, dtype="float64"))
        for leaf, normalizer in zip(self._images, self.pixels, strict=False):
            normalizer.update(rows[leaf.name])


class BatchFeatures(nn.Module):
    """Makes the observations of a batch: the `actor`'s features, and all else in the view."""

    def __init__(
        self, spec: Spec, config: ObsConfig, for_users_encoder: bool, actor: Features | None = None
    ) -> None:
        super().__init__()
        self.actor = actor or Features(spec, config, for_users_encoder)
        self.critic = (
            Features(spec.critic, config, for_users_encoder) if spec.has_own_critic else None
        )
        self.device = torch.device("cpu")
        self.has_pixels = any(each.pixels for each in self.by_prefix().values())
        self._labels = [leaf.name for leaf in spec.of_kind("label")]
        self._raw = [leaf.name for leaf in spec.leaves if RAW in leaf.groups]
        self._raw += ["action"] if self._raw and spec.prev_actions else []

    def on(self, device: torch.device) -> Self:
        self.device = device
        return self.to(device)

    def forward(self, raw: dict[str, Tensor], keeps_bytes: bool = False) -> Observation:
        return self.beyond_actor(raw, keeps_bytes) | self.actor(raw, keeps_bytes)

    def beyond_actor(self, raw: dict[str, Tensor], keeps_bytes: bool) -> Observation:
        observation = self.critic(raw, keeps_bytes) if self.critic else {}
        observation |= {name: raw[name][:, 0] for name in self._labels if name in raw}
        return observation | {RAW_PREFIX + name: raw[name] for name in self._raw}

    def observe(self, rows: Arrays) -> None:
        for features in filter(None, (self.actor, self.critic)):
            features.observe(rows)

    def by_prefix(self) -> dict[str, Features]:
        """Return each group's features, under the prefix of its statistics in a checkpoint."""
        return {"features": self.actor} | ({"critic_features": self.critic} if self.critic else {})


def _rows(values: Tensor) -> Tensor:
    """Reshape values to [batch, depth, size]."""
    return values.flatten(2) if values.ndim > 2 else values.unsqueeze(2)


def _join(parts: list[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    mixed = len({part.dtype for part in parts}) > 1
    return torch.cat([part.double() for part in parts] if mixed else parts, dim=-1)


def scaled(image: Tensor, brightest: float) -> Tensor:
    return (image / brightest).float().sub_(0.5)
