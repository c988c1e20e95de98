"""Refusing the settings in `explore` where they would have no effect."""

from rlrun import algos
from rlrun.config.schema import Config, ExploreConfig
from rlrun.errors import InputError
from rlrun.trees import differences


def check_exploration(config: Config) -> None:
    settings, algorithm = config.explore, algos.find(config.algo.name)
    if config.offline and (changed := differences(settings, ExploreConfig())):
        defaults = " ".join(f"explore.{key}={default}" for key, (_, default) in changed.items())
        raise InputError(f"An offline run does not explore. Set {defaults}.")
    if settings.bonus and getattr(algorithm, "needs_teacher", False):
        raise InputError(
            f"explore.bonus is added to the rewards, and {config.algo.name} does not learn from "
            "rewards. Remove it."
        )
