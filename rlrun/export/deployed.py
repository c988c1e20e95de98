"""A policy as one module, from raw observations to the environment's actions."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from rlrun.data.columns import Leaf
from rlrun.nets.features import Features
from rlrun.policy.network import PolicyNetwork


class Deployed(nn.Module):
    """The policy as it is exported. If it `remembers`, its carry also holds its last actions.

    It takes a tensor for each of its `leaves`, with their frames stacked, and then any carry. With
    `in_float32`, none of rlrun's own arithmetic in it is in float64.
    """

    has_typed_actions = True  # Or else they are all floats.

    def __init__(self, network: PolicyNetwork, remembers: bool, in_float32: bool) -> None:
        super().__init__()
        self.spec, self.actor, self.remembers = network.spec, network.actor, remembers
        self.features = _in_float32(network.features) if in_float32 else network.features
        self.leaves, self.in_float32 = (*self.spec.seen(), *self.spec.seen("mask")), in_float32
        action, self._widest = self.spec.action, torch.float32 if in_float32 else torch.float64
        self._scalings = [
            [torch.tensor(x).to(self._widest if p.continuous else torch.int64) for x in p.scaling]
            for p in action.pieces
        ]
        self._memory_size = network.carry_size
        self._past_size = self.spec.prev_actions * action.size
        self.carry_size = (self._memory_size + self._past_size) * remembers
        # So that a carry of zeros means no action.
        self._offset = -torch.tensor(action.blank, dtype=torch.float32)
        self.eval()

    def dtype_of(self, name: str) -> torch.dtype:
        """Return the type of an input or an output, from that of its space."""
        return self._widest if name == "float64" else getattr(torch, name)

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        action, size = self.spec.action, self._memory_size
        carry = inputs[-1] if self.remembers else torch.zeros(inputs[0].shape[0], size)
        past = carry[:, size:]
        actions, carry = self.actor(self.see(inputs, past), None, carry[:, :size])
        if self._past_size:
            latest = [past[:, action.size :], actions.float() + self._offset]
            carry = torch.cat([carry, *latest] if size else latest, dim=1)
        outputs = []
        for (piece, own), scaling in zip(action.split(actions), self._scalings, strict=True):
            centre, half_range, low, high = scaling
            if piece.continuous:
                values = (centre + half_range * own).maximum(low).minimum(high)
                values = values if piece.dtype.startswith("float") else values.round()
            else:
                values = own.long() + low
            dtype = self.dtype_of(piece.dtype) if self.has_typed_actions else torch.float32
            outputs.append(values.to(dtype).reshape(-1, *piece.shape))
        return (*outputs, carry) if self.remembers else tuple(outputs)

    def see(self, inputs: list[Tensor], past: Tensor) -> Any:
        """Return the observation that the actor is given."""
        raw = {x.name: self._stack(x, part) for x, part in zip(self.leaves, inputs, strict=False)}
        if self._past_size:
            raw["action"] = past.unflatten(1, (-1, self.spec.action.size)) - self._offset
        return self.features(raw)

    def _stack(self, leaf: Leaf, values: Tensor) -> Tensor:
        if leaf.kind == "mask":  # As in `ActionSpec.read_mask`, a choice with no option has all.
            choices = values.split(self.spec.action.counts, dim=1)
            values = torch.cat([x | (x.int().sum(1, keepdim=True) == 0) for x in choices], dim=1)
        elif leaf.kind == "continuous" and self.in_float32:
            values = values.float()
        return values if self.spec.depths[leaf.name] > 1 else values.unsqueeze(1)


@contextmanager
def traceable() -> Iterator[None]:
    """Turn off torch's fused transformers, and distributions' checks, which branch on values."""
    was = Distribution._validate_args, torch.backends.mha.get_fastpath_enabled()
    Distribution._validate_args = False
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        Distribution._validate_args = was[0]
        torch.backends.mha.set_fastpath_enabled(was[1])


class _Centred(nn.Module):
    """A normalizer in float32, which subtracts its mean in two parts.

    The first is the nearest float32, so the difference from it is exact even at a large offset.
    """

    def __init__(self, normalizer: Any) -> None:
        super().__init__()
        mean = getattr(normalizer, "centre", normalizer.mean)
        self._nearest = mean.float()
        self._rest = copy.deepcopy(normalizer)
        getattr(self._rest, "centre", self._rest.mean).sub_(self._nearest)
        self._rest.float()

    def forward(self, values: Tensor) -> Tensor:
        return self._rest(values - self._nearest)


def _in_float32(features: Features) -> Features:
    own: Any = copy.deepcopy(features)
    own.normalizer = own.normalizer and _Centred(own.normalizer)
    return own.float()
