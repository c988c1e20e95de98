"""Which noise an actor explores with in each round."""

import numpy as np

from rlrun.config.schema import Config
from rlrun.data.spec import Arrays
from rlrun.nets.pink_noise import PinkNoise

_TURNED_WHITE = (
    "The reward changes at most steps, so explore.noise=auto now explores with white noise. If the "
    "reward that matters is sparse, set explore.noise=pink."
)


class Exploration:
    """One actor's choice between pink noise and white.

    `explore.noise=auto` is pink until the rewards prove dense. Such rewards guide the policy at
    every step, and a random action that is held then only spoils the episode.
    """

    def __init__(self, config: Config, actor: int, was_white: bool) -> None:
        self._follows_rewards = config.explore.noise == "auto"
        self.is_white = was_white if self._follows_rewards else config.explore.noise == "white"
        self._pink = {each: PinkNoise(config.seed, actor, each) for each in (False, True)}

    def pink(self, for_warmup: bool) -> PinkNoise | None:
        return None if self.is_white else self._pink[for_warmup]

    def observe(self, rows: Arrays) -> list[str]:
        """Take a round's rows, in each environment's order. Give notice if the noise changes."""
        if self.is_white or not self._follows_rewards:
            return []
        rewards = rows["reward"][rows["t"] > 0].sum(-1)
        # One rare reward makes two changes, which the margin keeps from deciding a short round.
        self.is_white = bool(np.count_nonzero(np.diff(rewards)) > 1 + len(rewards) / 2)
        return [_TURNED_WHITE] * self.is_white
