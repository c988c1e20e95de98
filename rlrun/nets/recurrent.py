"""Memory, with its state as one explicit tensor."""

from typing import Literal

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    """A GRU or LSTM whose output stands beside its input. With no `kind`, it passes inputs on."""

    def __init__(self, kind: Literal["gru", "lstm"] | None, inputs: int, width: int) -> None:
        super().__init__()
        self.cell = {"gru": nn.GRUCell, "lstm": nn.LSTMCell}[kind](inputs, width) if kind else None
        self.carry_size = {None: 0, "gru": width, "lstm": 2 * width}[kind]
        self.size = inputs + (width if kind else 0)

    def forward(self, inputs: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """One step: outputs [batch, size] and the next carry."""
        if self.cell is None:
            return inputs, carry
        carry = self._advance(inputs, carry)
        return self._outputs(inputs, carry), carry

    def unroll(self, inputs: Tensor, carry: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """Sequences [batch, steps, ...]: outputs and the carry after each step.

        The carry is cleared wherever `first` marks the start of an episode.
        """
        if self.cell is None:
            return inputs, inputs[..., :0]
        carries, keeps = [], (~first).unsqueeze(-1).float()
        for step, kept in zip(inputs.unbind(1), keeps.unbind(1), strict=True):
            carry = self._advance(step, carry * kept)
            carries.append(carry)
        stacked = torch.stack(carries, dim=1)
        return self._outputs(inputs, stacked), stacked

    def _advance(self, inputs: Tensor, carry: Tensor) -> Tensor:
        assert self.cell is not None
        if isinstance(self.cell, nn.LSTMCell):
            return torch.cat(self.cell(inputs, carry.chunk(2, dim=-1)), dim=-1)
        return self.cell(inputs, carry)

    def _outputs(self, inputs: Tensor, carry: Tensor) -> Tensor:
        return torch.cat([inputs, carry[..., : self.size - inputs.shape[-1]]], dim=-1)
