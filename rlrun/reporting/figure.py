"""Drawing learning curves."""

import textwrap
from pathlib import Path
from typing import Any

from rlrun.reporting.curves import Group

_PANEL_WIDTH, _PANEL_HEIGHT, _LINE_HEIGHT = 4.8, 3.6, 0.19  # Inches.
_STYLES = ("-", "--", ":", "-.")  # For when the ten colours run out.


def draw(groups: list[Group], x_label: str, y_label: str, title: str | None, path: Path) -> None:
    """Draw a panel for each environment, with its legend below it."""
    import matplotlib
    from matplotlib.figure import Figure

    envs = list(dict.fromkeys(group.env for group in groups))
    labels = list(dict.fromkeys(group.label for group in groups))
    columns = min(len(envs), 3)
    rows, width = -(-len(envs) // columns), max(6.4, _PANEL_WIDTH * columns)
    entries = [
        textwrap.fill(f"{group.label} (n={len(group.curves)})", int(12 * width / columns))
        for group in groups
    ]
    by_env = [[p for p in zip(groups, entries, strict=True) if p[0].env == env] for env in envs]
    lines = max(sum(entry.count("\n") + 1 for _, entry in own) for own in by_env)
    heights = [_PANEL_HEIGHT, _LINE_HEIGHT * (lines + 1)] * rows
    with matplotlib.rc_context({"text.parse_math": False}):  # Names are text, dollars and all.
        figure = Figure(figsize=(width, sum(heights) + 0.5 * rows), dpi=110, layout="constrained")
        grid = figure.add_gridspec(2 * rows, columns, height_ratios=heights)
        if title and len(envs) > 1:
            figure.suptitle(title)
        for place, (env, own) in enumerate(zip(envs, by_env, strict=True)):
            row, column = divmod(place, columns)
            heading = title if title and len(envs) == 1 else env
            axes = figure.add_subplot(
                grid[2 * row, column], title=heading, xlabel=x_label, ylabel=y_label
            )
            for group, _ in own:
                _draw_curve(axes, group, labels.index(group.label))
            below = figure.add_subplot(grid[2 * row + 1, column])
            below.axis("off")
            texts = [entry for _, entry in own]
            legend = below.legend(
                axes.lines,
                texts,
                loc="upper left",
                frameon=False,
                fontsize="small",
                labelspacing=0.3,
                borderaxespad=0,
            )
            legend.set_in_layout(False)
        figure.savefig(path)


def _draw_curve(axes: Any, group: Group, number: int) -> None:
    from matplotlib.ticker import EngFormatter

    (xs, band), colour = group.band(), f"C{number}"
    style, marker = _STYLES[number // 10 % len(_STYLES)], "o" if len(xs) < 3 else ""
    axes.plot(xs, band.centre, color=colour, linestyle=style, marker=marker)
    axes.fill_between(xs, band.low, band.high, color=colour, alpha=0.18, linewidth=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
