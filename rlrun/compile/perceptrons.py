"""Compiled forward passes for the plain layers that `prepare` runs over a whole rollout.

`prepare` itself cannot be compiled, since its shapes depend on where episodes end. Nearly all of
its time, though, goes to a few stacks of linear layers, which treat each row alone.
"""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import TypeGuard

import torch
from torch import Tensor, nn

from rlrun.compile.native.function import NativeFunction
from rlrun.compile.recording import Unrecordable
from rlrun.nets.layers import ACTIVATIONS

PIECE_ROWS = 512  # Their activations stay in the cache. Any rows left over go to torch.
_ROW_BY_ROW = {nn.Linear, nn.LayerNorm, *ACTIVATIONS.values()}


class Perceptrons:
    """The multilayer perceptrons within some modules, whose weights must keep their memory."""

    def __init__(self, roots: Iterable[nn.Module]) -> None:
        found = (part for root in roots for part in root.modules() if _is_perceptron(part))
        traced = {layers: _traced(layers) for layers in found}
        self._natives = {k: native for k, native in traced.items() if not native.left_to_torch}
        self.kernels = [body for native in self._natives.values() for body in native.kernels]

    def link(self, library: ctypes.CDLL, kernels: list[str]) -> None:
        """Look up the compiled code, and compare it with torch on made-up rows."""
        for layers, native in self._natives.items():
            native.link(library, kernels)
            shape = (2 * PIECE_ROWS + 1, _width_of(layers))
            rows = torch.randn(shape, generator=torch.Generator().manual_seed(0))
            with torch.no_grad():
                got, wanted = self._forward(layers, rows), layers(rows)
            margin = 1e-3 * float(wanted.nan_to_num().abs().max())
            if not torch.allclose(got, wanted, rtol=0, atol=margin, equal_nan=True):
                raise Unrecordable("its library differs from torch in a forward pass")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Use the compiled code for any call within this block that needs no gradient."""
        for layers in self._natives:
            # As a method, so that a deep copy of the layers would run its own weights.
            vars(layers)["forward"] = MethodType(lambda *given: self._forward(*given), layers)
        try:
            yield
        finally:
            for layers in self._natives:
                del vars(layers)["forward"]

    def _forward(self, layers: nn.Sequential, values: Tensor) -> Tensor:
        native, width = self._natives.get(layers), _width_of(layers)
        whole = values.numel() // width // PIECE_ROWS * PIECE_ROWS
        fits = values.dtype is torch.float32 and values.shape[-1] == width
        if not (native and whole and fits) or torch.is_grad_enabled():
            return nn.Sequential.forward(layers, values)
        rows = values.reshape(-1, width)
        results = native.run([rows[:whole].view(-1, PIECE_ROWS, width)])[0].flatten(0, 1)
        if whole < len(rows):
            results = torch.cat([results, nn.Sequential.forward(layers, rows[whole:])])
        return results.view(*values.shape[:-1], -1)


def _is_perceptron(module: nn.Module) -> TypeGuard[nn.Sequential]:
    if type(module) is not nn.Sequential or not len(module) or type(module[0]) is not nn.Linear:
        return False
    parts, norms = [*module.modules()], (x for x in module if isinstance(x, nn.LayerNorm))
    return (
        all(type(layer) in _ROW_BY_ROW for layer in module)
        and all(len(norm.normalized_shape) == 1 for norm in norms)
        and not any(x._forward_hooks or x._forward_pre_hooks or "forward" in vars(x) for x in parts)
        and all(x.dtype is torch.float32 and x.numel() for x in module.parameters())
    )


def _width_of(layers: nn.Sequential) -> int:
    return int(layers[0].weight.shape[1])  # type: ignore[index]


@torch.no_grad()
def _traced(layers: nn.Sequential) -> NativeFunction:
    inputs = torch.zeros(PIECE_ROWS, _width_of(layers))
    outputs = layers(inputs)
    return NativeFunction(lambda: outputs.copy_(layers(inputs)), [inputs], [outputs])
