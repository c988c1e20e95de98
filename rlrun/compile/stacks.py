"""Compiled forward passes for the stacks of layers that `prepare` runs over a whole rollout.

`prepare` itself cannot be compiled, since its shapes depend on where episodes end. Nearly all of
its time, though, goes to a few stacks of plain layers, which treat each row alone. This is for
the built-in algorithms only, since nothing here would notice that a layer has been changed.
"""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from rlrun.compile.native.function import NativeFunction
from rlrun.compile.recording import Unrecordable
from rlrun.nets.encoders import IMAGES_IN_A_PIECE, Encoder
from rlrun.nets.layers import ACTIVATIONS

_VECTORS_IN_A_PIECE = 512
_ON_VECTORS = {nn.Linear, nn.LayerNorm, *ACTIVATIONS.values()}


class Stacks:
    """The stacks within some modules, whose weights must keep their memory.

    They are compiled for pieces that stay in the cache, if a piece has no more than `most_rows`.
    """

    def __init__(self, roots: Iterable[nn.Module] = (), most_rows: int = 0) -> None:
        pieces = dict(found for root in roots for found in _stacks_in(root))
        traced = (_Stack(k, shape) for k, shape in pieces.items() if shape[0] <= most_rows)
        self._stacks = {stack.layers: stack for stack in traced if not stack.native.left_to_torch}
        self.kernels = [body for stack in self._stacks.values() for body in stack.native.kernels]

    def link(self, library: ctypes.CDLL, kernels: list[str]) -> None:
        for stack in self._stacks.values():
            stack.native.link(library, kernels)
            stack.check()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Use the compiled code for any call within this block that needs no gradient."""
        for layers, stack in self._stacks.items():
            vars(layers)["forward"] = stack.forward
        try:
            yield
        finally:
            for layers in self._stacks:
                del vars(layers)["forward"]


class _Stack:
    """Layers that are compiled for a piece of this shape. Any rows left over go to torch."""

    @torch.no_grad()
    def __init__(self, layers: nn.Sequential, shape: tuple[int, ...]) -> None:
        self.layers, self._shape = layers, shape
        self._inputs = inputs = _channels_last(torch.zeros(shape)).contiguous()
        outputs = layers(inputs.movedim(-1, 1))
        self.native = NativeFunction(
            lambda: outputs.copy_(layers(inputs.movedim(-1, 1))), [inputs], [outputs]
        )

    def forward(self, values: Tensor) -> Tensor:
        piece, *row = self._shape
        leading = values.shape[: -len(row)]
        whole = leading.numel() // piece * piece
        if not whole or torch.is_grad_enabled():
            return nn.Sequential.forward(self.layers, values)
        rows = values.reshape(-1, *row)
        pieces = _channels_last(rows[:whole]).reshape(-1, *self._inputs.shape)
        results = self.native.run([pieces])[0].flatten(0, 1)
        if whole < len(rows):
            results = torch.cat([results, nn.Sequential.forward(self.layers, rows[whole:])])
        return results.view(*leading, -1)

    @torch.no_grad()
    def check(self) -> None:
        rows = torch.rand(self._shape, generator=torch.Generator().manual_seed(0)) - 0.5
        got, wanted = self.forward(rows), self.layers(rows)
        margin = 1e-3 * float(wanted.nan_to_num().abs().max())
        if not torch.allclose(got, wanted, rtol=0, atol=margin, equal_nan=True):
            raise Unrecordable("its library differs from torch in a forward pass")


def _channels_last(rows: Tensor) -> Tensor:
    return rows.movedim(1, -1)


def _stacks_in(root: nn.Module) -> Iterator[tuple[nn.Sequential, tuple[int, ...]]]:
    """Yield each multilayer perceptron and each stack of an `Encoder`, with a piece's shape."""
    for part in root.modules():
        if isinstance(part, Encoder):
            yield from ((x, (IMAGES_IN_A_PIECE, *shape)) for x, shape in part.image_stacks())
        elif type(part) is nn.Sequential and {*map(type, part)} <= _ON_VECTORS:
            first = next(iter(part), None)
            if isinstance(first, nn.Linear) and first.in_features:
                yield part, (_VECTORS_IN_A_PIECE, first.in_features)
