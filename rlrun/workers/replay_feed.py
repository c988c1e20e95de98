"""Batches for an off-policy algorithm."""

import functools
import math
from typing import Any

import numpy as np
from numpy.random import default_rng
from torch.utils._pytree import tree_leaves, tree_map

from rlrun.algos import takes_bytes
from rlrun.algos.base import Algorithm, QLearningConfig
from rlrun.compile.rehearsal import Rehearsal, UpdateModule
from rlrun.config.schedule import Schedule
from rlrun.config.schema import OffPolicyConfig
from rlrun.data.batches import Batch
from rlrun.data.spec import Arrays
from rlrun.data.values import thaw
from rlrun.envs.opening import index_of, open_batch
from rlrun.envs.task import Task
from rlrun.formats.storage import under_prefix, with_prefix
from rlrun.nets.features import Features
from rlrun.policy.network import load_arrays, to_arrays
from rlrun.replay.hindsight import Hindsight
from rlrun.replay.priorities import Priorities, importance_weights
from rlrun.replay.rings import Rings, Window
from rlrun.replay.sampler import Sampler
from rlrun.seeds import Stream, derive
from rlrun.store.actor_state import EnvCall
from rlrun.system.process_state import preserved
from rlrun.workers.exchange import Exchange
from rlrun.workers.feeds import BLOCK_BYTES, Blocks, made_up_observations, to_tensors
from rlrun.workers.return_scale import ReplayScale

_DATASET = "kept/"


class _Source:
    """Rings that give `share` steps of each batch."""

    def __init__(self, task: Task, rings: Rings, share: int, hindsight: Hindsight | None) -> None:
        self._rings, self._share, replay = rings, share, task.config.replay
        gamma = task.config.algo.gamma
        self._sampler = Sampler(rings, task.spec.depths, gamma, replay.n_step, hindsight)
        self.priorities = Priorities(rings, replay.alpha) if replay.prioritized else None

    def open(self, rows: Window) -> None:
        self._rows, self._steps = rows, self._sampler.steps_in(rows)
        if self.priorities:
            self.priorities.follow(self._steps)

    def draw(self, batches: int, beta: float, rng: np.random.Generator) -> Any:
        """Draw the fields of a `Batch`, as arrays [batches, share, ...]."""
        count = math.prod(shape := (batches, self._share))
        if self.priorities:
            ring, index, priorities = self.priorities.draw(count, rng)
            weights = importance_weights(priorities.reshape(shape), beta).ravel()
        else:
            ring, index = self._sampler.uniform(self._steps, count, rng)
            weights = np.ones(count, "float32")
        self._drawn, drawn = (ring, index), self._sampler.gather(self._rows, ring, index, rng)
        action = self._rings.take("action", drawn.slots)
        flat = drawn.observation, action, drawn.reward, drawn.discount, drawn.next_observation
        return tree_map(lambda array: array.reshape(*shape, *array.shape[1:]), (*flat, weights))

    def give_back(self, errors: np.ndarray) -> np.ndarray:
        """Update the priorities from the first columns of `errors`, and return the others."""
        if self.priorities:
            self.priorities.update(*self._drawn, errors[:, : self._share].ravel())
        return errors[:, self._share :]


class ReplayFeed:
    def __init__(
        self,
        task: Task,
        schedule: Schedule,
        exchange: Exchange,
        algorithm: Algorithm,
        features: Features,
    ) -> None:
        assert isinstance(task.config.algo, OffPolicyConfig)
        self._config, self._spec, self._schedule = task.config, task.spec, schedule
        self._algo, self._dataset, replay = task.config.algo, exchange.dataset, task.config.replay
        self._rings = exchange.rings
        self.update = UpdateModule(algorithm, features, takes_bytes(self._algo))
        hindsight, self.goal_env = None, None
        if replay.her:
            seed, index = derive(task.config.seed, Stream.PROBE), index_of(task.config, "hindsight")
            with preserved():
                self.goal_env = goal_env = open_batch(task, [seed], first_index=index)
                goal_env.reset({0: seed})  # Its goal functions may use what `reset` sets up.
            hindsight = Hindsight(replay.her, replay.her_goals, goal_env.simulator)
        self._checked_hindsight = hindsight
        self._sources: dict[str, _Source] = {}  # By the prefix of their priorities in a checkpoint.
        if share := self._algo.batch_size - task.config.demo_rows:
            self._sources[""] = _Source(task, exchange.rings, share, hindsight)
        if dataset := exchange.dataset:
            self._sources[_DATASET] = _Source(task, dataset, task.config.demo_rows, hindsight)
            self._sources[_DATASET].open(dataset.window)
        self._reward_weights = np.array(task.config.reward_weights or 1, "float32")
        self._scale = None
        if isinstance(self._algo, QLearningConfig) and self._algo.scale_rewards:
            self._scale = ReplayScale(exchange.rings, self._algo.gamma, self._reward_weights)
        row_bytes = sum(each.nbytes for each in tree_leaves(self._made_up(1, default_rng(0))))
        self._block_size = max(1, BLOCK_BYTES // (row_bytes * self._algo.batch_size))

    def call_env(self, env_calls: list[EnvCall]) -> None:
        """Pass callbacks' calls to hindsight's environment, which must reward as the actors' do."""
        if self.goal_env and env_calls:
            self._checked_hindsight = None  # Episodes under way keep their earlier rewards.
            with preserved():
                for call in env_calls:
                    self.goal_env.call(0, call.method, *thaw(call.arguments))

    def rehearsal(self, twin: Algorithm) -> Rehearsal:
        features = Features(self._spec, self._config.obs, bool(self._algo.encoder))
        module = UpdateModule(twin, features, takes_bytes(self._algo))
        return Rehearsal(module, functools.partial(self._made_up, self._algo.batch_size))

    def blocks(
        self, round_: int, new: Window, carry: np.ndarray, rng: np.random.Generator
    ) -> Blocks:
        rows = Window.newest(new.heads, self._schedule.kept_rows)
        if collected := self._sources.get(""):
            collected.open(rows)
            if self._checked_hindsight:
                self._checked_hindsight.check_rewards(self._rings, new)
        reward_weights = self._reward_weights
        if self._scale:
            if self._dataset and not round_:
                self._scale.observe_all(self._dataset)
            self._scale.observe(new if round_ else rows)  # With any that were loaded.
            reward_weights = reward_weights / float(self._scale.unit)
        owed = self._schedule.updates_owed(round_, self._algo.updates_per_step)
        beta = self._config.replay.beta
        beta += (1 - beta) * self._schedule.progress(round_)
        for done in range(0, owed, self._block_size):
            batches = min(self._block_size, owed - done)
            parts = [source.draw(batches, beta, rng) for source in self._sources.values()]
            observation, action, rewards, *rest = tree_map(_side_by_side, *parts)
            errors = yield self._batch(observation, action, rewards * reward_weights, *rest)
            for source in self._sources.values():
                errors = None if errors is None else source.give_back(errors)

    def state(self) -> Arrays:
        state = with_prefix("scale", to_arrays(self._scale)) if self._scale else {}
        for prefix, source in self._sources.items():
            if source.priorities:
                state |= {prefix + k: values for k, values in source.priorities.state().items()}
        return state

    def restore(self, state: Arrays) -> None:
        for prefix, source in self._sources.items():
            if source.priorities and state:
                own = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
                source.priorities.restore(own)
        if self._scale and state:
            load_arrays(self._scale, under_prefix("scale", state))

    def _made_up(self, count: int, rng: np.random.Generator) -> Batch:
        spec = self._spec
        before, after = (made_up_observations(spec, count, rng) for _ in range(2))
        rewards = rng.standard_normal((count, spec.reward_size), "float32")
        discount = (self._algo.gamma * (np.arange(count) % 8 < 7)).astype("float32")
        weight = 1 - rng.random(count, "float32") / 2
        action = spec.action.sample(rng, count, None)
        return self._batch(before, action, rewards, discount, after, weight)

    def _batch(self, *arrays: Any) -> Batch:
        return Batch(*to_tensors(arrays))


def _side_by_side(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
