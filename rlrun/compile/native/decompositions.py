"""Operations in terms of those that the compiler knows: formulas, sum, amax, amin and mm.

Each takes its schema's arguments in order, and may decline with NotImplemented. torch's own table
would take a second to import what it needs, and gives operations of another set.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
Dims = list[int] | None
_MOST_STACKED_PRODUCTS = 32
_MOST_FLOAT_TERMS = 4096


def _mm(left: Tensor, right: Tensor) -> Any:
    """Write a product with a side of 1 as a plain loop, which fuses with what surrounds it."""
    if left.shape[1] == 1:
        return left * right
    if 1 in (len(left), right.shape[1]):
        return (left.unsqueeze(2) * right.unsqueeze(0)).sum(1)
    return NotImplemented


def _plus_product(bias: Tensor, left: Tensor, right: Tensor, beta: float, alpha: float) -> Any:
    """Split a product from its bias, so that the addition fuses with the activation after it."""
    product = torch.mm if left.ndim == 2 else torch.bmm
    return product(left, right) + bias if beta == alpha == 1 else NotImplemented


def _bmm(left: Tensor, right: Tensor) -> Any:
    if not 0 < len(left) <= _MOST_STACKED_PRODUCTS:
        return NotImplemented
    return torch.stack([*map(torch.mm, left, right)])


def _cat(parts: list[Tensor], dim: int) -> Any:
    if any(part.ndim != parts[0].ndim for part in parts):  # Empty ones may have any shape.
        return NotImplemented
    shape, sizes = list(parts[0].shape), [part.shape[dim] for part in parts]
    shape[dim] = sum(sizes)
    dtype = functools.reduce(torch.promote_types, (part.dtype for part in parts))
    joined = torch.empty(shape, dtype=dtype)
    for place, part in zip(joined.split(sizes, dim), parts, strict=True):
        place.copy_(part)
    return joined


def _among_zeros(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return a function for the gradient of a view, which places it among zeros."""

    def gradient(part: Tensor, shape: list[int], *where: int) -> Tensor:
        view(whole := part.new_zeros(shape), *where).copy_(part)
        return whole

    return gradient


def _sum(values: Tensor, dims: Dims, keepdim: bool = False, dtype: Any = None) -> Any:
    """Take a long sum in float64, since its loop adds one term after another."""
    terms = math.prod(values.shape[dim] for dim in dims or range(values.ndim) if values.ndim)
    if terms <= _MOST_FLOAT_TERMS or (dtype or values.dtype) != torch.float32:
        return NotImplemented
    return values.float().sum(dims, keepdim, dtype=torch.float64).float()


def _mean(values: Tensor, dims: Dims, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = values.sum(dims, keepdim, dtype=dtype)
    return total / (values.numel() // max(1, total.numel()))


def _variance(values: Tensor, dims: Dims, correction: float | None, keepdim: bool) -> Tensor:
    total = (values - _mean(values, dims, True)).square().sum(dims, keepdim)
    count = values.numel() // max(1, total.numel())
    return total / max(0, count - (1 if correction is None else correction))


def _norm(values: Tensor, order: float, dims: Dims, keepdim: bool, dtype: Any) -> Any:
    return values.square().sum(dims, keepdim).sqrt() if order == 2 and not dtype else NotImplemented


def _extreme(reduce: Callable[..., Tensor]) -> Callable[..., Any]:
    def with_index(values: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
        """Return the extreme value and its first index, where NaN counts as extreme."""
        best, size = reduce(values, dim, True), values.shape[dim]
        places = torch.arange(size).view(size, *[1] * (values.ndim - 1 - dim % values.ndim))
        index = torch.where((values == best) | values.isnan(), places, size).amin(dim, keepdim)
        return best.view(index.shape), index

    return lambda values, dim, keepdim: (
        with_index(values, dim, keepdim) if values.ndim and dim is not None else NotImplemented
    )


def _index_of(reduce: Callable[..., Tensor]) -> Callable[..., Any]:
    def index(*arguments: Any) -> Any:
        both = _extreme(reduce)(*arguments)
        return both if both is NotImplemented else both[1]

    return index


def _softmax(values: Tensor, dim: int, _: bool) -> Tensor:
    powers = (values - values.amax(dim, True)).exp()
    return powers / powers.sum(dim, True)


def _log_softmax(values: Tensor, dim: int, _: bool) -> Tensor:
    shifted = values - values.amax(dim, True)
    return shifted - shifted.exp().sum(dim, True).log()


def _layer_norm(
    values: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    dims = [*range(-len(shape), 0)]
    mean = _mean(values, dims, True)
    scale = (_mean((values - mean).square(), dims, True) + eps).rsqrt()
    result = (values - mean) * scale
    result = result if weight is None else result * weight
    return result if bias is None else result + bias, mean, scale


def _layer_norm_backward(
    gradient: Tensor,
    values: Tensor,
    shape: list[int],
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: list[bool],
) -> Any:
    dims, rows = [*range(-len(shape), 0)], [*range(values.ndim - len(shape))]
    if not rows:
        return NotImplemented
    standard = (values - mean) * scale
    of_weight, of_bias = (gradient * standard).sum(rows), gradient.sum(rows)
    inner = gradient if weight is None else gradient * weight
    level, slope = inner.sum(dims, True), (inner * standard).sum(dims, True)
    of_values = scale * (inner - (level + standard * slope) * (1 / math.prod(shape)))
    found = (of_values, of_weight, of_bias)
    return tuple(each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=True))


def _reduced(loss: Any) -> Callable[..., Any]:
    """Apply a loss's reduction, which torch numbers 0 for none, 1 for mean and 2 for sum."""

    def total(values: Tensor, target: Tensor, reduction: int, *rest: float) -> Any:
        if not reduction:
            return NotImplemented
        losses = loss(values, target, 0, *rest)
        return losses.mean() if reduction == 1 else losses.sum()

    return total


def _reduced_backward(backward: Any) -> Callable[..., Any]:
    def spread(gradient: Tensor, values: Tensor, target: Tensor, reduction: int, *rest: Any) -> Any:
        if not reduction:
            return NotImplemented
        share = gradient / values.numel() if reduction == 1 else gradient
        return backward(share, values, target, 0, *rest)

    return spread


ALWAYS_CONTIGUOUS = {aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default}
ONLY_COPYING = {aten.cat.default, aten.slice_backward.default}  # These serve empty tensors too.
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.mm.default: _mm,
    aten.bmm.default: _bmm,
    aten.addmm.default: _plus_product,
    aten.baddbmm.default: _plus_product,
    aten.cat.default: _cat,
    aten.stack.default: lambda parts, dim: _cat([part.unsqueeze(dim) for part in parts], dim),
    aten.select_backward.default: _among_zeros(aten.select.int),
    aten.slice_backward.default: _among_zeros(aten.slice.Tensor),
    aten.sum.default: lambda values, dtype: _sum(values, None, False, dtype),
    aten.sum.dim_IntList: _sum,
    aten.mean.default: lambda values, dtype: _mean(values, None, False, dtype),
    aten.mean.dim: _mean,
    aten.var.correction: _variance,
    aten.std.correction: lambda *arguments: _variance(*arguments).sqrt(),
    aten.linalg_vector_norm.default: _norm,
    aten.max.default: torch.amax,
    aten.min.default: torch.amin,
    aten.max.dim: _extreme(torch.amax),
    aten.min.dim: _extreme(torch.amin),
    aten.argmax.default: _index_of(torch.amax),
    aten.argmin.default: _index_of(torch.amin),
    aten._softmax.default: _softmax,
    aten._log_softmax.default: _log_softmax,
    aten._softmax_backward_data.default: lambda gradient, output, dim, _: (
        output * (gradient - (gradient * output).sum(dim, True))
    ),
    aten._log_softmax_backward_data.default: lambda gradient, output, dim, _: (
        gradient - output.exp() * gradient.sum(dim, True)
    ),
    aten.native_layer_norm.default: _layer_norm,
    aten.native_layer_norm_backward.default: _layer_norm_backward,
    aten.mse_loss.default: _reduced(aten.mse_loss.default),
    aten.huber_loss.default: _reduced(aten.huber_loss.default),
    aten.mse_loss_backward.default: _reduced_backward(aten.mse_loss_backward.default),
    aten.huber_loss_backward.default: _reduced_backward(aten.huber_loss_backward.default),
}
