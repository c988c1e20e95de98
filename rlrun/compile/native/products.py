"""Setting up a call of `product` in products.cpp."""

import functools

import numpy as np

from rlrun.compile.native.graph import Product, View

_LANES = 16  # Of the widest vectors.


def oriented(product: Product) -> Product:
    """Return the product or its transpose, whichever is cheaper. Both give the same bits."""

    def cycles(each: Product) -> float:
        (rows, columns), depth = each.target.shape, each.left.shape[1]
        ragged, (down, across) = columns % _LANES, each.right.strides
        per_term = 0.05 if across == 1 else 0.3 if down == 1 and depth >= _LANES else 1
        packing = depth * (ragged + per_term * (columns - ragged))
        storing = rows * (ragged if each.target.strides[1] == 1 else columns)
        return rows * depth * -(-columns // _LANES) / 2 + packing + 2 * storing

    if product.row_dims > 1:
        return product
    target, left, right = (view.permuted(1, 0) for view in product[:3])
    return min(product, Product(target, right, left), key=cycles)


def describe(product: Product) -> tuple[list[np.ndarray], list[int]]:
    """Return the tables and numbers of the C++ `Arguments`, which follow its three addresses."""
    target, left, right, split, adds = product
    tables = [
        _offsets(v, dims) for v in (target, left) for dims in (slice(split), slice(split, None))
    ]
    columns = tables[1]
    in_runs = (np.diff(columns)[np.arange(1, len(columns)) % _LANES > 0] == 1).all()
    sizes = [len(tables[0]), *right.shape[::-1], *right.strides]
    return tables, [*sizes, int(in_runs), adds]


def _offsets(view: View, dims: slice) -> np.ndarray:
    pairs = zip(view.shape[dims], view.strides[dims], strict=True)
    return functools.reduce(np.add.outer, (step * np.arange(size) for size, step in pairs)).ravel()
