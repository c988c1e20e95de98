"""Running an algorithm's update over a block of batches, compiled or not."""

import copy
import ctypes
import pickle
import random
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_structure

from rlrun.compile.agreement import effect_of, undone, varied
from rlrun.compile.gpu import Gpu, Graph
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
    """On a GPU, reading them is what waits for the updates."""

    metrics: Tensor  # [updates, metrics]
    priorities: Tensor | None = None  # [updates, batch]


class Updater:
    """`module(batch, noise, progress)` makes one update. `example` is a batch that it could get."""

    def __init__(self, module: nn.Module, example: Any, gpu: Gpu | None = None) -> None:
        self._module, self._example, self._layout = module, example, tree_structure(example)
        # A rehearsal on a copy tells what noise an update takes and what it reports.
        rehearsed, self._noise = copy.deepcopy(module).cpu(), RehearsalNoise()
        before, drawn = python_state(rehearsed), _global_generators()
        torchs_draws = torch.get_rng_state()
        reported = rehearsed(tree_map(Tensor.cpu, example), self._noise, torch.zeros(()))
        self._draws_on_torch = not torch.equal(torch.get_rng_state(), torchs_draws)
        self._obstacle = None
        if python_state(rehearsed) != before:
            self._obstacle = "it changes Python attributes or gradients, and not only buffers"
        elif _global_generators() != drawn:
            self._obstacle = "it draws on numpy's or Python's generator, where it should use noise"
        self._gpu, self._place = gpu, gpu.place if gpu else torch.device("cpu")
        self.metric_names = [name for name in reported if name != "priority"]
        self.gives_priorities = "priority" in reported
        self._outputs = [torch.zeros_like(x, device=self._place) for x in self._gather(reported)]
        self._native: NativeFunction | Graph | None = None
        self._await_earlier_block: Callable[[], None] = lambda: None

    def compare_with_cpu(self) -> str | None:
        """How one update on the GPU differs, if it does. A failure there is raised."""
        inputs, on_cpu = self._varied_inputs(), copy.deepcopy(self._module).cpu()
        expected = effect_of(lambda: self._update(inputs, on_cpu), on_cpu)
        found = effect_of(lambda: self._update([x.to(self._place) for x in inputs]), self._module)
        # The two generators give other numbers, as for dropout.
        return None if self._draws_on_torch else found.differs_from(expected)

    def begin_compiling(self) -> bool:
        """Trace the update, and say whether its library is being built, since it was not cached."""
        if self._obstacle:
            raise Unrecordable(self._obstacle)
        given = [*tree_leaves(self._example), *self._noise.draw(np.random.default_rng(0))]
        inputs = [each.clone(memory_format=torch.contiguous_format) for each in given]
        inputs = [each.to(self._place) for each in (*inputs, torch.zeros(()))]

        def update() -> None:
            for output, value in zip(self._outputs, self._update(inputs), strict=True):
                output.copy_(value)

        if self._gpu:
            self._native = self._captured(self._gpu, update, inputs)
            self._traced_state = python_state(self._module)
            return False
        self._traced = NativeFunction(update, inputs, self._outputs)
        self._traced_state = python_state(self._module)
        self._library = Library(self._traced.kernels, self._traced.threaded)
        cached, builder = self._library.load(), ThreadPoolExecutor(1)
        self._loaded: Future[ctypes.CDLL] = builder.submit(self._library.build)
        builder.shutdown(wait=False)
        return not cached

    def await_library(self, seconds: float) -> float | None:
        """The fraction that is built after so long, or None once the build has ended."""
        return None if self._gpu or wait([self._loaded], seconds).done else self._library.progress

    def finish_compiling(self) -> list[str]:
        """The operations that are left to torch."""
        if self._gpu:
            return []
        self._traced.link(self._loaded.result())
        self._native = self._traced
        return self._native.left_to_torch

    def follow_attributes(self) -> None:
        """Trace again if other code has set one that the update may read."""
        if self._native and python_state(self._module) != self._traced_state:
            self.begin_compiling()
            self.finish_compiling()

    def run(self, block: Any, rng: np.random.Generator, progress: float) -> Results:
        """One update for each batch along the first dimension of `block`."""
        columns = tree_leaves(block)
        count = len(columns[0])
        columns += [*self._noise.draw(rng, count), torch.full((count,), progress)]
        if self._gpu:
            # The last block runs meanwhile. Waiting for the one before bounds the pinned memory.
            self._await_earlier_block()
            self._await_earlier_block = self._gpu.mark()
            columns = [*map(self._gpu.upload, columns)]
        if self._native:
            results = self._native.run(columns)
        else:
            rows = zip(*(column.contiguous() for column in columns), strict=True)
            results = [torch.stack(parts) for parts in zip(*map(self._update, rows), strict=True)]
        return Results(*results)

    def _captured(self, gpu: Gpu, update: Callable[[], None], inputs: list[Tensor]) -> Graph:
        """Checked on other inputs than it was captured on, which shows any that it built in."""
        drawn = torch.get_rng_state()
        with undone(self._module):
            graph = Graph(gpu, update, inputs, self._outputs)
        if not torch.equal(torch.get_rng_state(), drawn):
            raise Unrecordable("it draws on the CPU's generator, where it should use noise")
        others = [each.to(self._place) for each in self._varied_inputs()]
        gpu.seed(0)
        expected = effect_of(lambda: self._update(others), self._module)
        gpu.seed(0)
        found = effect_of(lambda: graph.run([each[None] for each in others]), self._module)
        if difference := found.differs_from(expected):
            raise Unrecordable(f"its CUDA graph {difference}")
        return graph

    def _varied_inputs(self) -> list[Tensor]:
        generator = torch.Generator().manual_seed(0)
        batch = [varied(each, generator) for each in tree_leaves(self._example)]
        return [*batch, *self._noise.draw(np.random.default_rng(1)), torch.tensor(0.25)]

    def _update(self, inputs: Any, module: nn.Module | None = None) -> list[Tensor]:
        """The update as a function of a flat list: the batch, the noise, then the progress."""
        count = self._layout.num_leaves
        batch, noise = self._layout.unflatten(inputs[:count]), DrawnNoise(inputs[count:-1])
        return self._gather((module or self._module)(batch, noise, inputs[-1]))

    def _gather(self, reported: dict[str, Tensor]) -> list[Tensor]:
        scalars = [reported[name].detach().float().mean() for name in self.metric_names]
        metrics = torch.stack(scalars or [torch.zeros((), device=self._place)])
        return [metrics, reported["priority"].detach()] if self.gives_priorities else [metrics]


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))
