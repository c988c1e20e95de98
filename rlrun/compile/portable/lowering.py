"""The operations that training leaves to torch, in terms of those that C can be written for.

All that moves values by an index becomes `take`. Where the index follows from shapes alone, it is
computed while tracing. Any other operation goes to torch's own table of decompositions.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.nn import functional

aten = torch.ops.aten
# libm has these under torch's names, or under the ones that are given.
_OF_ONE = ("floor", "ceil", "trunc", "erf", "erfc", "exp2", "log2", "log10", "tan", "sinh", "cosh")
_INVERSES = ("asin", "acos", "atan", "asinh", "acosh", "atanh")
_FORMULAS = {
    **{name: f"{name}_of({{self}})" for name in _OF_ONE + _INVERSES},
    **{name: f"{name}_of({{self}}, {{other}})" for name in ("atan2", "hypot", "fmod", "copysign")},
    "round": "rint_of({self})",
    "pow": "pow_of({self}, {exponent})",
    "remainder": "{self} - {other} * floor_of({self} / {other})",
}
_LOGIC = {"bitwise_xor": "{self} ^ {other}", "logical_xor": "({self} != 0) != ({other} != 0)"}
# These only choose among their first argument's values, by its shape.
_MOVING = {"flip", "roll", "repeat", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"}
_MOVING |= {f"{how}_pad{n}d" for how in ("reflection", "replication") for n in (1, 2, 3)}
_MOVING |= {f"upsample_nearest{n}d" for n in (1, 2, 3)}


def formula_for(name: str, arguments: dict[str, Any]) -> str | None:
    """Return a formula that calls libm. In training it would keep a loop from using vectors."""
    given = [each for each in arguments.values() if isinstance(each, Tensor)]
    if name in _LOGIC:
        return _LOGIC[name]
    is_plain = "decimals" not in arguments and any(each.is_floating_point() for each in given)
    return _FORMULAS.get(name) if is_plain else None


def lower(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
    """Compute an operation from others, or return NotImplemented. `result` gives its shapes."""
    name = op.overloadpacket.__name__
    if op.namespace == "prims":  # torch's table ends in these.
        return op.impl_aten(*args, **kwargs)
    if name.endswith("_") and hasattr(aten, name[:-1]):
        return getattr(aten, name[:-1])(*args, **kwargs)
    if name in _MOVING:
        return _take(args[0], op(_places(args[0]).double(), *args[1:], **kwargs).long())
    if name in _POOLS:
        return _POOLS[name](result, *args, **kwargs)
    found = _LOWERINGS.get(name, lambda *_, **__: NotImplemented)(*args, **kwargs)
    if found is NotImplemented and op in decomposition_table:
        return decomposition_table[op](*args, **kwargs)
    return found


def _places(values: Tensor) -> Tensor:
    return torch.arange(values.numel()).view(values.shape)


def _take(values: Tensor, places: Tensor) -> Tensor:
    return values.contiguous().take(places.contiguous())


def _index(values: Tensor, indices: list[Tensor | None]) -> Tensor:
    return _take(values, _indexed_places(values, indices))


def _indexed_places(values: Tensor, indices: list[Tensor | None]) -> Tensor:
    """Return the places that indices of 0 would give, each moved on by its real indices."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    places, zeros = (
        _places(values),
        [x if x is None else torch.zeros(x.shape).long() for x in indices],
    )
    starts: Tensor = aten.index(places, zeros)
    steps: Any = sum(
        torch.where(index < 0, index + values.shape[dim], index).long() * places.stride(dim)
        for dim, index in given.items()
    )
    # As in numpy, the indices' dimensions come first unless they stand side by side.
    before = min(given) if max(given) - min(given) < len(given) else 0
    return starts + steps.reshape(*steps.shape, *[1] * (starts.ndim - before - steps.ndim))


def _index_select(values: Tensor, dim: int, index: Tensor) -> Tensor:
    return _index(values, [*[None] * (dim % values.ndim), index.reshape(-1)])


def _gathered_places(values: Tensor, dim: int, index: Tensor) -> Tensor:
    places = _places(values)
    return places.gather(dim, torch.zeros(index.shape).long()) + index * places.stride(dim)


def _put(values: Tensor, places: Tensor, new: Any, adds: bool) -> Tensor:
    """Write or add `new` at these places, by asking for each value which of them lead to it."""
    new = torch.as_tensor(new).to(values.dtype).expand(places.shape).flatten()
    hits = _places(values).unsqueeze(-1) == places.flatten()
    if adds:
        return values + torch.where(hits, new, 0).sum(-1)
    last = torch.where(hits, torch.arange(len(new)), -1).amax(-1)
    return torch.where(last < 0, values, _take(new, last.clamp(min=0)))


def _scatter(values: Tensor, dim: int, index: Tensor, new: Any, reduce: str | None = None) -> Any:
    if reduce not in (None, "add"):
        return NotImplemented
    new = new[tuple(map(slice, index.shape))] if isinstance(new, Tensor) else new
    return _put(values, _gathered_places(values, dim, index), new, bool(reduce))


def _index_put(values: Tensor, indices: list[Any], new: Tensor, adds: bool = False) -> Any:
    if all(index is None or index.dtype != torch.bool for index in indices):
        return _put(values, _indexed_places(values, indices), new, adds)
    mask = indices[0]
    if adds or len(indices) > 1 or new.numel() > 1:
        return NotImplemented
    return torch.where(mask.view(*mask.shape, *[1] * (values.ndim - mask.ndim)), new, values)


def _product(values: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    factors = values.flatten().unbind() if dim is None else values.split(1, dim)
    product: Tensor = functools.reduce(torch.mul, factors)
    return product if keepdim or dim is None else product.squeeze(dim)


def _pad(values: Tensor, margins: list[int], fill: float = 0) -> Tensor:
    """Pad with a constant. Margins come in pairs from the last dimension on; negative ones crop."""
    for place in range(0, len(margins), 2):
        dim, (before, after) = values.ndim - 1 - place // 2, margins[place : place + 2]
        kept = values.narrow(
            dim, max(0, -before), values.shape[dim] + min(0, before) + min(0, after)
        )
        shapes = ((*kept.shape[:dim], max(0, n), *kept.shape[dim + 1 :]) for n in (before, after))
        first, last = (torch.full(shape, fill, dtype=values.dtype) for shape in shapes)
        values = torch.cat([first, kept, last], dim) if max(before, after) > 0 else kept
    return values


def _windows(
    values: Tensor, counts: Any, sizes: Any, steps: Any, margins: Any, gaps: Any, fill: float
) -> Tensor:
    """View the last dimensions as [..., *counts, *sizes], padded as far as the windows reach."""
    rank = len(counts)
    own = ([*x] * rank if len(x) == 1 else x for x in (sizes, steps or sizes, margins, gaps))
    for dim, count, size, step, margin, gap in zip(
        range(values.ndim - rank, values.ndim), counts, *own, strict=True
    ):
        reach = (size - 1) * gap + 1
        after = (count - 1) * step + reach - margin - values.shape[dim]
        values = _pad(values, [*[0, 0] * (values.ndim - 1 - dim), margin, after], fill)
        values = values.unfold(dim, reach, step)[..., ::gap]
    return values


def _max_pool(
    result: Any,
    values: Tensor,
    sizes: Any,
    steps: Any = (),
    margins: Any = (0,),
    gaps: Any = (1,),
    *_: Any,
) -> Tensor:
    windows = _windows(values, result[0].shape[-2:], sizes, steps, margins, gaps, -math.inf)
    return windows.amax((-2, -1))


def _average_pool(
    result: Tensor, values: Tensor, sizes: Any, steps: Any = (), margins: Any = (0,), *rest: Any
) -> Tensor:
    def sums(terms: Tensor) -> Tensor:
        return _windows(terms, result.shape[-2:], sizes, steps, margins, (1,), 0).sum((-2, -1))

    # What torch makes of ones shows each window's divisor, whichever options are set.
    ones = torch.ones(1, *values.shape[-2:], dtype=values.dtype)
    return sums(values) * (aten.avg_pool2d(ones, sizes, steps, margins, *rest) / sums(ones))


def _convolution(
    values: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    steps: Any,
    margins: Any,
    gaps: Any,
    is_transposed: bool,
    _: Any,
    groups: int,
) -> Any:
    """Serve the convolutions that are not of two dimensions, or that have groups."""
    if is_transposed:
        return NotImplemented
    if values.ndim == 3 and groups == 1:
        flat: Any = ((first, *x) for first, x in ((1, steps), (0, margins), (1, gaps)))
        return functional.conv2d(values.unsqueeze(2), weight.unsqueeze(2), bias, *flat).squeeze(2)
    rank, blank = values.ndim - 2, torch.zeros(values.shape, dtype=values.dtype)
    shape = aten.convolution(blank, weight, None, steps, margins, gaps, False, _, groups).shape
    windows = _windows(values, shape[2:], weight.shape[2:], steps, margins, gaps, 0)
    filters = weight.reshape(groups, -1, weight.shape[1], *[1] * rank, *weight.shape[2:])
    terms = windows.unflatten(1, (groups, 1, -1)) * filters
    sums = terms.sum((3, *range(-rank, 0))).flatten(1, 2)
    return sums if bias is None else sums + bias.view(-1, *[1] * rank)


def _cumulative_sum(values: Tensor, dim: int, dtype: Any = None) -> Tensor:
    counted = torch.ones(values.shape[dim], values.shape[dim]).tril() > 0
    terms = torch.where(counted, values.movedim(dim, -1).unsqueeze(-2), 0)
    return terms.sum(-1, dtype=dtype).movedim(-1, dim)


def _any(values: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor:
    return (values != 0).int().amax(dim, keepdim) > 0


_POOLS: dict[str, Callable[..., Any]] = {
    "max_pool2d_with_indices": _max_pool,
    "avg_pool2d": _average_pool,
}
_LOWERINGS: dict[str, Callable[..., Any]] = {
    "take": _take,
    "index": _index,
    "_unsafe_index": _index,
    "index_select": _index_select,
    "embedding": lambda table, index, *_: _index(table, [index]),
    "gather": lambda values, dim, index: _take(values, _gathered_places(values, dim, index)),
    "scatter_add": lambda values, dim, index, new: _scatter(values, dim, index, new, "add"),
    "prod": _product,
    "_cdist_forward": lambda a, b, p, *_: (a.unsqueeze(-2) - b.unsqueeze(-3)).norm(p, dim=-1),
    "scatter": _scatter,
    "index_put": _index_put,
    "constant_pad_nd": _pad,
    "convolution": _convolution,
    "bmm": lambda left, right: (left.unsqueeze(3) * right.unsqueeze(1)).sum(2),
    "mm": lambda left, right: (left.unsqueeze(2) * right).sum(1),
    "cumsum": _cumulative_sum,
    "signbit": lambda values: (values < 0) | (1 / values < 0),
    "any": _any,
    "all": lambda values, *rest: ~_any(values == 0, *rest),
    "var_mean": lambda values, dim, correction=None, keepdim=False: (
        values.var(dim, correction=correction, keepdim=keepdim),
        values.mean(dim, keepdim),
    ),
}
