"""Running an algorithm's update over a block of batches, compiled or not."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_structure

from rlrun.compile.library import compile_in_place
from rlrun.nets.features import Features
from rlrun.nets.noise import DrawnNoise, Noise, RehearsalNoise


class UpdateModule(nn.Module):
    """An algorithm's update. With `features`, its batches hold raw observations."""

    def __init__(self, algorithm: Any, features: Features | None) -> None:
        super().__init__()
        self.algorithm, self.features = algorithm, features

    def forward(self, batch: Any, noise: Noise, progress: Tensor) -> Any:
        if self.features:
            batch = batch._replace(
                observation=self.features(batch.observation),
                next_observation=self.features(batch.next_observation),
            )
        return self.algorithm.update(batch, noise, progress)


class Results(NamedTuple):
    metrics: np.ndarray  # [updates, metrics]
    priorities: np.ndarray | None  # [updates, batch]


class Updater:
    """`module(batch, noise, progress)` makes one update. `example` is a batch that it could get."""

    def __init__(self, module: nn.Module, example: Any) -> None:
        self._module, self._example, self._layout = module, example, tree_structure(example)
        # A rehearsal on a copy tells what noise an update takes and what it reports.
        rehearsed, self._noise = copy.deepcopy(module).cpu(), RehearsalNoise()
        before = python_state(rehearsed)
        reported = rehearsed(tree_map(Tensor.cpu, example), self._noise, torch.zeros(()))
        self.keepspython_state = python_state(rehearsed) != before
        self.metric_names = [name for name in reported if name != "priority"]
        self.gives_priorities = "priority" in reported
        self._device = tree_leaves(example)[0].device
        self._step: Callable[[list[Tensor]], Sequence[Tensor]] = lambda x: self._flat(module, x)

    def compile(self, identity: str, build: bool = True) -> None:
        """`identity` must name all that the update depends on, besides its code and its shapes.

        Unless it may `build`, it fails if the cache does not hold the update.
        """
        if self.keepspython_state:
            raise ValueError("it changes Python attributes, which belong in buffers")
        noise = self._noise.draw(np.random.default_rng(0))
        inputs = [*tree_leaves(self._example), *noise, torch.zeros(())]
        self._step = compile_in_place(self._module, self._flat, inputs, identity, build)

    def run(self, block: Any, rng: np.random.Generator, progress: float) -> Results:
        """One update for each batch along the first dimension of `block`."""
        columns = [tensor.contiguous().unbind() for tensor in tree_leaves(block)]
        drawn = self._noise.draw(rng, len(columns[0]))
        columns += [noise.to(self._device).unbind() for noise in drawn]
        fraction = torch.tensor(progress, device=self._device)
        outputs = [self._step([*inputs, fraction]) for inputs in zip(*columns, strict=True)]
        stacked = [torch.stack(parts).numpy(force=True) for parts in zip(*outputs, strict=True)]
        return Results(stacked[0], stacked[1] if self.gives_priorities else None)

    def _flat(self, update: Callable[..., Any], inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The update as a function from a flat list of tensors to another."""
        count, progress = self._layout.num_leaves, inputs[-1]
        batch = self._layout.unflatten(inputs[:count])
        reported = update(batch, DrawnNoise(inputs[count:-1]), progress)
        scalars = [reported[name].detach().float().mean() for name in self.metric_names]
        metrics = torch.stack(scalars or [progress])
        return (metrics, reported["priority"].detach()) if self.gives_priorities else (metrics,)


def python_state(module: nn.Module) -> list[Any]:
    values = (value for part in module.modules() for value in vars(part).values())
    return [value for value in values if isinstance(value, int | float)]
