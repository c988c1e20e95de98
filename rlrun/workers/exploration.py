"""Which noise an actor explores with in each round."""

import numpy as np

from rlrun.config.schema import Config
from rlrun.nets.pink_noise import PinkNoise


class Exploration:
    """One actor's choice between pink noise and white.

    `explore.noise=auto` is pink until the rewards prove dense. Such rewards guide the policy at
    every step, and a random action that is held then only spoils the episode.
    """

    def __init__(self, config: Config, actor: int, is_white: bool) -> None:
        self.is_white = is_white or config.explore.noise == "white"
        self._follows_rewards = config.explore.noise == "auto"
        self._pink = {each: PinkNoise(config.seed, actor, each) for each in (False, True)}

    def pink(self, for_warmup: bool) -> PinkNoise | None:
        return None if self.is_white else self._pink[for_warmup]

    def observe(self, rewards: np.ndarray) -> None:
        """Take a round's rewards [rows, heads]. They are dense if most of them are distinct."""
        if self._follows_rewards and not self.is_white:
            self.is_white = len(np.unique(rewards.sum(-1))) > 1 + len(rewards) / 2
