"""Memory, with its state as one explicit tensor."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.nets.optimizer import Slowed


class Memory(Slowed):
    """A GRU or LSTM whose output stands beside its input. With no `kind`, it passes inputs on."""

    def __init__(self, kind: Literal["gru", "lstm"] | None, inputs: int, width: int) -> None:
        super().__init__()
        self.cell = {"gru": nn.GRUCell, "lstm": nn.LSTMCell}[kind](inputs, width) if kind else None
        self.carry_size = {None: 0, "gru": width, "lstm": 2 * width}[kind]
        self.size = inputs + (width if kind else 0)

    def forward(self, inputs: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step, and return the outputs [batch, size] and the next carry."""
        if self.cell is None:
            return inputs, carry
        carry = self._advance(self._project(inputs), carry)
        return self._outputs(inputs, carry), carry

    def unroll(self, inputs: Tensor, carry: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """Run over sequences [batch, steps, ...]. Return the outputs and the carry after each step.

        The carry is cleared wherever `first` marks the start of an episode.
        """
        if self.cell is None:
            return inputs, inputs[..., :0]
        carries, keeps = [], (~first).unsqueeze(-1).float()
        # The inputs' share of the gates needs no carry, so it is one product for all steps.
        for step, kept in zip(self._project(inputs).unbind(1), keeps.unbind(1), strict=True):
            carry = self._advance(step, carry * kept)
            carries.append(carry)
        stacked = torch.stack(carries, dim=1)
        return self._outputs(inputs, stacked), stacked

    def _project(self, inputs: Tensor) -> Tensor:
        assert self.cell is not None
        return functional.linear(inputs, self.cell.weight_ih, self.cell.bias_ih)

    def _advance(self, projected: Tensor, carry: Tensor) -> Tensor:
        """Return the next carry, by the equations of torch's cells, which hold the weights."""
        assert self.cell is not None
        hidden = carry[..., : self.cell.hidden_size]
        recalled = functional.linear(hidden, self.cell.weight_hh, self.cell.bias_hh)
        if isinstance(self.cell, nn.LSTMCell):
            enter, forget, candidate, show = (projected + recalled).chunk(4, -1)
            kept = forget.sigmoid() * carry[..., self.cell.hidden_size :]
            cell = kept + enter.sigmoid() * candidate.tanh()
            return torch.cat([show.sigmoid() * cell.tanh(), cell], dim=-1)
        (reset, keep, new), old = projected.chunk(3, -1), recalled.chunk(3, -1)
        candidate = (new + (reset + old[0]).sigmoid() * old[2]).tanh()
        return candidate + (keep + old[1]).sigmoid() * (hidden - candidate)

    def _outputs(self, inputs: Tensor, carry: Tensor) -> Tensor:
        return torch.cat([inputs, carry[..., : self.size - inputs.shape[-1]]], dim=-1)
