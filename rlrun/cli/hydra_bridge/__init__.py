"""All use of Hydra. It composes what the user said; defaults and checks are applied afterwards."""

from rlrun.cli.hydra_bridge.command_line import CommandLine
from rlrun.cli.hydra_bridge.jobs import Job
from rlrun.cli.hydra_bridge.overrides import parse_value

__all__ = ["CommandLine", "Job", "parse_value"]
