"""Refusing the settings in `explore` where they would have no effect."""

from rlrun import algos
from rlrun.config.schema import Config, ExploreConfig
from rlrun.errors import InputError


def check_exploration(config: Config) -> None:
    settings, algorithm = config.explore, algos.find(config.algo.name)
    if config.offline and settings != ExploreConfig():
        raise InputError("An offline run does not explore. Remove the settings in explore.")
    if settings.bonus and getattr(algorithm, "needs_teacher", False):
        raise InputError(
            f"explore.bonus is added to the rewards, and {config.algo.name} does not learn from "
            "rewards. Remove it."
        )
