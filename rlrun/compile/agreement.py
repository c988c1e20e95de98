"""Whether two ways of making an update do the same, apart from rounding."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

# Adam takes a full step along a gradient that is only rounding, so a few values may differ.
_SHARE_THAT_MAY_DIFFER = 0.05
_TOLERANCE, _ROUNDING = 0.02, 1e-6


class Way(NamedTuple):
    """One way to make an update: a function of flat inputs, and the tensors that it changes."""

    update: Callable[[list[Tensor]], list[Tensor]]
    tensors: dict[str, Tensor]


class _Effect(NamedTuple):
    outputs: list[Tensor]
    before: dict[str, Tensor]
    after: dict[str, Tensor]


def difference(
    expected: Way, found: Way, batches: Iterable[list[Tensor]], seed: Callable[[int], object]
) -> str | None:
    """Make an update for each batch in both ways, and say how they first differ, if they do.

    Both begin each update where `expected` left off, so that rounding does not build up.
    """

    def effect(way: Way, start: dict[str, Tensor], inputs: list[Tensor]) -> _Effect:
        _assign(way.tensors, start)
        seed(number)
        outputs = way.update([each.clone() for each in inputs])
        return _Effect([*map(_copy, outputs)], start, _copies(way.tensors))

    state = _copies(expected.tensors)
    for number, inputs in enumerate(batches):  # noqa: B007  (`effect` reads it)
        got, wanted = effect(found, state, inputs), effect(expected, state, inputs)
        if not all(each.isfinite().all() for each in wanted.outputs):
            return "cannot be checked, since made-up data gives it NaN or infinity"
        if _compare(got, wanted, wanted):
            # Much of a result may be rounding alone, as the gradient of a bias before batch norm
            # is. A second update from slightly other values shows how much.
            weights = {k for k, each in expected.tensors.items() if isinstance(each, nn.Parameter)}
            shaken = {k: _shaken(each) if k in weights else each for k, each in state.items()}
            if problem := _compare(got, wanted, effect(expected, shaken, [*map(_shaken, inputs)])):
                return problem
        state = wanted.after
    return None


def _compare(got: _Effect, wanted: _Effect, shaken: _Effect) -> str | None:
    metrics = [each.outputs[0].double() for each in (got, wanted, shaken)]
    allowed = 0.01 * metrics[1].abs() + 0.002 + 10 * (metrics[2] - metrics[1]).abs()
    if not ((metrics[0] - metrics[1]).abs() <= allowed).all():
        return "reports other losses"
    if wanted.outputs[1:]:
        ours, theirs, other = (each.outputs[1] for each in (got, wanted, shaken))
        if _share_apart(ours, theirs, 0) > _SHARE_THAT_MAY_DIFFER + _share_apart(other, theirs, 0):
            return "gives other priorities"
    for name, after in wanted.after.items():
        if torch.equal(got.after[name], after):
            continue
        rounding = after.abs().nan_to_num(0, 0, 0) * 3e-7 if after.is_floating_point() else 0
        ours, theirs = _change(got, name), _change(wanted, name)
        excess = (share := _share_apart(ours, theirs, rounding)) - _SHARE_THAT_MAY_DIFFER
        if excess > 0 and excess > 3 * _share_apart(_change(shaken, name), theirs, rounding):
            return f"differs in {share:.0%} of what it changes in {name.partition('algorithm.')[2]}"
    return None


def _change(effect: _Effect, name: str) -> Tensor:
    after, before = effect.after[name], effect.before[name]
    if not (after.is_floating_point() or after.is_complex()):
        after, before = after.double(), before.double()
    return torch.where(after == before, 0, after - before)


def _share_apart(ours: Tensor, theirs: Tensor, rounding: Tensor | float) -> float:
    """Return the share of values that differ by more than a little, ignoring common zeros."""
    size, counted = theirs.abs(), int(((ours != 0) | (theirs != 0)).sum())
    allowed = _TOLERANCE * (size + size.nansum() / max(1, counted)) + rounding
    is_close = ((ours - theirs).abs() <= allowed) | (ours.isnan() & theirs.isnan())
    return int((~is_close).sum()) / max(1, counted)


def _shaken(values: Tensor) -> Tensor:
    if not values.is_floating_point():
        return values
    noise = torch.randn(values.shape, generator=torch.Generator().manual_seed(values.numel()))
    return (values * (1 + _ROUNDING * noise)).to(values.dtype)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)


def _copies(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: _copy(tensor) for name, tensor in tensors.items()}


def _assign(tensors: dict[str, Tensor], values: dict[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if not torch.equal(tensor.cpu(), values[name]):  # A constant may be one that is expanded.
            tensor.detach().copy_(values[name])
