"""Carry a run on from its latest checkpoint, or from the checkpoint named."""

from rlrun.cli.arguments import split
from rlrun.config.compare import RESUMABLE
from rlrun.config.schema import Config
from rlrun.run import launch

USAGE = f"""RUN [key=value ...]

{__doc__}

steps=MORE extends it. salvage=true gives up the replay rows of a damaged file.
What may change: {", ".join(RESUMABLE)},
and the algorithm's rates and coefficients, such as algo.lr."""


def run(arguments: list[str]) -> None:
    (path,), changes = split(arguments, Config)
    launch.resume(path, changes)
