"""A run's settings with its spec."""

from dataclasses import dataclass, replace

from rlrun.config.schema import Config
from rlrun.core.spec import Spec
from rlrun.core.trees import merge


@dataclass(frozen=True)
class Task:
    """All that it takes to build a run's environment in any process."""

    config: Config
    spec: Spec


def for_evaluation(config: Config, variant: str | None = None) -> Config:
    """With the environment that evaluations and videos play, or one of its `eval.variants`."""
    own = config.eval
    arguments = merge(config.env_args, own.env_args, own.variants[variant] if variant else {})
    return replace(config, env=own.env or config.env, env_args=arguments)
