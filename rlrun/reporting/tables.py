"""A table of text and numbers, as CSV and as LaTeX."""

import csv
import io
from typing import NamedTuple

from rlrun.reporting.text import as_text, printable, rounded

Cell = str | float | None

_WORDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_WORDS |= {"<": "textless", ">": "textgreater", "|": "textbar"}
# Braces keep `[` and `*` from being read as options of the `\\` before, and the others from forming
# ligatures.
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {sign: f"\\{word}{{}}" for sign, word in _WORDS.items()}
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {sign: f"{sign}{{}}" for sign in "-`'"}
)


class Table(NamedTuple):
    head: list[str]
    rows: list[list[Cell]]

    def csv(self) -> bytes:
        text = io.StringIO()
        rows: list[list[Cell]] = [[*self.head], *self.rows]
        csv.writer(text).writerows(
            [as_text(x) if isinstance(x, str) else x for x in row] for row in rows
        )
        return text.getvalue().encode(errors="backslashreplace")

    def latex(self) -> bytes:
        """Return a tabular, which needs no package."""

        def line(cells: list[Cell]) -> str:
            texts = (
                shown(x).translate(_LATEX) if isinstance(x, str | None) else f"${shown(x)}$"
                for x in cells
            )
            return " & ".join(texts) + r" \\"

        columns = zip(*self.rows, strict=True)
        sides = "".join("l" if any(isinstance(x, str) for x in own) else "r" for own in columns)
        lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", line([*self.head]), r"\hline"]
        return "\n".join([*lines, *map(line, self.rows), r"\hline", r"\end{tabular}", ""]).encode()


def shown(cell: Cell) -> str:
    if isinstance(cell, float):
        return rounded(cell, 4)
    return "" if cell is None else printable(str(cell))
