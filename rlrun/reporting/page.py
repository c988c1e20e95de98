"""A report as one page of HTML, which holds its own pictures and needs no network."""

import base64
from pathlib import Path

import jinja2

from rlrun.reporting.comparison import SEEDS_FOR_A_CLAIM
from rlrun.reporting.report import Report
from rlrun.reporting.tables import shown

_TEMPLATE = Path(__file__).with_name("page.html")


def render(
    report: Report, title: str, curves: dict[str, bytes], summaries: dict[str, bytes]
) -> bytes:
    """Fill in the template. The figures are given as SVG."""
    jinja = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    jinja.filters |= {"shown": shown, "base64": lambda data: base64.b64encode(data).decode()}
    template = jinja.from_string(_TEMPLATE.read_text("utf-8"))
    values = {"report": report, "title": title, "curves": curves, "summaries": summaries}
    return template.render(values, enough_seeds=SEEDS_FOR_A_CLAIM).encode(errors="backslashreplace")
