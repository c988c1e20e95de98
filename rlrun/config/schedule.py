"""The fixed schedule of rounds that makes a parallel run repeatable."""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction

from rlrun.config.schema import ActorsConfig, Config, OffPolicyConfig


@dataclass(frozen=True)
class Schedule:
    actors: ActorsConfig
    steps: int
    warmup_steps: int
    kept_rows: int  # How many of each ring's newest rows later rounds may read.

    @classmethod
    def of(cls, config: Config, loaded_steps: int = 0) -> "Schedule":
        actors, algo = config.actors, config.algo
        if isinstance(algo, OffPolicyConfig):
            rows = math.ceil(config.replay.capacity / (actors.count * actors.envs))
            return cls(actors, config.steps, max(0, algo.warmup_steps - loaded_steps), rows)
        return cls(actors, config.steps, 0, cls.depth_of(config) + 1)

    @staticmethod
    def depth_of(config: Config) -> int:
        """Return how many of the latest rows make up what a policy sees."""
        return max(config.obs.frame_stack or 1, config.algo.actions_seen)

    @property
    def envs(self) -> int:
        return self.actors.count * self.actors.envs

    @property
    def round_steps(self) -> int:
        return self.envs * self.actors.steps

    @property
    def rounds(self) -> int:
        return math.ceil(self.steps / self.round_steps)

    @property
    def warmup_rounds(self) -> int:
        return math.ceil(self.warmup_steps / self.round_steps)

    @property
    def slack_rows(self) -> int:
        """The most rows that one environment can write while the learner reads a round.

        A step adds two rows when it ends an episode, and so may a fresh start.
        """
        return 2 * (self.actors.lag + 1) * (self.actors.steps + 1)

    def version(self, round_: int) -> int:
        """Return the version of the weights with which this round is collected."""
        return max(0, round_ - self.actors.lag)

    def is_warmup(self, round_: int) -> bool:
        return round_ < self.warmup_rounds

    def is_before_updates(self, round_: int) -> bool:
        """Whether all of this round's steps belong to the warm-up."""
        return (round_ + 1) * self.round_steps <= self.warmup_steps

    def progress(self, round_: int) -> float:
        """Return the fraction of the run that lies before this round."""
        return round_ / self.rounds

    def updates_owed(self, round_: int, updates_per_step: float) -> int:
        """Return the number of updates that this round earns.

        Fractions carry over to later rounds.
        """
        updates, steps = _as_ratio(updates_per_step)
        before, after = (
            max(0, rounds * self.round_steps - self.warmup_steps) * updates // steps
            for rounds in (round_, round_ + 1)
        )
        return after - before


@functools.cache
def _as_ratio(value: float) -> tuple[int, int]:
    return Fraction(value).limit_denominator(10**6).as_integer_ratio()


def is_due(every: int, last_step: int, step: int) -> bool:
    """Whether a multiple of `every` lies in (last_step, step]. Zero means never."""
    return every > 0 and step // every > last_step // every
