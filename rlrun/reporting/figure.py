"""Drawing learning curves, intervals and performance profiles."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlrun.reporting.curves import Group
from rlrun.reporting.statistics import Estimate
from rlrun.reporting.text import printable

Line = tuple[np.ndarray, Estimate, int]  # The xs, the band over them, and its style's number.

_PANEL_WIDTH, _PANEL_HEIGHT, _LINE_HEIGHT = 4.8, 3.6, 0.19  # Inches.
_LETTERS_AN_INCH = 12
_STYLES = ("-", "--", ":", "-.")  # For when the ten colours run out.
# Names are text, dollars and all. Publishers refuse the Type 3 fonts that a PDF would get.
_SETTINGS: Any = {"text.parse_math": False, "pdf.fonttype": 42, "svg.fonttype": "none"}
_SETTINGS |= {"axes.spines.top": False, "axes.spines.right": False}


@contextmanager
def _drawing() -> Iterator[None]:
    with matplotlib.rc_context(_SETTINGS):
        yield


def encode(figure: Figure, kind: str) -> bytes:
    """Return the figure as a file of this kind, such as "svg"."""
    with _drawing(), warnings.catch_warnings():
        if kind == "svg":  # It keeps text as text, so the viewer's fonts draw it.
            warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(content := io.BytesIO(), format=kind)
    return content.getvalue()


@_drawing()
def curves(
    groups: list[Group], labels: list[str], axis_names: tuple[str, str], title: str | None = None
) -> Figure:
    """Draw a panel for each environment. A group's place among `labels` decides its colour."""
    panels: dict[str, list[tuple[str, Line]]] = {}
    for group in groups:
        line = (*group.band(), labels.index(group.label))
        panels.setdefault(group.env, []).append((f"{group.label} (n={len(group.curves)})", line))
    if title and len(panels) == 1:
        panels = {title: panels.popitem()[1]}
    figure = _panels(panels, axis_names)
    for axes in figure.axes[::2]:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if title and len(panels) > 1:
        figure.suptitle(printable(title))
    return figure


@_drawing()
def profiles(thresholds: np.ndarray, bands: Mapping[str, Estimate], labels: list[str]) -> Figure:
    lines = [(name, (thresholds, band, labels.index(name))) for name, band in bands.items()]
    return _panels({"Performance profiles": lines}, ("normalized score", "share of runs above it"))


@_drawing()
def intervals(rows: list[tuple[str, Estimate, int]], title: str, mark: float | None) -> Figure:
    """Draw each estimate as a bar under its name, and a line at `mark`."""
    names = [
        textwrap.fill(printable(name), int(_LETTERS_AN_INCH * _PANEL_WIDTH)) for name, *_ in rows
    ]
    places = -np.cumsum([2.2 + name.count("\n") for name in names])
    figure = Figure((_PANEL_WIDTH, 0.9 - _LINE_HEIGHT * places[-1]), dpi=110, layout="constrained")
    axes = figure.add_subplot(title=title, yticks=[], ylim=(places[-1] - 0.8, -0.3))
    for name, place, (_, (centre, low, high), number) in zip(names, places, rows, strict=True):
        axes.barh(place, high - low, 0.7, low, color=f"C{number}", alpha=0.6)
        axes.vlines(centre, place - 0.45, place + 0.45, color="black")
        axes.text(0, place + 0.6, name, size="small", transform=axes.get_yaxis_transform())
    if mark is not None:
        axes.axvline(mark, color="grey", linestyle=":")
        axes.set_xlim(0, 1)
    axes.use_sticky_edges = False
    axes.spines["left"].set_visible(False)
    axes.grid(alpha=0.25, axis="x")
    return figure


def _panels(panels: Mapping[str, list[tuple[str, Line]]], axis_names: tuple[str, str]) -> Figure:
    """Draw each panel's named lines, with its legend below it."""
    columns, letters = min(len(panels), 3), int(_LETTERS_AN_INCH * _PANEL_WIDTH)
    rows = -(-len(panels) // columns)
    legends = [[textwrap.fill(printable(k), letters) for k, _ in own] for own in panels.values()]
    longest = max(sum(entry.count("\n") + 1 for entry in own) for own in legends)
    heights = [_PANEL_HEIGHT - 0.6, _LINE_HEIGHT * (longest + 0.5)] * rows
    size = (_PANEL_WIDTH * columns, sum(heights) + 0.7 * rows)
    figure = Figure(size, dpi=110, layout="constrained")
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=heights)
    for place, ((heading, lines), entries) in enumerate(zip(panels.items(), legends, strict=True)):
        row, column = divmod(place, columns)
        axes = figure.add_subplot(
            grid[2 * row, column], title=textwrap.fill(printable(heading), 44)
        )
        axes.set(xlabel=printable(axis_names[0]), ylabel=printable(axis_names[1]))
        axes.grid(alpha=0.25)
        for _, (xs, band, number) in lines:
            style, marker = _STYLES[number // 10 % len(_STYLES)], "o" if len(xs) < 3 else ""
            axes.plot(xs, band.centre, color=f"C{number}", linestyle=style, marker=marker)
            axes.fill_between(xs, band.low, band.high, color=f"C{number}", alpha=0.18, linewidth=0)
        below = figure.add_subplot(grid[2 * row + 1, column])
        below.axis("off")
        look: Any = {"frameon": False, "fontsize": "small", "labelspacing": 0.3, "borderaxespad": 0}
        below.legend(axes.lines, entries, loc="upper left", **look).set_in_layout(False)
    return figure
