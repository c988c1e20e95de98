"""Distributions over actions. With no noise, `sample` gives the most likely action."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rlrun.data.actions import ActionSpec
from rlrun.nets.noise import Noise

_LOG_SQRT_TAU = 0.5 * math.log(math.tau)
# Far below any real score, yet finite, so that 0 × it is 0.
_IMPOSSIBLE = -1e9


def masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    return scores if mask is None else torch.where(mask, scores, _IMPOSSIBLE)


class Gaussian:
    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def sample(self, noise: Noise | None) -> Tensor:
        if noise is None:
            return self.mean
        return torch.addcmul(self.mean, self.log_std.exp(), noise.normal(self.mean.shape))

    def log_prob(self, action: Tensor) -> Tensor:
        standardized = (action - self.mean) / self.log_std.exp()
        return (-0.5 * standardized.square() - self.log_std - _LOG_SQRT_TAU).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + _LOG_SQRT_TAU).expand_as(self.mean).sum(-1)

    def squashed_sample(self, noise: Noise) -> tuple[Tensor, Tensor]:
        """Return the tanh of a sample, and its log-probability."""
        standardized = noise.normal(self.mean.shape)
        sample = self.mean + self.log_std.exp() * standardized
        # log(1 - tanh²), in a form that stays finite where tanh rounds to 1.
        log_slope = 2 * (math.log(2) - sample - functional.softplus(-2 * sample))
        log_prob = -0.5 * standardized.square() - self.log_std - _LOG_SQRT_TAU - log_slope
        return sample.tanh(), log_prob.sum(-1)


class Choices:
    """Independent categorical choices, whose options lie side by side in `logits`."""

    def __init__(self, logits: Tensor, counts: tuple[int, ...], mask: Tensor | None) -> None:
        self.logits, self.counts = masked(logits, mask), counts

    def sample(self, noise: Noise | None) -> Tensor:
        scores = self.logits
        if noise is not None:  # The Gumbel-max trick.
            scores = scores - noise.uniform(scores.shape).clamp_min(1e-20).log().neg().log()
        if len(self.counts) == 1:
            return scores.argmax(-1, keepdim=True)
        return torch.stack([part.argmax(-1) for part in scores.split(self.counts, -1)], dim=-1)

    def log_prob(self, action: Tensor) -> Tensor:
        pairs = zip(self._log_probs(), action.unbind(-1), strict=True)
        return torch.stack([pick(log_probs, index) for log_probs, index in pairs]).sum(0)

    def entropy(self) -> Tensor:
        log_probs = torch.cat(self._log_probs(), dim=-1)
        return -(log_probs.exp() * log_probs).sum(-1)

    def _log_probs(self) -> list[Tensor]:
        return [part.log_softmax(-1) for part in self.logits.split(self.counts, -1)]


class Joint:
    """Continuous values and then choices, independent of each other. All are given as floats."""

    def __init__(self, gaussian: Gaussian, choices: Choices) -> None:
        self.gaussian, self.choices, self._floats = gaussian, choices, gaussian.mean.shape[-1]

    def sample(self, noise: Noise | None) -> Tensor:
        return torch.cat([self.gaussian.sample(noise), self.choices.sample(noise).float()], dim=-1)

    def log_prob(self, action: Tensor) -> Tensor:
        values, indices = action[..., : self._floats], action[..., self._floats :].long()
        return self.gaussian.log_prob(values) + self.choices.log_prob(indices)

    def entropy(self) -> Tensor:
        return self.gaussian.entropy() + self.choices.entropy()


Distribution = Gaussian | Choices | Joint


def over_actions(
    outputs: Tensor, log_std: Any, action: ActionSpec, mask: Tensor | None, squash: bool = False
) -> Distribution:
    """Build the distribution from `outputs`: the means of continuous values, and then logits."""
    if not (floats := action.floats):
        return Choices(outputs, action.counts, mask)
    means = outputs if action.continuous else outputs[..., :floats]
    gaussian = Gaussian(means.tanh() if squash else means, log_std)
    if action.continuous:
        return gaussian
    return Joint(gaussian, Choices(outputs[..., floats:], action.counts, mask))


def pick(values: Tensor, index: Tensor) -> Tensor:
    """Take `values[..., index]` row by row. Unlike `gather`, its gradient needs no scatter."""
    options = torch.arange(values.shape[-1], device=values.device)
    return torch.where(options == index.unsqueeze(-1), values, 0).sum(-1)
