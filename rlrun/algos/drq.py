"""DrQ-v2 (Yarats et al., 2021): TD3's update on randomly shifted images, with scheduled noise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlrun.algos.td3 import TD3, TD3Config
from rlrun.config.fields import setting
from rlrun.data.batches import Batch, Observation
from rlrun.data.spec import Spec
from rlrun.errors import InputError
from rlrun.nets.noise import Noise


@dataclass(frozen=True)
class DrQConfig(TD3Config):
    target_noise: float | None = setting(  # type: ignore[assignment]
        None, "Noise that smooths target actions; the exploration noise by default", at_least=0
    )
    shift: float = setting(0.05, "Largest shift, as a fraction of the side", at_least=0, below=1)
    final_noise_std: float = setting(0.1, "Where noise_std ends", at_least=0)
    noise_fraction: float = setting(0.5, "Fraction of the run over which it falls", above=0)


def random_shift(images: Tensor, fraction: float, noise: Noise) -> Tensor:
    """Move each image [batch, channels, height, width] by whole pixels, repeating its edge."""
    count, channels, height, width = images.shape

    def moved(side: int) -> Tensor:
        reach = round(fraction * side)
        offset = (noise.uniform((count, 1)) * (2 * reach + 1)).long() - reach
        return (torch.arange(side, device=images.device) + offset).clamp(0, side - 1)

    rows = torch.arange(count, device=images.device)[:, None] * height + moved(height)
    index = rows[:, :, None] * width + moved(width)[:, None]
    # All of a pixel's channels move together, so they are gathered as one row.
    pixels = images.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, index.flatten())
    return pixels.view(count, height, width, channels).permute(0, 3, 1, 2)


class DrQ(TD3):
    Config = DrQConfig
    config: DrQConfig
    for_images = True
    has_target_actor = False

    def __init__(self, config: DrQConfig, spec: Spec) -> None:
        if config.recurrent:
            raise InputError(
                "drq shifts each image at random, which would hide all motion from a memory. Use "
                "obs.frame_stack, or algo=td3 with algo.recurrent."
            )
        super().__init__(config, spec)
        self.images = tuple(spec.image_shapes | spec.critic.image_shapes)

    def update(self, batch: Batch, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        shifted = batch._replace(
            observation=self.augment(batch.observation, noise),
            next_observation=self.augment(batch.next_observation, noise),
        )
        return super().update(shifted, noise, progress) | {"noise_std": self.actor.noise_std}

    def exploration(self, progress: Tensor) -> Tensor:
        start, end = self.config.noise_std, self.config.final_noise_std
        return start + (end - start) * (progress / self.config.noise_fraction).clamp(max=1)

    def augment(self, observation: Observation, noise: Noise) -> Observation:
        fraction = self.config.shift
        return observation | {k: random_shift(observation[k], fraction, noise) for k in self.images}

    def target_action(self, features: Tensor, noise: Noise) -> Tensor:
        fixed = self.config.target_noise
        std = self.actor.noise_std if fixed is None else fixed
        return self.smoothed(self.actor.head(features), std, noise)

    def policy_value(self, features: Tensor, action: Tensor, noise: Noise) -> Tensor:
        action = self.smoothed(action, self.actor.noise_std, noise)
        return self.critics(features, action).amin(0)
