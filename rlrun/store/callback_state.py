"""What a checkpoint holds of the user's callbacks."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlrun.store.actor_state import EnvCall
from rlrun.trees import Tree


class Event(NamedTuple):
    callback: str
    hook: str
    argument: Any


@dataclass
class CallbackState:
    states: Tree = field(default_factory=dict)  # Each callback's `state_dict()`, frozen.
    env_calls: list[EnvCall] = field(default_factory=list)  # A new environment needs them all.
    undelivered: list[Event] = field(default_factory=list)  # Some remain if a callback has raised.
    ended: dict[str, int] = field(default_factory=dict)  # The step of each one's last `on_end`.

    def env_calls_of(self, first_round: int, end_round: int) -> list[EnvCall]:
        first, end = (bisect_left(self.env_calls, (each,)) for each in (first_round, end_round))
        return self.env_calls[first:end]

    @classmethod
    def from_tree(cls, tree: Tree) -> "CallbackState":
        env_calls = [EnvCall(*each) for each in tree["env_calls"]]
        return cls(
            tree["states"], env_calls, [Event(*x) for x in tree["undelivered"]], tree["ended"]
        )
