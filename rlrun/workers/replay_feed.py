"""Batches for an off-policy algorithm."""

from typing import Any

import numpy as np
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

from rlrun.algos import takes_bytes
from rlrun.algos.base import Algorithm, QLearningConfig
from rlrun.compile.updater import UpdateModule
from rlrun.config.schedule import Schedule
from rlrun.config.schema import OffPolicyConfig
from rlrun.core.batches import Batch
from rlrun.core.process_state import preserved
from rlrun.core.seeds import Stream, derive
from rlrun.core.spec import Arrays
from rlrun.core.storage import under_prefix, with_prefix
from rlrun.envs.opening import index_of, open_batch
from rlrun.envs.task import Task
from rlrun.nets.features import Features
from rlrun.policy.network import load_arrays, to_arrays
from rlrun.replay.hindsight import Hindsight
from rlrun.replay.priorities import Priorities, importance_weights
from rlrun.replay.rings import Rings, Window
from rlrun.replay.sampler import Sampler
from rlrun.workers.feeds import BLOCK_BYTES, Blocks, blank_observations, to_tensors
from rlrun.workers.return_scale import ReturnScale


class ReplayFeed:
    def __init__(
        self, task: Task, schedule: Schedule, rings: Rings, algorithm: Algorithm, features: Features
    ) -> None:
        assert isinstance(task.config.algo, OffPolicyConfig)
        self._config, self._spec, self._schedule = task.config, task.spec, schedule
        self._algo, self._rings, replay = task.config.algo, rings, task.config.replay
        self.update: nn.Module = UpdateModule(algorithm, features, takes_bytes(self._algo))
        hindsight, self.goal_env = None, None
        if replay.her:
            seed, index = derive(task.config.seed, Stream.PROBE), index_of(task.config, "hindsight")
            with preserved():
                self.goal_env = goal_env = open_batch(task, [seed], first_index=index)
                goal_env.reset({0: seed})  # Its goal functions may use what `reset` sets up.
            hindsight = Hindsight(replay.her, replay.her_goals, goal_env.simulator)
        self._sampler = Sampler(rings, task.spec.depths, self._algo.gamma, replay.n_step, hindsight)
        self._priorities = Priorities(rings, replay.alpha) if replay.prioritized else None
        self._reward_weights = np.array(task.config.reward_weights or 1, "float32")
        self._scale = None
        if isinstance(self._algo, QLearningConfig) and self._algo.scale_rewards:
            self._scale = ReturnScale(rings, self._algo.gamma, self._reward_weights)
        batch_bytes = sum(tensor.nbytes for tensor in tree_leaves(self.example()))
        self._block_size = max(1, BLOCK_BYTES // batch_bytes)

    def example(self) -> Batch:
        count, spec = self._algo.batch_size, self._spec
        observation, ones = blank_observations(spec, count), np.ones(count, "float32")
        action = np.zeros((count, spec.action.size), spec.action.blank.dtype)
        rewards = np.zeros((count, spec.reward_size), "float32")
        return self._batch(observation, action, rewards, ones, observation, ones)

    def blocks(
        self, round_: int, new: Window, carry: np.ndarray, rng: np.random.Generator
    ) -> Blocks:
        rows = Window.newest(new.heads, self._schedule.kept_rows)
        steps = self._sampler.steps_in(rows)
        if self._priorities:
            self._priorities.follow(steps)
        reward_weights = self._reward_weights
        if self._scale:
            self._scale.observe(new if round_ else rows)  # With any that were loaded.
            reward_weights = reward_weights / float(self._scale.unit)
        owed = self._schedule.updates_owed(round_, self._algo.updates_per_step)
        beta = self._config.replay.beta
        beta += (1 - beta) * self._schedule.progress(round_)
        for done in range(0, owed, self._block_size):
            shape = (min(self._block_size, owed - done), self._algo.batch_size)
            count = shape[0] * shape[1]
            if self._priorities:
                ring, index, priorities = self._priorities.draw(count, rng)
                weights = importance_weights(priorities.reshape(shape), beta).ravel()
            else:
                ring, index = self._sampler.uniform(steps, count, rng)
                weights = np.ones(count, "float32")
            drawn = self._sampler.gather(rows, ring, index, rng)
            action = self._rings.take("action", drawn.slots)
            rewards = drawn.reward * reward_weights
            flat = self._batch(
                drawn.observation, action, rewards, drawn.discount, drawn.next_observation, weights
            )
            errors = yield _split(flat, shape)
            if self._priorities and errors is not None:
                self._priorities.update(ring, index, errors.ravel())

    def state(self) -> Arrays:
        scale = with_prefix("scale", to_arrays(self._scale)) if self._scale else {}
        return scale | (self._priorities.state() if self._priorities else {})

    def restore(self, state: Arrays) -> None:
        if self._priorities and state:
            self._priorities.restore(state)
        if self._scale and state:
            load_arrays(self._scale, under_prefix("scale", state))

    def _batch(self, *arrays: Any) -> Batch:
        return Batch(*to_tensors(arrays, self._config.device))


def _split(batch: Batch, shape: tuple[int, int]) -> Any:
    return tree_map(lambda tensor: tensor.unflatten(0, shape), batch)
