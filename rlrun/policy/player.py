"""Playing a network through episodes."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rlrun.compile.library import Library
from rlrun.compile.native.function import NativeFunction
from rlrun.compile.program import Program
from rlrun.compile.recording import Unrecordable, python_state
from rlrun.core.process_state import torch_defaults
from rlrun.core.spec import Arrays
from rlrun.envs.batch import Rows
from rlrun.nets.noise import DrawnNoise, RehearsalNoise
from rlrun.policy.network import PolicyNetwork, to_arrays


class Player:
    """A network in `count` episodes at once, with what it remembers of each."""

    def __init__(self, network: PolicyNetwork, count: int) -> None:
        self._network, spec = network.requires_grad_(False), network.spec
        self._seen = {
            name: torch.zeros(count, depth, *shape, dtype=getattr(torch, dtype))
            for name, depth in spec.depths.items()
            for shape, dtype in [spec.fields[name]]
        }
        self._carry = torch.zeros(count, network.carry_size, dtype=torch.float32)
        self.seen: Arrays = {name: stacks.numpy() for name, stacks in self._seen.items()}
        self.carry = self._carry.numpy()
        self._newest = [(name, stacks, stacks[:, -1]) for name, stacks in self.seen.items()]
        self._weights = to_arrays(network)
        self._ways: dict[bool, _Acting] = {}

    def load(self, weights: Arrays) -> None:
        for name, values in weights.items():
            self._weights[name][...] = values
        for way in self._ways.values():
            way.refresh()

    def see(self, rows: Rows) -> None:
        """Take in the next row of some episodes. A first row wipes what was remembered."""
        where = ... if len(rows.copies) == len(self.carry) else rows.copies
        for name, stacks, newest in self._newest:
            if rows.opens:
                stacks[where] = rows.columns[name][:, None]
            else:
                for depth in range(1, stacks.shape[1]):
                    stacks[:, depth - 1][where] = stacks[:, depth][where]
                newest[where] = rows.columns[name]
        if rows.opens:
            self.carry[where] = 0

    def act(self, rng: np.random.Generator | None) -> np.ndarray:
        """An action for each episode: sampled with `rng`, or else the most likely one."""
        way = self._ways.get(rng is not None) or self.prepare(rng is not None)
        for draw, values in way.noise:
            draw(rng, None, np.float32, values)
        actions, carry = way.run()
        if carry.size:
            self.carry[...] = carry
        return actions.copy()

    @torch_defaults()
    def compile(self) -> None:
        """Sample natively from now on, unless the network leaves operations to torch."""
        (self._ways.get(True) or self.prepare(True)).compile()

    @torch_defaults()
    def prepare(self, sampling: bool) -> "_Acting":
        """Done at the first `act` otherwise. Its `problem` says why acting is slow, if it is."""
        way = self._ways[sampling] = _Acting(self._network, self._seen, self._carry, sampling)
        return way


class _Acting:
    """The network as a program over these inputs or, if it has a `problem`, as it is."""

    def __init__(
        self, network: PolicyNetwork, seen: dict[str, Tensor], carry: Tensor, sampling: bool
    ) -> None:
        def forward() -> tuple[Tensor, ...]:
            return tuple(network(dict(seen), DrawnNoise(drawn) if sampling else None, carry))

        @torch_defaults()
        def plainly() -> list[np.ndarray]:
            return [tensor.numpy() for tensor in forward()]

        def quickly() -> list[np.ndarray]:
            program.run()
            return outputs

        self.run: Callable[[], list[np.ndarray]] = plainly
        self.refresh: Callable[[], None] = lambda: None
        self.problem: str | None = None
        self._forward = forward
        rehearsal, inputs = RehearsalNoise(), [*seen.values(), carry]
        held, before = [tensor.clone() for tensor in inputs], python_state(network)
        with torch.random.fork_rng(devices=[]):  # An environment may draw on torch's generator.
            network(dict(seen), rehearsal if sampling else None, carry)
            drawn = [tensor.clone() for tensor in rehearsal.draw(np.random.default_rng(0))]
            try:
                if python_state(network) != before:
                    raise Unrecordable("it changes Python attributes")
                # A score should not depend on how many episodes were played at once.
                program = Program(
                    forward, [*network.parameters(), *network.buffers()], by_row=not sampling
                )
                self._outputs = outputs = [tensor.numpy() for tensor in program.outputs]
                _compare(plainly, quickly, [*seen.values(), carry])
                self.run, self.refresh = quickly, program.refresh
            except Unrecordable as reason:
                self.problem = str(reason)
        for tensor, values in zip(inputs, held, strict=True):
            tensor.copy_(values)
        self.noise = list(zip(rehearsal.drawers, (tensor.numpy() for tensor in drawn), strict=True))

    def compile(self) -> None:
        if self.problem:
            return
        outputs = [torch.from_numpy(values.copy()) for values in self._outputs]

        @torch.no_grad()
        def act() -> None:
            for output, values in zip(outputs, self._forward(), strict=True):
                output.copy_(values)

        def natively() -> list[np.ndarray]:
            call()
            return arrays

        self._native = NativeFunction(act, [], [])
        if not self._native.left_to_torch:
            self._native.link(Library(self._native.kernels, False).build())
            call, arrays = self._native.as_call(), [output.numpy() for output in outputs]
            self.run, self.refresh = natively, lambda: None


def _compare(
    plainly: Callable[[], list[np.ndarray]],
    quickly: Callable[[], list[np.ndarray]],
    inputs: list[Tensor],
) -> None:
    """On other inputs than the recorded ones, which shows values that torch never saw made."""
    results = []
    for run in (plainly, quickly):
        torch.default_generator.manual_seed(0)
        for tensor in inputs:
            tensor.copy_(2 * torch.rand(tensor.shape))
        results.append(np.concatenate([values.ravel() for values in run()]))
    # Rounding may tip a near tie between two discrete actions.
    if np.isclose(results[0], results[1], rtol=1e-3, atol=1e-4, equal_nan=True).mean() < 0.99:
        raise Unrecordable("it does not give the same result twice")
