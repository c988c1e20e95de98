"""A run's settings with its spec."""

from dataclasses import dataclass, replace

from rlrun.config.schema import Config
from rlrun.config.validation import parse
from rlrun.data.spec import Spec
from rlrun.errors import InputError
from rlrun.trees import merge

# The settings that `eval.task` may replace.
EVALUATED = ("env_args", "wrappers", "reset_options", "reward_weights", "max_episode_steps")


@dataclass(frozen=True)
class Task:
    """All that it takes to build a run's environment in any process."""

    config: Config
    spec: Spec


def for_evaluation(config: Config, variant: str | None = None) -> Config:
    """Return the settings of the environment that evaluations play, or of one of the variants."""
    own = config.eval
    if own.task:
        for key in own.task.keys() - EVALUATED:
            raise InputError(f"eval.task cannot hold {key}. It takes {', '.join(EVALUATED)}.")
        task = parse(Config, own.task)
        config = replace(config, **{key: getattr(task, key) for key in own.task})
    arguments = merge(config.env_args, own.env_args, own.variants[variant] if variant else {})
    seed_arg = None if own.env and own.env != config.env else config.env_seed_arg
    return replace(config, env=own.env or config.env, env_args=arguments, env_seed_arg=seed_arg)
