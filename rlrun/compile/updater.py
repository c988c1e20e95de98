"""Running an algorithm's update over a block of batches, compiled or not."""

import copy
import ctypes
import pickle
import random
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_structure

from rlrun.compile.library import Library
from rlrun.compile.native.function import NativeFunction
from rlrun.compile.recording import Unrecordable, python_state
from rlrun.nets.features import Features
from rlrun.nets.noise import DrawnNoise, Noise, RehearsalNoise


class UpdateModule(nn.Module):
    """An algorithm's update. With `features`, its batches hold raw observations."""

    def __init__(
        self, algorithm: Any, features: Features | None, keeps_bytes: bool = False
    ) -> None:
        super().__init__()
        self.algorithm, self.features, self._keeps_bytes = algorithm, features, keeps_bytes

    def forward(self, batch: Any, noise: Noise, progress: Tensor) -> Any:
        if self.features:
            batch = batch._replace(
                observation=self.features(batch.observation, self._keeps_bytes),
                next_observation=self.features(batch.next_observation, self._keeps_bytes),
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
        before, drawn = python_state(rehearsed), _global_generators()
        reported = rehearsed(tree_map(Tensor.cpu, example), self._noise, torch.zeros(()))
        self._obstacle = None
        if python_state(rehearsed) != before:
            self._obstacle = "it changes Python attributes or gradients, and not only buffers"
        elif _global_generators() != drawn:
            self._obstacle = "it draws on numpy's or Python's generator, where it should use noise"
        self.metric_names = [name for name in reported if name != "priority"]
        self.gives_priorities = "priority" in reported
        self._outputs = [torch.zeros_like(each) for each in self._gather(reported)]
        self._device = tree_leaves(example)[0].device
        self._native: NativeFunction | None = None

    def begin_compiling(self) -> bool:
        """Trace the update, and say whether its library is being built, since it was not cached."""
        if self._obstacle:
            raise Unrecordable(self._obstacle)
        given = [*tree_leaves(self._example), *self._noise.draw(np.random.default_rng(0))]
        inputs = [each.clone(memory_format=torch.contiguous_format) for each in given]
        inputs.append(torch.zeros(()))

        def update() -> None:
            for output, value in zip(self._outputs, self._update(inputs), strict=True):
                output.copy_(value)

        self._traced = NativeFunction(update, inputs, self._outputs)
        self._traced_state = python_state(self._module)
        self._library = Library(self._traced.kernels, self._traced.threaded)
        cached, builder = self._library.load(), ThreadPoolExecutor(1)
        self._loaded: Future[ctypes.CDLL] = builder.submit(self._library.build)
        builder.shutdown(wait=False)
        return not cached

    def await_library(self, seconds: float) -> float | None:
        """The fraction that is built after so long, or None once the build has ended."""
        return None if wait([self._loaded], seconds).done else self._library.progress

    def finish_compiling(self) -> NativeFunction:
        self._traced.link(self._loaded.result())
        self._native = self._traced
        return self._native

    def follow_attributes(self) -> None:
        """Trace again if other code has set one that the update may read."""
        if self._native and python_state(self._module) != self._traced_state:
            self.begin_compiling()
            self.finish_compiling()

    def run(self, block: Any, rng: np.random.Generator, progress: float) -> Results:
        """One update for each batch along the first dimension of `block`."""
        columns = tree_leaves(block)
        count = len(columns[0])
        columns += [noise.to(self._device) for noise in self._noise.draw(rng, count)]
        columns.append(torch.full((count,), progress, device=self._device))
        if self._native:
            results = self._native.run(columns)
        else:
            rows = zip(*(column.contiguous() for column in columns), strict=True)
            results = [torch.stack(parts) for parts in zip(*map(self._update, rows), strict=True)]
        metrics, *priorities = (result.numpy(force=True) for result in results)
        return Results(metrics, priorities[0] if priorities else None)

    def _update(self, inputs: Any) -> list[Tensor]:
        """The update as a function of a flat list: the batch, the noise, then the progress."""
        count = self._layout.num_leaves
        batch, noise = self._layout.unflatten(inputs[:count]), DrawnNoise(inputs[count:-1])
        return self._gather(self._module(batch, noise, inputs[-1]))

    def _gather(self, reported: dict[str, Tensor]) -> list[Tensor]:
        scalars = [reported[name].detach().float().mean() for name in self.metric_names]
        metrics = torch.stack(scalars or [torch.zeros(())])
        return [metrics, reported["priority"].detach()] if self.gives_priorities else [metrics]


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
