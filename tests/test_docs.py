"""Examples run in order, each page in a folder of its own: today's, and those of each release."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import warm
from helpers import ROOT

BLOCK = re.compile(
    r"^```(bash|python|yaml|xml)(?: file=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL
)
PAGES = [*sorted(ROOT.glob("tests/released/*/*.md")), *sorted(ROOT.glob("docs/*.md"))]
# By content, so that examples which a release shares with today run once.
EXAMPLES = {tuple(BLOCK.findall(page.read_text())): page for page in PAGES}
del EXAMPLES[()]


@pytest.mark.parametrize("blocks", EXAMPLES, ids=lambda b: "/".join(EXAMPLES[b].parts[-2:]))
def test_examples(blocks):
    folders = (warm.home(), Path(sys.executable).parent, os.environ["PATH"])
    path = os.pathsep.join(map(str, folders))
    for language, file, code in blocks:
        if file:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(code)
        else:
            interpreter = ["bash", "-ec"] if language == "bash" else warm.python("-c")
            result = subprocess.run(
                [*interpreter, code],
                capture_output=True,
                text=True,
                env=os.environ | {"PATH": path},
            )
            assert result.returncode == 0, code + result.stdout + result.stderr


def test_the_tables_are_those_of_the_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import tables

    for page in tables.PAGES:
        assert "<!-- table:" in page.read_text() and tables.with_tables(page) == page.read_text()


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
