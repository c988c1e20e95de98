"""Playing a network through episodes."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from rlrun.compile.library import Library
from rlrun.compile.native.function import NativeFunction
from rlrun.compile.program import Program
from rlrun.compile.recording import Unrecordable
from rlrun.config.schema import Config
from rlrun.data.spec import Arrays
from rlrun.envs.batch import Rows
from rlrun.errors import summarize
from rlrun.nets.noise import DrawnNoise, LiveNoise, RehearsalNoise
from rlrun.nets.pink_noise import PinkNoise
from rlrun.policy.network import PolicyNetwork
from rlrun.seeds import global_generators, seeded_globals
from rlrun.state.module_state import state_of
from rlrun.state.snapshot import Snapshot
from rlrun.system.process_state import torch_defaults

_MOST_CALLS_AHEAD, _MOST_ROWS_AHEAD = 32, 256  # Of noise.


class Player:
    """Plays a network in `count` episodes at once, and holds what it remembers of each."""

    def __init__(self, network: PolicyNetwork, count: int) -> None:
        self._network, spec = network, network.spec
        self._seen = {
            name: torch.zeros(count, depth, *shape, dtype=getattr(torch, dtype))
            for name, depth in spec.depths.items()
            for shape, dtype in [spec.fields[name]]
        }
        self._carry = torch.zeros(count, network.carry_size, dtype=torch.float32)
        self.seen: Arrays = {name: stacks.numpy() for name, stacks in self._seen.items()}
        self.carry = self._carry.numpy()
        self._frames = [(name, [*stacks.swapaxes(0, 1)]) for name, stacks in self.seen.items()]
        self.state = state_of(network)
        with self.state.in_use():
            self._is_altered = bool(self.state.alteration())
        self._ways: dict[bool, _Acting] = {}

    def load(self, weights: Arrays, own: Arrays | None = None) -> None:
        """Load weights. `own` is what acting had changed in this network, from `read_own`."""
        self.state.load(weights, own)
        with self.state.in_use():
            self._is_altered = bool(self.state.alteration())
        for way in self._ways.values():
            way.refresh()

    def in_use(self) -> AbstractContextManager[None]:
        """Enter this around many actions, to spare each the switch to the network's globals."""
        return self.state.in_use()

    def read_own(self, loaded: Arrays) -> Arrays:
        """Return what acting has changed in the network since `loaded` was loaded."""
        with self.state.in_use():
            return self.state.read_own(loaded)

    def retuned(self, config: Config) -> "Player":
        """Return a player with other values of the algorithm's, to go on with these episodes."""
        player = Player(PolicyNetwork(config, self._network.spec), len(self.carry))
        player.carry[...] = self.carry
        for name, stacks in self.seen.items():
            player.seen[name][...] = stacks
        return player

    def see(self, rows: Rows) -> None:
        """Take in the next row of some episodes. A first row wipes what was remembered."""
        where = ... if len(rows.env_ids) == len(self.carry) else rows.env_ids
        for name, frames in self._frames:
            values = rows.columns[name]
            if len(frames) > 1:
                for older, newer in itertools.pairwise(frames):
                    older[where] = values if rows.opens else newer[where]
            frames[-1][where] = values
        if rows.opens and self.carry.size:
            self.carry[where] = 0

    def sample(
        self, rng: np.random.Generator, pink: PinkNoise | None = None
    ) -> Iterator[np.ndarray]:
        """Yield sampled actions for ever, like `act` but with the noise of many drawn at once."""
        way = None if self._is_altered else self._ways.get(True) or self.prepare(True)
        is_recorded = way and not (way.problem or way.draws_on_torch)
        drawers = {draw for draw, _ in way.noise} if way and is_recorded else set()
        while way is None or pink or len(drawers) != 1:
            yield self.act(rng, pink)
        dtype, has_carry = self._network.spec.action.blank.dtype, self.carry.size
        calls = max(1, min(_MOST_CALLS_AHEAD, _MOST_ROWS_AHEAD // len(self.carry)))
        # One row for each call, so that the numbers are those that `act` would draw.
        (draw,), ends = drawers, [0, *itertools.accumulate(x.size for _, x in way.noise)]
        ahead = np.empty((calls, ends[-1]), "float32")
        noise = [
            (values.reshape(-1), ahead[:, start:end])
            for (_, values), (start, end) in zip(way.noise, itertools.pairwise(ends), strict=True)
        ]
        while True:
            draw(rng, None, np.float32, ahead)
            for call in range(calls):
                for values, drawn in noise:
                    values[...] = drawn[call]
                actions, carry = way.run()
                if has_carry:
                    self.carry[...] = carry
                yield actions.astype(dtype)

    def act(self, rng: np.random.Generator | None, pink: PinkNoise | None = None) -> np.ndarray:
        """Return an action for each episode: sampled with `rng`, or else the most likely one.

        Any `pink` noise takes the place of the white noise that the network would be given.
        """
        samples = rng is not None
        way = None if self._is_altered else self._ways.get(samples) or self.prepare(samples)
        if way is None or way.problem:
            actions, carry = self._act_plainly(rng, pink)
        else:
            for (draw, values), request in zip(way.noise, way.requests, strict=True):
                if pink:
                    values[...] = pink.take(*request)
                else:
                    draw(rng, None, np.float32, values)
            if way.draws_on_torch:
                with _own_generators(rng):
                    actions, carry = way.run()
            else:
                actions, carry = way.run()
        if carry.size:
            self.carry[...] = carry
        return actions.astype(self._network.spec.action.blank.dtype)

    @torch_defaults()
    def compile(self) -> None:
        """Sample natively from now on, unless the network leaves operations to torch."""
        if not self._is_altered:
            (self._ways.get(True) or self.prepare(True)).compile()

    @torch_defaults()
    def prepare(self, sampling: bool) -> "_Acting":
        """Record the network ahead of the first `act`.

        The result's `problem` says if acting is slow.
        """
        way = self._ways[sampling] = _Acting(self._network, self._seen, self._carry, sampling)
        return way

    @torch_defaults()
    @torch.no_grad()
    def _act_plainly(
        self, rng: np.random.Generator | None, pink: PinkNoise | None
    ) -> list[np.ndarray]:
        seen = {name: stacks.clone() for name, stacks in self._seen.items()}  # It may keep them.
        with self.state.in_use(), _own_generators(rng):
            outputs = self._network(seen, pink or (rng and LiveNoise(rng)), self._carry.clone())
        return [np.asarray(each) for each in outputs]


def _own_generators(rng: np.random.Generator | None) -> AbstractContextManager[None]:
    """Keep a network's draws on the global generators apart from those of the environments."""
    return seeded_globals(int(rng.integers(1 << 62))) if rng else nullcontext()


class _Acting:
    """The network as a recorded program over these inputs, unless it has a `problem`."""

    def __init__(
        self, network: PolicyNetwork, seen: dict[str, Tensor], carry: Tensor, sampling: bool
    ) -> None:
        def forward() -> tuple[Tensor, ...]:
            return tuple(network(dict(seen), DrawnNoise(drawn) if sampling else None, carry))

        def quickly() -> list[np.ndarray]:
            program.run()
            return outputs

        self.run: Callable[[], list[np.ndarray]] = quickly
        self.refresh: Callable[[], None] = lambda: None
        self.problem: str | None = None
        self.draws_on_torch = False
        self._network, self._forward, self._inputs = network, forward, [*seen.values(), carry]
        rehearsal = RehearsalNoise()
        try:
            with self._trying() as snapshot:
                draws, torchs_draws = global_generators(), torch.get_rng_state()
                network(dict(seen), rehearsal if sampling else None, carry)
                self.draws_on_torch = not torch.equal(torch.get_rng_state(), torchs_draws)
                if snapshot and (changed := snapshot.alteration()):
                    raise Unrecordable(f"it changes {changed}")
                if global_generators() != draws:
                    raise Unrecordable("it draws on numpy's or Python's generator")
            drawn = [tensor.clone() for tensor in rehearsal.draw(np.random.default_rng(0))]
            with self._trying():
                # A score should not depend on how many episodes were played at once.
                weights = [*network.parameters(), *network.buffers()]
                program = Program(forward, weights, by_row=not sampling)
            self._outputs = outputs = [tensor.numpy() for tensor in program.outputs]
            program.refresh()
            self._compare(quickly)
        except Unrecordable as reason:
            self.problem = str(reason)
        except Exception as error:  # Real observations will show whether the network is at fault.
            self.problem = f"it fails on made-up observations ({summarize(error)})"
        else:
            self.refresh, self.requests = program.refresh, rehearsal.requests
            self.noise = list(zip(rehearsal.drawers, (x.numpy() for x in drawn), strict=True))

    def compile(self) -> None:
        if self.problem:
            return
        outputs = [torch.from_numpy(values.copy()) for values in self._outputs]

        def act() -> None:
            for output, values in zip(outputs, self._forward(), strict=True):
                output.copy_(values)

        def natively() -> list[np.ndarray]:
            call()
            return arrays

        with self._trying():
            self._native = NativeFunction(act, [], [])
        if not self._native.left_to_torch:
            self._native.link(Library(self._native.kernels).build())
            call, arrays = self._native.as_call(), [output.numpy() for output in outputs]
            if self._network.has_users_code:
                self._compare(natively)
            self.run, self.refresh = natively, lambda: None

    @contextmanager
    def _trying(self) -> Iterator[Snapshot | None]:
        """Undo what this block does to the inputs, to the generators and to a user's network."""
        held = [tensor.clone() for tensor in self._inputs]
        with state_of(self._network).in_use(), seeded_globals(0), torch.no_grad():
            snapshot = Snapshot(self._network) if self._network.has_users_code else None
            try:
                yield snapshot
            finally:
                if snapshot:
                    snapshot.revert()
                for tensor, values in zip(self._inputs, held, strict=True):
                    tensor.copy_(values)

    def _compare(self, quickly: Callable[[], list[np.ndarray]]) -> None:
        """Try it on other inputs than the recorded ones, which shows any that were built in."""
        results = []
        for run in (lambda: [tensor.numpy() for tensor in self._forward()], quickly):
            with self._trying():
                for tensor in self._inputs:
                    tensor.copy_(2 * torch.rand(tensor.shape))
                results.append(np.concatenate([values.ravel() for values in run()]))
        # Rounding may tip a near tie between two discrete actions.
        if np.isclose(results[0], results[1], rtol=1e-3, atol=1e-4, equal_nan=True).mean() < 0.99:
            raise Unrecordable("it does not give the same result twice")
