"""How an algorithm wants to see the rows: as transitions, as sequences, or as rollouts."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Column:
    """An entry of the environment's `info` that is stored with each row.

    One `of` the observation comes with every reset and step, and is found in the observation under
    its name. One `of` the step is found in a batch's `columns`. It is summed as a reward is, over
    repeated actions and n steps, and counts as zero where a step leaves it out.
    """

    name: str
    shape: tuple[int, ...] = ()
    of: Literal["observation", "step"] = "observation"


@dataclass(frozen=True, kw_only=True)
class View:
    """What an algorithm needs of the rows, besides the actor's observations."""

    columns: tuple[Column, ...] = ()
    raw: bool = False  # Observations also hold the environment's own values, for `parts.raw`.
    critic: bool = False  # Observations also hold the keys of `obs.critic`, for `spec.critic`.
    cost: bool = False  # The algorithm can keep `cost.limit`.


@dataclass(frozen=True, kw_only=True)
class Transitions(View):
    """Steps that are drawn from the replay one by one."""


@dataclass(frozen=True, kw_only=True)
class Sequences(View):
    """Runs of consecutive steps from the replay. Settings in `replay` override their lengths."""

    length: int = 16
    burn_in: int = 8


@dataclass(frozen=True, kw_only=True)
class Rollouts(View):
    """Each round's steps in order, which are dropped once they have been learned from."""

    mirrored: bool = False  # A rollout also has what the environment's `mirror` makes of it.
    teacher: str | None = None  # A run whose most likely actions are the column "teacher".
