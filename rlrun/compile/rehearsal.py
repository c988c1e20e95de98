"""Trying an update on a copy of the algorithm, to learn what it takes, gives and changes."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves

from rlrun.compile.recording import Transcript
from rlrun.errors import InputError, summarize
from rlrun.nets.features import BatchFeatures
from rlrun.nets.noise import DrawnNoise, Noise, RehearsalNoise
from rlrun.seeds import global_generators, seeded_globals
from rlrun.state.module_state import state_of
from rlrun.state.snapshot import Snapshot

PRIORITY = "priority"
_UPDATES_COMPARED = 3


class UpdateModule(nn.Module):
    """An algorithm's update. With `features`, its batches hold raw observations."""

    def __init__(
        self, algorithm: Any, features: BatchFeatures | None, keeps_bytes: bool = False
    ) -> None:
        super().__init__()
        self.algorithm, self.features, self._keeps_bytes = algorithm, features, keeps_bytes

    def forward(self, batch: Any, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        """Make the update. Return the mean of each metric, and the priorities if it gives any."""
        if self.features:
            see, history = (
                functools.partial(self.features, keeps_bytes=self._keeps_bytes),
                batch.history,
            )
            batch = batch._replace(
                observation=see(batch.observation), next_observation=see(batch.next_observation)
            )
            if history and history.burn_in:
                batch = batch._replace(history=history._replace(burn_in=see(history.burn_in)))
        reported = {}
        for name, value in (self.algorithm.update(batch, noise, progress) or {}).items():
            values = torch.as_tensor(value, device=progress.device).detach()
            reported[name] = values if name == PRIORITY else values.float().mean()
        return reported


def as_outputs(reported: dict[str, Tensor], place: torch.device) -> list[Tensor]:
    """Return an update's metrics as one tensor, and then its priorities if it has any."""
    scalars = [value for name, value in reported.items() if name != PRIORITY]
    metrics = torch.stack(scalars or [torch.zeros((), device=place)])
    return [metrics, reported[PRIORITY]] if PRIORITY in reported else [metrics]


class Rehearsal:
    """Tries the update of a second algorithm, which is built like the real one, on the CPU.

    `make_batch(rng)` makes up a batch for it. `obstacle` says why it cannot be compiled, if so.
    """

    def __init__(
        self, module: UpdateModule, make_batch: Callable[[np.random.Generator], Any]
    ) -> None:
        self.module, self._make_batch, self.noise = module, make_batch, RehearsalNoise()
        self.reported: dict[str, Tensor] = {}
        self.obstacle: str | None = None
        self.has_failed = False
        self.snapshot = Snapshot(module)
        with self.trying():
            try:
                self._rehearse()
            except InputError:
                raise
            except Exception as error:  # Real data will show whether the fault is the update's.
                self.has_failed = True
                self.obstacle = f"it fails on made-up data. {summarize(error)}"
            state_of(module.algorithm).read()  # It refuses state that could not be saved.

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Undo all that this block does to the copy, to the user's globals and to generators."""
        with state_of(self.module.algorithm).in_use(), seeded_globals(0):
            try:
                yield
            finally:
                self.snapshot.revert()

    def batches(self) -> Iterator[list[Tensor]]:
        """Make up the inputs of a few consecutive updates: a batch, its noise and the progress."""
        for number in range(_UPDATES_COMPARED):
            rng = np.random.default_rng(number + 1)
            order = torch.from_numpy(rng.permutation(len(self._example[0])))
            rows = [
                each[order] if each.shape[:1] == order.shape else each for each in self._example
            ]
            yield [*rows, *self.noise.draw(rng), torch.tensor(0.1 + 0.35 * number)]

    def first_inputs(self) -> list[Tensor]:
        """Return inputs for a trace, which are unlike those that it is then checked on."""
        given = [*self._example, *self.noise.draw(np.random.default_rng(0)), torch.zeros(())]
        return [each.clone(memory_format=torch.contiguous_format) for each in given]

    def update(self, inputs: Sequence[Tensor], module: nn.Module | None = None) -> list[Tensor]:
        """Make the copy's update, or that of `module`, as a function of a flat list."""
        count = self.layout.num_leaves
        batch, noise = self.layout.unflatten(inputs[:count]), DrawnNoise(inputs[count:-1])
        reported = (module or self.module)(batch, noise, inputs[-1])
        return as_outputs(reported, inputs[-1].device)

    def irregularity(self) -> str | None:
        """Say how consecutive updates differ in their operations, as a clock would make them."""
        transcripts = []
        with self.trying():
            for inputs in self.batches():
                with Transcript() as transcript:
                    self.update(inputs)
                transcripts.append(transcript.lines)
            if changed := self.snapshot.alteration():
                return _changes(changed)
        if any(lines != transcripts[0] for lines in transcripts):
            return "its operations, or the numbers in them, differ from one update to the next"
        return None

    def _rehearse(self) -> None:
        self._example, self.layout = tree_flatten(self._make_batch(np.random.default_rng(0)))
        batch = self.layout.unflatten([each.clone() for each in tree_leaves(self._example)])
        drawn, torchs_draws = global_generators(), torch.get_rng_state()
        reported = self.module(batch, self.noise, torch.zeros(()))
        self.reported = {name: value.clone() for name, value in reported.items()}
        self.draws_on_torch = not torch.equal(torch.get_rng_state(), torchs_draws)
        if changed := self.snapshot.alteration():
            self.obstacle = _changes(changed)
        elif global_generators() != drawn:
            self.obstacle = "it draws on numpy's or Python's generator"


def _changes(name: str) -> str:
    return f"it changes {name.replace('self.algorithm.', 'self.')}, which a trace would freeze"
