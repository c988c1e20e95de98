"""An encoder with memory, with which an update on sequences reads like one on single steps.

The memory runs first, along an episode or along a batch's sequences. What it finds is attached to
the observations, so the encoder can then be called on them as often as the losses need.
"""

from typing import Any

import torch
from torch import Tensor, nn

from rlrun.data.batches import Batch, Observation
from rlrun.data.spec import Spec
from rlrun.errors import InputError
from rlrun.nets.encoders import Encoder
from rlrun.nets.recurrent import Memory


class _Remembered(dict[str, Tensor]):
    """An observation with each recurrent encoder's features. A changed copy of it has none."""

    def __init__(self, observation: Observation, features: dict[nn.Module, Tensor]) -> None:
        super().__init__(observation)
        self.features = features


class RecurrentEncoder(Encoder):
    """Encodes an observation, and appends the output of a GRU or LSTM that has seen its past."""

    def __init__(self, spec: Spec, config: Any) -> None:
        super().__init__(spec, config)
        self.memory = Memory(config.memory_kind, self.size, config.memory_size)
        self.memory.lr_share = config.memory_lr_share
        self.size, self.carry_size = self.memory.size, self.memory.carry_size

    def forward(self, observation: Observation) -> Tensor:
        if isinstance(observation, _Remembered) and self in observation.features:
            return observation.features[self]
        if self.training:
            raise InputError(
                "With algo.recurrent, features depend on the past, so the networks take only a "
                "batch's own observation and next_observation. Make any change to those before "
                "calling super().update. An update of your own must begin with "
                "`batch = parts.with_memory(batch, self)`."
            )
        return self.step(observation, None)[0]

    def step(self, observation: Observation, carry: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the features and the next carry. With no carry, an episode is just starting."""
        encoded = super().forward(observation)
        if carry is None:
            carry = encoded.new_zeros(len(encoded), self.carry_size)
        return self.memory(encoded, carry)

    def unroll(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the features of a batch's observations, and those of its next observations."""
        assert batch.history
        burn_in, first, reach = batch.history
        count, length = reach.shape

        def encoded(observation: Observation) -> Tensor:
            return Encoder.forward(self, observation).unflatten(0, (count, -1))

        carry = batch.discount.new_zeros(count, self.carry_size)
        if burn_in:
            with torch.no_grad():
                carry = self.memory.unroll(encoded(burn_in), carry, first[:, :-length])[1][:, -1]
        features, carries = self.memory.unroll(
            encoded(batch.observation), carry, first[:, -length:]
        )
        with torch.no_grad():
            # A product picks each one's carry, since the compiler would leave a gather to torch.
            picks = reach.unsqueeze(-1) == torch.arange(length, device=reach.device)
            before = (picks.to(carries.dtype) @ carries).flatten(0, 1)
            next_features, _ = self.step(batch.next_observation, before)
        return features.flatten(0, 1), next_features


def encoder_for(spec: Spec, config: Any) -> Encoder:
    """Build an off-policy algorithm's encoder, which has memory if `algo.recurrent` is on."""
    return RecurrentEncoder(spec, config) if config.recurrent else Encoder(spec, config)


def carry_size(encoder: nn.Module) -> int:
    return encoder.carry_size if isinstance(encoder, RecurrentEncoder) else 0


def remember(
    encoder: nn.Module, observation: Observation, carry: Tensor
) -> tuple[Observation, Tensor]:
    """Advance the encoder's memory by one observation, if it has memory and is given a carry."""
    if carry is None or not isinstance(encoder, RecurrentEncoder):
        return observation, carry
    features, carry = encoder.step(observation, carry)
    return _Remembered(observation, {encoder: features}), carry


def with_memory(batch: Batch, algorithm: nn.Module) -> Batch:
    """Run each of the algorithm's recurrent encoders along the sequences of a batch."""
    if not batch.history or isinstance(batch.observation, _Remembered):
        return batch
    found = [each for each in algorithm.modules() if isinstance(each, RecurrentEncoder)]
    unrolled: dict[nn.Module, tuple[Tensor, Tensor]] = {each: each.unroll(batch) for each in found}
    return batch._replace(
        observation=_Remembered(batch.observation, {k: pair[0] for k, pair in unrolled.items()}),
        next_observation=_Remembered(
            batch.next_observation, {k: pair[1] for k, pair in unrolled.items()}
        ),
    )
