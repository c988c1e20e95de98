"""What a checkpoint holds of the user's callbacks."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlrun.core.trees import Tree
from rlrun.store.actor_state import Order


class Event(NamedTuple):
    callback: str
    hook: str
    argument: Any


@dataclass
class HookState:
    states: Tree = field(default_factory=dict)  # Each one's `state_dict()`, frozen.
    orders: list[Order] = field(default_factory=list)  # All so far: a new environment needs them.
    owed: list[Event] = field(default_factory=list)  # Not yet heard, if a callback has raised.
    ended: dict[str, int] = field(default_factory=dict)  # The step at which each heard `on_end`.

    def orders_of(self, first_round: int, end_round: int) -> list[Order]:
        first, end = (bisect_left(self.orders, (each,)) for each in (first_round, end_round))
        return self.orders[first:end]

    @classmethod
    def from_tree(cls, tree: Tree) -> "HookState":
        orders, owed = tree.get("orders", ()), tree.get("owed", ())
        lists: Tree = {"orders": [Order(*x) for x in orders], "owed": [Event(*x) for x in owed]}
        return cls(**tree | lists)
