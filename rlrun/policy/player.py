"""Playing a network through episodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.compile.tracing import trace
from rlrun.core.spec import Arrays
from rlrun.envs.environment import Row
from rlrun.nets.noise import DrawnNoise, Noise, RehearsalNoise
from rlrun.policy.network import PolicyNetwork


class Player:
    """A network in several episodes at once, with what it remembers of each."""

    def __init__(self, network: PolicyNetwork, count: int) -> None:
        self._network, spec = network.requires_grad_(False), network.spec
        self.seen: Arrays = {
            name: np.zeros((count, depth, *spec.fields[name].shape), spec.fields[name].dtype)
            for name, depth in spec.depths.items()
        }
        self._stacks = [(name, stacks, stacks.shape[1] > 1) for name, stacks in self.seen.items()]
        self.carry = np.zeros((count, network.carry_size), "float32")
        self._inputs = [torch.from_numpy(array) for array in (*self.seen.values(), self.carry)]
        # As inputs, since a trace would take the weights for constants.
        self._inputs += [*network.parameters(), *network.buffers()]
        self._traced: dict[bool, tuple[Callable[..., Any], RehearsalNoise]] = {}

    def see(self, index: int, row: Row) -> None:
        """Take in an episode's next row. Its first row wipes what was remembered."""
        opens = row["t"] == 0
        for name, stacks, is_deep in self._stacks:
            if is_deep and not opens:
                stacks[index, :-1] = stacks[index, 1:]
                stacks[index, -1] = row[name]
            else:
                stacks[index] = row[name]
        if opens:
            self.carry[index] = 0

    def act(self, rng: np.random.Generator | None) -> np.ndarray:
        """An action for each episode: sampled with `rng`, or else the most likely one."""
        sampling = rng is not None
        if sampling not in self._traced:
            self._traced[sampling] = self._trace(sampling)
        function, rehearsal = self._traced[sampling]
        actions, carry = function(*self._inputs, *(rehearsal.draw(rng) if rng else ()))
        if self.carry.size:
            self.carry[:] = carry.numpy()
        return np.array(actions.numpy())

    def _trace(self, sampling: bool) -> tuple[Callable[..., Any], RehearsalNoise]:
        def act(noise: Noise, *inputs: Tensor) -> Any:
            raw = dict(zip(self.seen, inputs, strict=False))
            return self._network(raw, noise if sampling else None, inputs[len(raw)])

        count, rehearsal = len(self._inputs), RehearsalNoise()
        act(rehearsal, *self._inputs)
        example = self._inputs + rehearsal.draw(np.random.default_rng(0))
        traced = trace(lambda *inputs: act(DrawnNoise(inputs[count:]), *inputs[:count]), example)
        return traced, rehearsal
