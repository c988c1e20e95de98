"""Carry a run on from its latest checkpoint, or from the checkpoint named."""

from rlrun.cli.arguments import split
from rlrun.runtime import launch


def usage(arguments: list[str]) -> str:
    changeable = ", ".join(launch.CHANGEABLE + launch.ARITHMETIC)
    return f"Usage: rlrun resume RUN [key=value ...]\n\n{__doc__}\nsteps=MORE extends it.\n\nWhat may change: {changeable}."


def run(arguments: list[str]) -> None:
    (path,), changes = split(arguments)
    launch.resume(path, changes)
