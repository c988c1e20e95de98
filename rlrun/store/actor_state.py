"""An actor between two rounds: enough to rebuild it in any process."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlrun.data.spec import Arrays
from rlrun.formats.storage import under_prefix, with_prefix

# An endless episode would grow its record for ever. Past this length it cannot be rebuilt.
LONGEST_RECORD = 100_000
_COLUMNS = ("heads", "episodes", "lengths", "digests", "carry")


class EnvCall(NamedTuple):
    """A method that a callback has asked every training environment to call."""

    round: int  # Whose episodes are the first to follow it.
    method: str
    arguments: Any  # Positional and named, frozen.


class EnvSnapshot(NamedTuple):
    """What it takes, besides its seed and actions, to rebuild and check one episode."""

    lasting: list[Any]  # What outlives episodes, as it was where the record begins.
    summary: dict[str, float]  # The return, length and `info` that it leads to.
    has_ended: bool  # The episode ends with the record, and the next has begun.
    calls_made: int = 0  # How many environment calls it had been given where the record begins.
    call_ages: Sequence[int] = ()  # For a vector, how far into the record each later one came.
    whole: Any = None  # A simulator's own state and the policy's frames, in place of a record.


@dataclass(frozen=True)
class ActorState:
    """An actor's state, in which each array has a row for each of its environments.

    The environments of a batched simulator share one seed, so their `episodes` count its full
    resets.
    """

    heads: np.ndarray  # Where its ring's next row goes. With several agents, each has a ring.
    episodes: np.ndarray  # The number of the seeded reset that begins its record, or -1.
    lengths: np.ndarray  # Actions that it was given since.
    digests: np.ndarray  # A checksum of what it last observed.
    carry: np.ndarray  # [envs, size]
    actions: tuple[np.ndarray, ...]  # Its latest rounds, each [calls, envs, size].
    calls: int  # In all of `actions`.
    snapshots: list[EnvSnapshot]
    surplus: int = 0  # Steps that the actor has taken beyond its share, for the next round's.
    network: Arrays = dataclasses.field(default_factory=dict)  # What acting has changed in it.
    is_noise_white: bool = False  # `explore.noise=auto` may have turned it white for good.

    @classmethod
    def initial(cls, heads: np.ndarray, envs: int, carry_size: int) -> "ActorState":
        zeros, carry = np.zeros(envs, "int64"), np.zeros((envs, carry_size), "float32")
        return cls(heads.copy(), zeros - 1, zeros, zeros, carry, (), 0, [])

    def then(self, later: "ActorState") -> "ActorState":
        """Return the `later` state, with the earlier actions that its episodes still need."""
        needed = later.lengths.max(initial=1, where=later.lengths <= LONGEST_RECORD)
        rounds, calls, first = self.actions + later.actions, self.calls + later.calls, 0
        while calls - len(rounds[first]) >= needed:
            calls, first = calls - len(rounds[first]), first + 1
        return dataclasses.replace(later, actions=rounds[first:], calls=calls)

    def to_arrays(self) -> Arrays:
        actions = np.concatenate(self.actions) if self.actions else np.zeros(0)
        columns = {name: getattr(self, name) for name in _COLUMNS}
        snapshots = np.frombuffer(json.dumps(self.snapshots).encode(), "uint8")
        return (
            columns
            | with_prefix("network", self.network)
            | {
                "actions": actions,
                "witnesses": snapshots,
                "surplus": np.array(self.surplus),
                "is_noise_white": np.array(self.is_noise_white),
            }
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "ActorState":
        heads, episodes, lengths, digests, carry = (arrays[name] for name in _COLUMNS)
        calls = len(arrays["actions"])
        actions = (arrays["actions"],) if calls else ()
        snapshots = [EnvSnapshot(*each) for each in json.loads(arrays["witnesses"].tobytes())]
        surplus = int(arrays["surplus"])
        own = (actions, calls, snapshots, surplus, under_prefix("network", arrays))
        return cls(heads, episodes, lengths, digests, carry, *own, bool(arrays["is_noise_white"]))
