"""Carry a run on from its latest checkpoint, or from the checkpoint named."""

from rlrun.cli.arguments import split
from rlrun.training import launch
from rlrun.training.changes import CHANGEABLE


def usage(arguments: list[str]) -> str:
    keys = f"steps=MORE extends it. What may change: {', '.join(CHANGEABLE)}."
    return f"Usage: rlrun resume RUN [key=value ...]\n\n{__doc__}\n\n{keys}"


def run(arguments: list[str]) -> None:
    (path,), changes = split(arguments)
    launch.resume(path, changes)
