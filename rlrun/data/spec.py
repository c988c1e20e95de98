"""An environment's columns and actions, as plain data that a policy file can hold."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rlrun.data.actions import ActionSpec
from rlrun.data.batches import RAW_PREFIX, Observation
from rlrun.data.columns import ACTOR, CRITIC, PERCEIVED, Field, Leaf
from rlrun.errors import InputError
from rlrun.trees import differences, to_tree, tupled

Arrays = dict[str, np.ndarray]
MASK = "action_mask"
MASK_KEYS = (MASK, "action_masks")  # Under which environments give it.
PIXELS = "pixels"
COST, MULTIPLIER, TEACHER = "cost", "multiplier", "teacher"
# Among a module's weights, the bytes of JSON that hold its state beyond parameters and buffers.
PYTHON_STATE = "(python)"
ACHIEVED_GOAL = "observation/achieved_goal"
DESIRED_GOAL = "observation/desired_goal"
_CRITICS_VECTOR = "critic/vector"


@dataclass(frozen=True)
class Spec:
    """All that a network must know of its task.

    It lists every column, but its sizes and shapes are those of one `group`, which is the actor's
    unless this is the spec that `critic` gives. With several agents, the run's spec is that of
    joint rows (see agents.py), and networks are built from its `policies`.
    """

    leaves: tuple[Leaf, ...]
    action: ActionSpec
    reward_size: int = 1
    frame_stack: int = 1
    prev_actions: int = 0
    outcomes: tuple[Leaf, ...] = ()  # What a step gives beside its reward. Their paths are in info.
    group: str = ACTOR
    agents: tuple[str, ...] = ()  # All of the environment's, or those that a policy plays.
    policies: tuple["Spec", ...] = ()
    name: str = ""  # Of one of those policies,
    number: int = 0  # and its place among them.

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # It never changes, and a checkpoint can save only a copy that shares it.

    @property
    def each_policy(self) -> tuple["Spec", ...]:
        return self.policies or (self,)

    def policy_of(self, agent: str | None) -> "Spec":
        """Return the spec of this agent's policy. With None, there must be only one."""
        for policy in self.policies:
            if agent in policy.agents:
                return policy
        if agent is None and len(self.policies) < 2:
            return self.each_policy[0]
        if not self.agents:
            raise InputError(f"This run has one agent, so remove agent={agent}.")
        raise self.unknown_agent(agent)

    def unknown_agent(self, agent: str | None) -> InputError:
        problem = "Its agents act differently" if agent is None else f"It has no agent {agent}"
        return InputError(f"{problem}. Set agent= to one of {', '.join(self.agents)}.")

    @property
    def prefix(self) -> str:
        """What stands before the names of this policy's arrays, among those of the whole run."""
        return f"policies/{self.name}/" if self.name else ""

    def own(self, arrays: Arrays) -> Arrays:
        """Return this policy's share of the run's arrays."""
        if not (prefix := self.prefix):
            return arrays
        return {k.removeprefix(prefix): x for k, x in arrays.items() if k.startswith(prefix)}

    def named(self, arrays: Arrays) -> Arrays:
        """Return this policy's arrays under the names that they have among the run's."""
        return {self.prefix + name: values for name, values in arrays.items()}

    def of_kind(self, *kinds: str) -> tuple[Leaf, ...]:
        return tuple(leaf for leaf in self.leaves if leaf.kind in kinds)

    def seen(self, *kinds: str) -> tuple[Leaf, ...]:
        """Return the group's leaves of these kinds, or else all that it perceives."""
        return tuple(
            leaf for leaf in self.of_kind(*kinds or PERCEIVED) if self.group in leaf.groups
        )

    @cached_property
    def has_own_critic(self) -> bool:
        """Whether critics see other keys than the actor does."""
        return replace(self, group=CRITIC).seen() not in ((), replace(self, group=ACTOR).seen())

    @property
    def critic(self) -> "Spec":
        """The spec to build a critic from."""
        if not (critic := replace(self, group=CRITIC)).seen():
            raise InputError("To use spec.critic, declare a view with critic=True.")
        return critic if self.has_own_critic else self

    @cached_property
    def has_cost(self) -> bool:
        """Whether the run has a cost limit."""
        return any(leaf.name == COST and CRITIC in leaf.groups for leaf in self.outcomes)

    @cached_property
    def mask(self) -> Leaf | None:
        """The leaf of the action mask. With no path, it comes from `info` or from a method."""
        return next(iter(self.of_kind("mask")), None)

    def read(
        self, leaf: Leaf, observation: Any, beside: Mapping[Any, Any], batch: tuple[int, ...] = ()
    ) -> np.ndarray:
        """Read a leaf from an observation, or from what came beside it, such as its `info`."""
        if leaf.kind != "mask" or self.policies:  # A joint mask is made of ones that were read.
            return leaf.read(observation, beside, batch)
        given = next((beside[key] for key in MASK_KEYS if key in beside), None)
        try:
            return self.action.read_mask(leaf.find(observation) if leaf.path else given, batch)
        except (LookupError, TypeError) as error:
            raise ValueError("action mask is missing, or is not an array of flags") from error

    @property
    def vector_name(self) -> str:
        """The name of the group's vector in a batch's observations."""
        return _CRITICS_VECTOR if self.group == CRITIC else "vector"

    def select(self, observation: Observation) -> Observation:
        """Return the group's share of an observation, with its own vector as "vector"."""
        if not self._foreign.intersection(observation):
            return observation
        own = {name: part for name, part in observation.items() if name not in self._foreign}
        return own | ({"vector": observation[self.vector_name]} if self.vector_size else {})

    @cached_property
    def _foreign(self) -> set[str]:
        names = {leaf.name for leaf in self.leaves if self.group not in leaf.groups}
        names |= {RAW_PREFIX + name for name in self.fields} | {_CRITICS_VECTOR}
        return names | ({"vector"} if self.group == CRITIC else set())

    @property
    def vector_size(self) -> int:
        """The length of the "vector" that networks are given."""
        frame = sum(leaf.size for leaf in self.seen("continuous", "binary"))
        frame += sum(sum(leaf.counts) for leaf in self.seen("categorical"))
        action = self.action.floats + sum(self.action.counts)
        return frame * self.frame_stack + action * self.prev_actions

    @property
    def part_sizes(self) -> dict[str, int]:
        """The width of each of the `parts`."""
        return {
            name: part.shape[1]
            for name, part in self.parts({"vector": torch.zeros(1, self.vector_size)}).items()
        }

    def parts(self, observation: dict[str, Any]) -> dict[str, Tensor]:
        """Split the "vector" into [batch, size] for each key of a Dict, such as "arm/angles"."""
        continuous, others = self.seen("continuous"), self.seen("categorical") + self.seen("binary")
        # An encoder is given its own group alone, but a loss may be given every group.
        vector: Any = observation.get(self.vector_name, observation.get("vector"))
        found, start = {}, 0
        # Continuous leaves are stacked together, and any other by itself.
        for group in filter(None, [continuous, *zip(others)]):
            sizes = [sum(leaf.counts) or leaf.size for leaf in group]
            end = start + sum(sizes) * self.frame_stack
            frames, start = vector[:, start:end].unflatten(1, (self.frame_stack, -1)), end
            for leaf, part in zip(group, frames.split(sizes, dim=2), strict=True):
                found[leaf.key] = part.flatten(1)
        return found

    @property
    def image_shapes(self) -> dict[str, tuple[int, int, int]]:
        """Channels, height and width of each image that networks are given."""
        shapes = {leaf.name: leaf.image_shape for leaf in self.seen("image")}
        return {name: (c * self.frame_stack, h, w) for name, (c, h, w) in shapes.items()}

    @property
    def depths(self) -> dict[str, int]:
        """The columns that the group sees, and how many of the latest values of each."""
        return self._depths((*self.seen(), *self.seen("mask")))

    @property
    def sampled_depths(self) -> dict[str, int]:
        """The same for all the columns that a batch's observations are made from."""
        in_use = (leaf for leaf in self.of_kind(*PERCEIVED) if leaf.groups)
        return self._depths((*in_use, *self.of_kind("mask", "label")))

    def _depths(self, leaves: tuple[Leaf, ...]) -> dict[str, int]:
        depths = {leaf.name: self.frame_stack if leaf.kind in PERCEIVED else 1 for leaf in leaves}
        return depths | ({"action": self.prev_actions} if self.prev_actions else {})

    @property
    def fields(self) -> dict[str, Field]:
        """What a row holds besides the replay's own bookkeeping."""
        return {
            leaf.name: Field(leaf.shape, leaf.dtype) for leaf in self.leaves + self.outcomes
        } | {
            "action": Field((self.action.size,), self.action.blank.dtype.name),
            "reward": Field((self.reward_size,), "float32"),
        }

    def for_acting(self) -> "Spec":
        """Return the spec of an environment that gives only what the actor needs."""
        own = (replace(x, groups=(ACTOR, CRITIC)) for x in self.leaves if ACTOR in x.groups)
        return replace(self, leaves=tuple(own), outcomes=(), policies=())

    def acting_differences(self, found: "Spec") -> str:
        """Describe why the actor cannot play in another environment. It ignores further keys."""
        ours = self.for_acting()
        needed = tuple(leaf for leaf in found.leaves if leaf.name in ours.fields)
        return ours.differences(replace(found, leaves=needed or found.leaves).for_acting())

    def at_any_precision(self) -> "Spec":
        """Return this spec with all float types made equal, for comparing it with another."""
        leaves = (replace(leaf, dtype="float") if leaf.is_float else leaf for leaf in self.leaves)
        return replace(self, leaves=tuple(leaves))

    def differences(self, other: "Spec") -> str:
        """Describe the first few ways in which `other` differs.

        The text is empty if there is none.
        """
        old, new = (
            to_tree(spec) | {"leaves": {leaf.name: leaf for leaf in spec.leaves}}
            for spec in (self, other)
        )
        facts = [
            f"{key.removeprefix('leaves.')} was {before} and is {now}"
            for key, (before, now) in differences(old, new).items()
        ]
        return "; ".join(facts[:3])

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Spec":
        parts: dict[str, Any] = {
            key: tuple(Leaf(**tupled(leaf)) for leaf in tree.get(key, ()))
            for key in ("leaves", "outcomes")
        }
        parts["action"] = ActionSpec.from_tree(tree["action"])
        parts["policies"] = tuple(map(cls.from_tree, tree.get("policies", ())))
        return cls(**tupled(tree) | parts)
