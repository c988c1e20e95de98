"""An actor between two rounds: enough to rebuild it in any process."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from rlrun.core.spec import Arrays

# An endless episode would grow its record for ever. Past this length it cannot be rebuilt.
LONGEST_RECORD = 100_000
_COUNTERS = ("heads", "episodes", "lengths", "digests")


@dataclass(frozen=True)
class ActorState:
    """Each list has a value for each of the actor's environments."""

    heads: list[int]  # Where its ring's next row goes.
    episodes: list[int]  # The number of its episode, which gives the seed; -1 before the first.
    lengths: list[int]  # Steps taken in that episode.
    digests: list[int]  # A checksum of what it last observed.
    carry: np.ndarray  # [envs, size]
    actions: tuple[np.ndarray, ...]  # Its latest rounds, each [steps, envs, size].

    @classmethod
    def initial(cls, heads: list[int], carry_size: int) -> "ActorState":
        envs, carry = len(heads), np.zeros((len(heads), carry_size), "float32")
        return cls(heads, [-1] * envs, [0] * envs, [0] * envs, carry, ())

    def then(self, later: "ActorState") -> "ActorState":
        """The `later` state, with as many of the earlier actions as its episodes reach back to."""
        needed = max(length * (length <= LONGEST_RECORD) for length in later.lengths)
        rounds = needed // len(later.actions[-1]) + 1
        return dataclasses.replace(later, actions=(self.actions + later.actions)[-rounds:])

    def to_arrays(self) -> Arrays:
        counters = {name: np.array(getattr(self, name), "int64") for name in _COUNTERS}
        return counters | {"carry": self.carry, "actions": np.array(self.actions)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "ActorState":
        counters = {name: arrays[name].tolist() for name in _COUNTERS}
        return cls(**counters, carry=arrays["carry"], actions=tuple(arrays["actions"]))
