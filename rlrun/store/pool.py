"""The earlier policies that self-play draws its opponents from, with their ratings."""

from dataclasses import dataclass, field

from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config
from rlrun.data.spec import Arrays
from rlrun.formats.storage import under_prefix, with_prefix
from rlrun.seeds import Stream, generator
from rlrun.trees import Tree


@dataclass(frozen=True)
class Opponent:
    version: int  # Of the run's weights.
    rating: float  # The policy's at that time.
    weights: Arrays


@dataclass
class Pool:
    """Opponents from the oldest to the newest, and the Elo rating of the policy that learns."""

    opponents: list[Opponent] = field(default_factory=list)
    rating: float = 0.0

    def eligible(self, config: Config, round_: int) -> list[Opponent]:
        """Return the first opponent, and the newest that this round is sure to find.

        Actors may be ahead of the learner, so any that are newer than their own weights are left
        out. The first plays almost at random, which keeps the policy ready for poor moves too.
        """
        version = Schedule.of(config).version(round_)
        first, *later = (each for each in self.opponents if each.version <= version)
        return [first, *later[max(0, len(later) + 1 - config.self_play.size) :]]

    def opponent(self, config: Config, round_: int) -> Opponent:
        eligible = self.eligible(config, round_)
        return eligible[generator(config.seed, Stream.OPPONENT, 0, round_).integers(len(eligible))]

    def to_stored(self) -> tuple[Arrays, Tree]:
        arrays = Arrays()
        for each in self.opponents:
            arrays |= with_prefix(f"pool/{each.version}", each.weights)
        ratings = [(each.version, each.rating) for each in self.opponents]
        return arrays, {"opponents": ratings, "rating": self.rating}

    @classmethod
    def from_stored(cls, arrays: Arrays, header: Tree) -> "Pool":
        opponents = [
            Opponent(version, rating, under_prefix(f"pool/{version}", arrays))
            for version, rating in header["opponents"]
        ]
        return cls(opponents, header["rating"])
