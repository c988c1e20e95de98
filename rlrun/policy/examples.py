"""Observations to check an export on: a few real ones, which a policy's file keeps, and others."""

import numpy as np

from rlrun.data.columns import Leaf
from rlrun.data.spec import Arrays, Spec
from rlrun.nets.normalizer import Normalizer

_MOST_ROWS, _FEWEST_ROWS, _MOST_BYTES = 32, 2, 50_000


def rows_to_keep(spec: Spec, rows: int) -> np.ndarray:
    """Choose a few of so many rows, evenly spaced, and fewer if they are large."""
    size = sum(spec.fields[name].nbytes for name in spec.depths)
    count = min(rows, _MOST_ROWS, max(_FEWEST_ROWS, _MOST_BYTES // size))
    return np.linspace(0, rows - 1, count).astype("int64")


def draw_inputs(
    spec: Spec, real: Arrays, normalizer: Normalizer | None, count: int, rng: np.random.Generator
) -> Arrays:
    """Return `count` observations. They are `real` if any are, and half are disturbed."""
    leaves = (*spec.seen(), *spec.seen("mask"))
    drawn = _near(real, leaves, count, rng) if real else _at_random(spec, normalizer, count, rng)
    return {x.name: drawn[x.name].reshape(count, *x.shape).astype(x.dtype) for x in leaves}


def _near(real: Arrays, leaves: tuple[Leaf, ...], count: int, rng: np.random.Generator) -> Arrays:
    rows = len(real[leaves[0].name])
    chosen = (np.arange(count) + rng.integers(rows)) % rows
    drawn = {leaf.name: real[leaf.name][chosen] for leaf in leaves}
    for name in (leaf.name for leaf in leaves if leaf.kind == "continuous" and leaf.is_float):
        # Whole numbers may be flags or ids, for which any other value means nothing.
        is_whole = (real[name] == real[name].round()).all(axis=0)
        others = drawn[name][count // 2 :]
        others += np.where(is_whole, 0, real[name].std(axis=0)) * rng.standard_normal(others.shape)
    return drawn


def _at_random(
    spec: Spec, normalizer: Normalizer | None, count: int, rng: np.random.Generator
) -> Arrays:
    """Draw values that are spread as those that the policy was trained on."""
    continuous = spec.seen("continuous")
    vectors = rng.standard_normal((count, sum(leaf.size for leaf in continuous)))
    vectors = normalizer.inverse(vectors) if normalizer else vectors
    parts = np.split(vectors, np.cumsum([leaf.size for leaf in continuous]), axis=-1)
    drawn: Arrays = {leaf.name: part for leaf, part in zip(continuous, parts, strict=False)}
    for leaf in spec.seen("categorical", "image", "binary", "mask"):
        shares = rng.random((count, leaf.size))
        if leaf.kind == "categorical":
            drawn[leaf.name] = np.floor(shares * leaf.counts) + leaf.starts
        else:
            drawn[leaf.name] = shares * leaf.brightest if leaf.kind == "image" else shares < 0.7
    return drawn
