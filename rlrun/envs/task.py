"""A run's settings with its spec."""

from dataclasses import dataclass

from rlrun.config.schema import Config
from rlrun.core.spec import Spec


@dataclass(frozen=True)
class Task:
    """All that it takes to build a run's environment in any process."""

    config: Config
    spec: Spec
