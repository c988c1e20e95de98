"""Convolutions and their gradients as matrix products with the windows of a padded image.

With channels last, each row of a window is contiguous, and no window need be copied.
"""

import math
from typing import Any

import torch

from rlrun.compile.native.graph import Assignment, Buffer, Product, Statement, View

Arguments = dict[str, Any]  # By their names in torch's schema, with views for tensors.
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


class Convolutions:
    def __init__(self) -> None:
        self._padded: dict[tuple[View, tuple[int, ...]], View] = {}  # For the gradient to reuse.

    def lower(self, name: str, given: Arguments, results: Any) -> list[Statement] | None:
        """Return the statements for a plain convolution of images or its gradient, or else None."""
        if name not in ("convolution", "convolution_backward") or given["transposed"]:
            return None
        image, steps = given["input"], (given[key] for key in ("stride", "padding", "dilation"))
        is_plain = given["groups"] == 1 and all(len(each) == 2 for each in steps)
        if not is_plain or image.dtype != torch.float32 or len(image.shape) != 4:
            return None
        if name == "convolution":
            return self._forward(given, results)
        return self._backward(given, *results)

    def _forward(self, given: Arguments, result: View) -> list[Statement]:
        (padded, statements), (weights, arrange) = self._pad(given), _as_matrix(given["weight"])
        pixels = result.permuted(*_CHANNELS_LAST)
        statements += [arrange, Product(pixels, _windows(padded, pixels, given), weights, 3)]
        if bias := given["bias"]:
            spread = bias._replace(shape=(*bias.shape, 1, 1), strides=(*bias.strides, 0, 0))
            statements.append(_assign(result, "{0} + {1}", result, spread))
        return statements

    def _backward(
        self, given: Arguments, of_image: View | None, of_weight: View | None, of_bias: View | None
    ) -> list[Statement]:
        gradient, statements = given["grad_output"], list[Statement]()
        pixels = gradient.permuted(*_CHANNELS_LAST)
        if pixels.strides != (dense := _temporary(*pixels.shape)).strides:
            pixels = dense
            statements.append(_assign(dense.permuted(*_CHANNELS_FIRST), "{0}", gradient))
        if of_bias:
            statements += _sum_of_channels(of_bias, gradient)
        if of_weight:
            padded = self._padded.get((given["input"], tuple(given["padding"])))
            padded, padding = (padded, []) if padded else self._pad(given)
            windows = _windows(padded, pixels, given).permuted(3, 4, 5, 0, 1, 2)
            sums = _temporary(*of_weight.permuted(2, 3, 1, 0).shape)
            statements += [*padding, Product(sums, windows, _flattened(pixels), 3)]
            statements.append(_assign(of_weight, "{0}", sums.permuted(3, 2, 0, 1)))
        if of_image:  # Each pixel of the result adds its share to the window that it came from.
            (padded, inside), (weights, arrange) = _frame(given), _as_matrix(given["weight"])
            shares = Product(
                _windows(padded, pixels, given), pixels, weights.permuted(1, 0), 3, True
            )
            statements += [arrange, _assign(padded, "0"), shares, _assign(of_image, "{0}", inside)]
        return statements

    def _pad(self, given: Arguments) -> tuple[View, list[Statement]]:
        padded, inside = _frame(given)
        self._padded[given["input"], tuple(given["padding"])] = padded
        statements: list[Statement] = [_assign(inside, "{0}", given["input"])]
        for dim, margin in enumerate(given["padding"], 1):
            starts = (0, padded.shape[dim] - margin) if margin else ()
            statements += [_assign(padded.narrowed(dim, start, margin), "0") for start in starts]
        return padded, statements


def _sum_of_channels(result: View, images: View) -> list[Statement]:
    """Sum each row of pixels in float32, which is quick, and then the many rows in float64."""
    count, channels, height, _ = images.shape
    rows = _temporary(count, height, 1, channels).permuted(*_CHANNELS_FIRST)
    totals = View(Buffer(8 * channels), torch.float64, 0, (channels, 1, 1), (1, 0, 0))
    statements: list[Statement] = []
    for target, terms in ((rows, images), (totals, rows)):
        own, spread = target.spread(terms.shape), terms.spread(terms.shape)
        kind = "sum" if target.numel < terms.numel else None
        statements.append(Assignment(own, "{0}", (spread,), target.dtype, kind))
    return [*statements, _assign(result, "{0}", totals._replace(shape=(channels,), strides=(1,)))]


def _frame(given: Arguments) -> tuple[View, View]:
    """Return memory for the padded image, channels last, and the view of the image within it."""
    (count, channels, height, width), (top, left) = given["input"].shape, given["padding"]
    padded = _temporary(count, height + 2 * top, width + 2 * left, channels)
    inside = padded.narrowed(1, top, height).narrowed(2, left, width)
    return padded, inside.permuted(*_CHANNELS_FIRST)


def _windows(padded: View, pixels: View, given: Arguments) -> View:
    """View the image as [batch, height, width] windows of [height, width, channels] each."""
    image, down, across, channel = padded.strides
    moves, gaps = ((a * down, b * across) for a, b in (given["stride"], given["dilation"]))
    shape = (*pixels.shape[:3], *given["weight"].shape[2:], padded.shape[3])
    return padded._replace(shape=shape, strides=(image, *moves, *gaps, channel))


def _as_matrix(weight: View) -> tuple[View, Statement]:
    """Arrange the weights as a matrix with a column for each filter."""
    arranged = _temporary(*weight.permuted(2, 3, 1, 0).shape)
    return _flattened(arranged), _assign(arranged.permuted(3, 2, 0, 1), "{0}", weight)


def _flattened(dense: View) -> View:
    columns = dense.shape[-1]
    return dense._replace(shape=(dense.numel // columns, columns), strides=(columns, 1))


def _temporary(*shape: int) -> View:
    strides = tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
    return View(Buffer(4 * math.prod(shape)), torch.float32, 0, shape, strides)


def _assign(target: View, formula: str, *operands: View) -> Assignment:
    spread = tuple(view.spread(target.shape) for view in operands)
    return Assignment(target.spread(target.shape), formula, spread, torch.float32)
