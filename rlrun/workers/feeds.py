"""A feed turns rows into the batches of an update, in the view that its algorithm declares."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any

import numpy as np
import torch
from torch import nn

from rlrun.algos.base import Algorithm
from rlrun.compile.blocks import Block
from rlrun.compile.rehearsal import Rehearsal, UpdateModule
from rlrun.compile.stacks import Stacks
from rlrun.config.schedule import Schedule
from rlrun.data.spec import COST, MULTIPLIER, Arrays, Spec
from rlrun.envs.task import Task
from rlrun.nets.features import BatchFeatures
from rlrun.policy.network import load_arrays, to_arrays
from rlrun.replay.rings import Window
from rlrun.store.actor_state import EnvCall
from rlrun.workers.bonus import Bonus
from rlrun.workers.exchange import Exchange
from rlrun.workers.multiplier import Multiplier

Blocks = Generator[Block, np.ndarray | None, None]  # It is sent the priorities that each earned.
_FRAMES = 7  # Different images in a made-up batch.


class Feed(ABC):
    """Makes the batches of one view. Its state is that of its `parts`, under their prefixes."""

    update: UpdateModule  # What the batches are for.
    stacks = Stacks()  # Those of `trace_stacks`, once they are compiled.

    def __init__(self, task: Task, schedule: Schedule, exchange: Exchange) -> None:
        self._config, self._spec, self._schedule = task.config, task.spec, schedule
        self._exchange, self._rings = exchange, exchange.rings
        self._reward_weights = np.array(task.config.reward_weights or 1, "float32")
        self._parts: dict[str, nn.Module] = {}
        self.multiplier: Multiplier | None = None
        self.bonus: Bonus | None = None
        if task.config.explore.bonus:
            self.bonus = self._parts["bonus/"] = Bonus(
                task, schedule, exchange, self._reward_weights
            )
            self._rings = self.bonus.rings
        if task.spec.has_cost:
            self.multiplier = self._parts["multiplier/"] = Multiplier(
                task.config.cost, schedule.envs
            )

    @property
    @abstractmethod
    def reward_scale(self) -> float:
        """The factor by which the rewards of its batches are now multiplied."""

    @abstractmethod
    def rehearsal(self, twin: Algorithm) -> Rehearsal:
        """Try the update of this second algorithm, on made-up batches of the right shapes."""

    @abstractmethod
    def blocks(
        self, round_: int, new: Window, carry: np.ndarray, rng: np.random.Generator
    ) -> Blocks:
        """Yield the batches that a round earns. `new` are its rows, and `carry` its first state."""

    def trace_stacks(self) -> Stacks:
        """Trace the layers that it runs over many rows, so that they are compiled too."""
        return Stacks()

    def try_preparing(self) -> None:  # noqa: B027
        """Run any of the algorithm's code that precedes its update, on made-up data."""

    def call_env(self, env_calls: list[EnvCall]) -> None:  # noqa: B027
        """Pass on callbacks' calls to any environment of the feed's own."""

    def close(self) -> None:  # noqa: B027
        """Close any such environment."""

    def state(self) -> Arrays:
        parts = self._parts.items()
        return {
            prefix + k: values for prefix, part in parts for k, values in to_arrays(part).items()
        }

    def restore(self, state: Arrays) -> None:
        for prefix, part in self._parts.items() if state else ():
            load_arrays(part, {name: state[prefix + name] for name in to_arrays(part)})

    def _with_multiplier(self, columns: Arrays) -> Arrays:
        if not self.multiplier:
            return columns
        return columns | {MULTIPLIER: np.full_like(columns[COST], self.multiplier.value)}

    def _made_up_columns(self, shape: tuple[int, ...], rng: np.random.Generator) -> Arrays:
        outcomes = self._spec.outcomes
        return self._with_multiplier(
            {x.name: rng.random(shape + x.shape, "float32") for x in outcomes}
        )

    def _twins_features(self) -> BatchFeatures:
        return BatchFeatures(self._spec, self._config.obs, bool(self._config.algo.encoder))


def to_tensors(arrays: Any, device: torch.device | str = "cpu") -> Any:
    """Convert the arrays within plain tuples and dicts."""
    if isinstance(arrays, dict):
        return {name: to_tensors(each, device) for name, each in arrays.items()}
    if isinstance(arrays, tuple):
        return tuple(to_tensors(each, device) for each in arrays)
    return torch.from_numpy(arrays).to(device)


def made_up_observations(spec: Spec, count: int, rng: np.random.Generator) -> Arrays:
    """Make up rows that differ from each other, since equal ones would hide most mistakes.

    Numbers lie near 1, where a network can take a logarithm or look up an id.
    """
    leaves, made = {leaf.name: leaf for leaf in spec.leaves}, {}
    for name, depth in spec.sampled_depths.items():
        (own, dtype), leaf = spec.fields[name], leaves.get(name)
        shape = (count, depth, *own)
        if leaf is None:
            values = spec.action.sample(rng, count * depth, None)
        elif leaf.kind == "image":
            frames = rng.integers(256, size=(min(count, _FRAMES), *shape[1:]), dtype="uint8")
            frames = (frames * (leaf.brightest / 255)).astype(dtype)
            values = frames[np.arange(count) % len(frames)]
        elif leaf.kind == "categorical":
            values = rng.integers(leaf.counts, size=(count, depth, leaf.size)) + leaf.starts
        elif leaf.kind == "binary":
            values = rng.random(shape, "float32") < 0.7
        else:
            values = 1 + rng.random(shape, "float32") * (0.9 if leaf.is_float else 0)
        made[name] = values.reshape(shape).astype(dtype, copy=False)
    return made
