"""Running an algorithm's update over a block of batches, compiled or not."""

import ctypes
import itertools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec

from rlrun.compile.agreement import Way, difference
from rlrun.compile.blocks import Block
from rlrun.compile.gpu import Gpu, Graph
from rlrun.compile.library import Library
from rlrun.compile.native.function import NativeFunction
from rlrun.compile.recording import Unrecordable
from rlrun.compile.rehearsal import PRIORITY, Rehearsal, UpdateModule, as_outputs
from rlrun.compile.stacks import Stacks
from rlrun.nets.noise import LiveNoise
from rlrun.state.snapshot import Snapshot, undone


class Results(NamedTuple):
    """The metrics of consecutive updates. On a GPU, reading them waits for those updates."""

    names: tuple[str, ...]
    metrics: Tensor  # [updates, names]
    priorities: Tensor | None = None  # [updates, batch]


class Updater:
    """Makes the updates of `module`, which must be as it was built when it is compiled.

    All that is learned about the update is learned from the `rehearsal`, on a copy. `settings`
    stand for a built-in update, so that the verdict on its library can be cached. Any
    `stacks` that `trace_stacks` returns are compiled into the same library.
    """

    def __init__(
        self,
        module: UpdateModule,
        rehearsal: Rehearsal,
        gpu: Gpu | None = None,
        settings: str | None = None,
        trace_stacks: Callable[[], Stacks] = Stacks,
    ) -> None:
        self._trace_stacks, self.stacks = trace_stacks, Stacks()
        self._module, self._rehearsal, self._settings = module, rehearsal, settings
        self._gpu, self._place = gpu, gpu.place if gpu else torch.device("cpu")
        self._tensors = Snapshot(module, unread=module.state_dict(keep_vars=True).values()).tensors
        self._names, self._noise = _metric_names(rehearsal.reported), rehearsal.noise
        self._native: NativeFunction | Graph | None = None
        self._await_earlier_block: Callable[[], None] = lambda: None

    @property
    def is_compiled(self) -> bool:
        return self._native is not None

    def compare_with_cpu(self, prepare: Callable[[], object]) -> str | None:
        """Say how updates on the GPU differ from the CPU's, if they do. A failure is raised.

        `prepare` tries whatever else the algorithm runs there.
        """
        rehearsal = self._rehearsal
        if rehearsal.has_failed:  # It fails on the CPU too, perhaps only on made-up data.
            return None
        with rehearsal.trying(), undone(self._module):
            prepare()
        with rehearsal.trying(), undone(self._module):
            if rehearsal.obstacle:  # Its state is more than the tensors that could be compared.
                self._on_gpu().update(rehearsal.first_inputs())
                return None
            on_cpu = Way(rehearsal.update, rehearsal.snapshot.tensors)
            problem = difference(on_cpu, self._on_gpu(), rehearsal.batches(), self._seed)
        # The two generators give other numbers, as for dropout.
        return None if rehearsal.draws_on_torch else problem

    def begin_compiling(self) -> bool:
        """Trace the update, and say whether its library is being built, since it was not cached."""
        rehearsal = self._rehearsal
        if rehearsal.obstacle:
            raise Unrecordable(rehearsal.obstacle)
        inputs = [each.to(self._place) for each in rehearsal.first_inputs()]
        outputs = as_outputs(rehearsal.reported, torch.device("cpu"))
        outputs = [torch.zeros(x.shape, dtype=x.dtype, device=self._place) for x in outputs]
        self._signature = [(each.shape, each.dtype) for each in inputs]

        def update() -> None:
            made = rehearsal.update(inputs, self._module if self._gpu else None)
            for output, value in zip(outputs, made, strict=True):
                output.copy_(value)

        if self._gpu:
            self._native = self._captured(self._gpu, update, inputs, outputs)
            return False
        with rehearsal.trying():
            self._traced = NativeFunction(update, inputs, outputs)
        self._check_regular()
        self._traced_stacks = self._trace_stacks()
        self._kernels = [*dict.fromkeys(self._traced.kernels + self._traced_stacks.kernels)]
        self._library = Library(self._kernels)
        cached, builder = self._library.load(), ThreadPoolExecutor(1)
        self._loaded: Future[ctypes.CDLL] = builder.submit(self._library.build)
        builder.shutdown(wait=False)
        return not cached

    def await_library(self, seconds: float) -> float | None:
        """Wait up to `seconds`, and return the fraction compiled, or None once it has ended."""
        return None if self._gpu or wait([self._loaded], seconds).done else self._library.progress

    def finish_compiling(self) -> list[str]:
        """Check the library and begin to use it. Return the operations that it leaves to torch."""
        if self._gpu:
            return []
        library, traced, copies = self._loaded.result(), self._traced, self._rehearsal.snapshot
        verdict = self._settings and self._library.verdict(self._settings + _own_source())
        if not (verdict and verdict.find()):
            traced.link(library, self._kernels)
            with self._rehearsal.trying():
                self._check(Way(self._rehearsal.update, copies.tensors), traced, "library")
            if verdict:
                verdict.store(b"It agrees with torch.")
        traced.move([(copy, self._tensors[name]) for name, copy in copies.tensors.items()])
        traced.link(library, self._kernels)
        self._traced_stacks.link(library, self._kernels)
        self._native, self.stacks = traced, self._traced_stacks
        return traced.left_to_torch

    def give_up_compiling(self) -> None:
        self._native, self.stacks = None, Stacks()

    def run(
        self, block: Block, rng: np.random.Generator, progress: float, plainly: bool = False
    ) -> list[Results]:
        """Make one update for each of the block's batches."""

        def other_inputs(count: int) -> list[Tensor]:
            moments = torch.from_numpy(np.full(count, progress, "float32"))
            return [*self._noise.draw(rng, count), moments]

        native, picks = None if plainly else self._native, block.picks
        if isinstance(native, NativeFunction) and picks is not None:
            signature = [((picks.shape[1], *x.shape[1:]), x.dtype) for x in block.columns]
            if signature == self._signature[: -1 - len(self._noise.requests)]:
                outputs = native.run(other_inputs(len(picks)), block.columns, picks)
                return [Results(self._names, *outputs)]
        return [
            results
            for columns in block.gathered()
            for results in self._run(
                native, columns + other_inputs(len(columns[0])), block.layout, rng
            )
        ]

    def _run(
        self,
        native: NativeFunction | Graph | None,
        columns: list[Tensor],
        layout: TreeSpec,
        rng: np.random.Generator,
    ) -> list[Results]:
        if self._gpu:
            # The last block runs meanwhile. Waiting for the one before bounds the pinned memory.
            self._await_earlier_block()
            self._await_earlier_block = self._gpu.mark()
            columns = [*map(self._gpu.upload, columns)]
        if native and [(column.shape[1:], column.dtype) for column in columns] == self._signature:
            return [Results(self._names, *native.run(columns))]
        reports, size = [], layout.num_leaves
        for row in zip(*(column.contiguous() for column in columns), strict=True):
            noise = LiveNoise(rng, self._place, zip(self._noise.requests, row[size:-1]))  # noqa: B905
            reported = self._module(layout.unflatten(row[:size]), noise, row[-1])
            # A copy, since a later update may change what this one reported.
            reports.append(
                (tuple(reported), [x.clone() for x in as_outputs(reported, self._place)])
            )
        return [
            Results(_metric_names(names), *map(torch.stack, zip(*(x for _, x in own), strict=True)))
            for names, own in itertools.groupby(reports, lambda report: report[0])
        ]

    def _captured(
        self, gpu: Gpu, update: Callable[[], None], inputs: list[Tensor], outputs: list[Tensor]
    ) -> Graph:
        """Capture a CUDA graph on the real tensors, and put their values back afterwards."""
        with undone(self._module):
            drawn = torch.get_rng_state()
            graph = Graph(gpu, update, inputs, outputs)
            if not torch.equal(torch.get_rng_state(), drawn):
                raise Unrecordable("it draws on the CPU's generator")
            self._check(self._on_gpu(), graph, "CUDA graph")
        self._check_regular()
        return graph

    def _check(self, plain: Way, native: NativeFunction | Graph, kind: str) -> None:
        def natively(inputs: list[Tensor]) -> list[Tensor]:
            return [rows[0] for rows in native.run([x.to(self._place)[None] for x in inputs])]

        batches = self._rehearsal.batches()
        if problem := difference(plain, Way(natively, plain.tensors), batches, self._seed):
            raise Unrecordable(f"its {kind} {problem}")

    def _check_regular(self) -> None:
        if not self._settings and (problem := self._rehearsal.irregularity()):
            raise Unrecordable(problem)

    def _on_gpu(self) -> Way:
        def update(inputs: list[Tensor]) -> list[Tensor]:
            return self._rehearsal.update([each.to(self._place) for each in inputs], self._module)

        return Way(update, self._tensors)

    def _seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self._gpu:
            self._gpu.seed(seed)


def _metric_names(reported: Any) -> tuple[str, ...]:
    return tuple(name for name in reported if name != PRIORITY)


def _own_source() -> str:
    """Return all the code that a built-in update consists of, or is compiled by."""
    package = Path(__file__).parents[1]
    files = (
        file for part in ("algos", "nets", "compile") for file in (package / part).rglob("*.py")
    )
    return torch.__version__ + "".join(file.read_text("utf-8") for file in sorted(files))
