"""A matrix product as plain C, in a form that compilers vectorize without being told to.

The innermost loop runs over a block of columns, so no sum need be reordered. It adds several terms
at a time, since compilers tend to keep the sums in memory.
"""

from rlrun.compile.native.graph import View

COLUMNS, _TERMS = 64, 4
LANES = 4  # At -O2, gcc vectorizes only loops whose length is a multiple of this.


def write_product(target: View, left: View, right: View, split: int) -> list[str]:
    """Write `p0 = p1 @ p2`, whose right side is [blocks, depth, columns of a block].

    The first `split` dimensions of the others are their rows. A block may have spare columns.
    """
    (blocks, _, width), (to_block, down, across) = right.shape, right.strides
    last, step = len(left.shape) - 1, target.strides[split]

    def loops(dims: range, lines: list[str]) -> list[str]:
        for dim in reversed(dims):
            lines = within(f"for (long i{dim} = 0; i{dim} < {left.shape[dim]}; i{dim}++) ", lines)
        return lines

    def start(view: View, dims: int) -> str:
        return "".join(f" + i{dim} * {view.strides[dim]}" for dim in range(dims))

    def add(count: int) -> list[str]:
        values = ", ".join(f"x{k} = x[{k * left.strides[last]}]" for k in range(count))
        terms = " + ".join(f"x{k} * w[j * {across} + {k * down}]" for k in range(count))
        return [
            f"const float {values};",
            f"for (int j = 0; j < {width}; j++) sums[j] += {terms};",
            f"w += {count * down};",
        ]

    groups, rest = divmod(left.shape[last], _TERMS)
    group = [*add(_TERMS), f"x += {_TERMS * left.strides[last]};"]
    run = [f"const float *x = p1{start(left, last)};"]
    run += within(f"for (long k = 0; k < {groups}; k++) ", group) if groups else []
    run += add(rest) if rest else []
    columns = target.shape[split] // blocks
    block = [
        f"const float *w = p2 + block * {to_block};",
        f"float *y = p0{start(target, split)} + block * {columns * step}, sums[{width}] = {{0}};",
        *loops(range(split, last), run),
        f"for (int j = 0; j < {columns}; j++) y[j * {step}] = sums[j];",
    ]
    return loops(range(split), within(f"for (long block = 0; block < {blocks}; block++) ", block))


def within(heading: str, lines: list[str]) -> list[str]:
    return [heading + "{", *("  " + line for line in lines), "}"]
