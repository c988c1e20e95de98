"""Minibatches for an on-policy algorithm."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from rlrun.algos import takes_bytes
from rlrun.algos.base import Algorithm
from rlrun.compile.updater import UpdateModule
from rlrun.config.schedule import Schedule
from rlrun.config.schema import OnPolicyConfig
from rlrun.core.batches import Observation, Rollout
from rlrun.core.discounting import discounted_sums
from rlrun.core.spec import Arrays
from rlrun.envs.task import Task
from rlrun.nets.encoders import IMAGES_IN_A_GPUS_PIECE
from rlrun.nets.normalizer import Normalizer
from rlrun.policy.network import PolicyNetwork, load_arrays, to_arrays
from rlrun.replay.rings import Window
from rlrun.replay.sampler import Sampler
from rlrun.workers.exchange import Exchange
from rlrun.workers.feeds import BLOCK_BYTES, Blocks, blank_observations, to_tensors

_REWARD_LIMIT = 10.0
_ROWS_IN_A_PIECE = 16


class RewardScaler(nn.Module):
    """Divides rewards by the running std of the discounted return."""

    running: Tensor

    def __init__(self, envs: int, gamma: float) -> None:
        super().__init__()
        self.gamma, self.returns = gamma, Normalizer(())
        self.register_buffer("running", torch.zeros(envs, dtype=torch.float64))

    def forward(self, rewards: np.ndarray, first: np.ndarray) -> np.ndarray:
        """Both are [envs, steps]."""
        returns, kept = rewards.T.astype("float64", order="C"), self.gamma * ~first.T
        running = self.running.numpy()
        returns[0] += kept[0] * running
        returns = discounted_sums(returns, kept)
        running[:] = returns[-1]
        self.returns.update(returns)
        return np.asarray(rewards * float(self.returns.scale)).clip(-_REWARD_LIMIT, _REWARD_LIMIT)


class RolloutFeed:
    def __init__(
        self,
        task: Task,
        schedule: Schedule,
        exchange: Exchange,
        algorithm: Algorithm,
        device: torch.device,
    ) -> None:
        assert isinstance(task.config.algo, OnPolicyConfig)
        self._algo, self._spec, self._device = task.config.algo, task.spec, device
        self._schedule, self._exchange, self._algorithm = schedule, exchange, algorithm
        self._shape = (schedule.envs, schedule.actors.steps)
        self.update: nn.Module = UpdateModule(algorithm, None)
        self._sampler = Sampler(exchange.rings, task.spec.depths)
        self._reward_weights = np.array(task.config.reward_weights or 1, "float32")
        self._scaler = RewardScaler(schedule.envs, self._algo.gamma)
        # The actor and the statistics that collected a round, however far learning has got since.
        self._behaviour = PolicyNetwork(task.config, task.spec).to(self._device)
        self._behaviour_weights = self._behaviour.state_dict()
        self._normalized: Observation = {}

    def example(self) -> Any:
        spec, shape, never = self._spec, self._shape, np.zeros(self._shape, bool)
        data = self._prepare(
            observation=blank_observations(spec, never.size),
            action=np.zeros((*shape, spec.action.size), spec.action.blank.dtype),
            reward=np.zeros(shape, "float32"),
            first=never,
            terminal=never,
            cut=never | (np.arange(shape[1]) == shape[1] - 1),
            cut_observation=blank_observations(spec, shape[0]),
            carry=np.zeros((shape[0], self._behaviour.carry_size), "float32"),
        )
        return tree_map(lambda block: block[0], next(self._epoch(data, np.random.default_rng(0))))

    def blocks(
        self, round_: int, new: Window, carry: np.ndarray, rng: np.random.Generator
    ) -> Blocks:
        weights = self._exchange.weights(self._schedule.version(round_))
        for name, tensor in self._behaviour_weights.items():
            tensor.copy_(torch.from_numpy(weights[name]))
        rings, (ring, index) = self._exchange.rings, new.indices()
        steps = np.flatnonzero(rings.take("t", rings.slots(ring, index)))
        # Copies of a vector that resets in the next step may have taken more than their share.
        firsts = ring[steps].searchsorted(np.arange(self._shape[0]))
        taken = steps[(firsts[:, None] + np.arange(self._shape[1])).ravel()]
        ring, index = ring[taken], index[taken]
        slots = rings.slots(ring, index).reshape(self._shape)
        first, cut = rings.take("t", slots) == 1, rings.take("last", slots)
        cut[:, -1] = True
        reward = (rings.take("reward", slots) * self._reward_weights).sum(axis=-1)
        data = self._prepare(
            observation=self._sampler.observe(ring, index - 1),
            action=rings.take("action", slots),
            reward=self._scaler(reward, first) if self._algo.scale_rewards else reward,
            first=first,
            terminal=rings.take("terminal", slots),
            cut=cut,
            cut_observation=self._sampler.observe(ring[cut.ravel()], index[cut.ravel()]),
            carry=carry,
        )
        for _ in range(self._algo.epochs):
            yield from self._epoch(data, rng)

    def state(self) -> Arrays:
        return to_arrays(self._scaler)

    def restore(self, state: Arrays) -> None:
        if state:
            load_arrays(self._scaler, state)

    @torch.no_grad()
    def _prepare(self, **arrays: Any) -> Any:
        """From the fields of a `Rollout`, whose observations are still raw and flat."""
        raw = Rollout(**to_tensors(arrays, self._device))
        features = functools.partial(self._behaviour.features, keeps_bytes=takes_bytes(self._algo))
        see = self._normalize_images if self._behaviour.features.pixels else features
        seen = tree_map(lambda part: part.unflatten(0, self._shape), see(raw.observation))
        rollout = raw._replace(observation=seen, cut_observation=features(raw.cut_observation))
        return self._algorithm.prepare(rollout, self._behaviour.actor)

    def _normalize_images(self, raw: Observation) -> Observation:
        """In pieces, into the same memory every round: so many floats are slow to allocate."""
        count = self._schedule.round_steps
        size = _ROWS_IN_A_PIECE if self._device.type == "cpu" else IMAGES_IN_A_GPUS_PIECE
        for start in range(0, count, size):
            rows = slice(start, start + size)
            for name, part in self._behaviour.features(
                {k: v[rows] for k, v in raw.items()}
            ).items():
                if name not in self._normalized:
                    self._normalized[name] = part.new_empty(count, *part.shape[1:])
                self._normalized[name][rows] = part
        return self._normalized

    def _epoch(self, data: Any, rng: np.random.Generator) -> Blocks:
        """Equal minibatches of shuffled rows. The last is filled up from the first."""
        rows = len((tensors := tree_leaves(data))[0])
        size = min(rows, max(1, self._algo.batch_size * rows // self._schedule.round_steps))
        order = np.resize(rng.permutation(rows), (-(-rows // size), size))
        at_once = max(1, BLOCK_BYTES * rows // (size * sum(tensor.nbytes for tensor in tensors)))
        for start in range(0, len(order), at_once):
            yield tree_map(functools.partial(_rows_of, order=order[start : start + at_once]), data)


def _rows_of(tensor: Tensor, order: np.ndarray) -> Tensor:
    if tensor.is_cpu:  # numpy gathers short rows several times faster.
        return torch.from_numpy(tensor.numpy().take(order, axis=0))
    return tensor[torch.from_numpy(order).to(tensor.device, non_blocking=True)]
