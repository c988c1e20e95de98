"""Batches of transitions or of sequences, for an off-policy algorithm."""

import functools
from typing import Any

import numpy as np
import torch
from numpy.random import default_rng
from torch.utils._pytree import tree_structure

from rlrun.algos import takes_bytes
from rlrun.algos.base import Algorithm, QLearningConfig
from rlrun.compile.blocks import BLOCK_BYTES, Block
from rlrun.compile.rehearsal import Rehearsal, UpdateModule
from rlrun.config.schedule import Schedule
from rlrun.config.schema import OffPolicyConfig
from rlrun.data.batches import Batch, History
from rlrun.data.spec import COST, Arrays
from rlrun.data.values import thaw
from rlrun.envs.opening import index_of, open_batch
from rlrun.envs.task import Task
from rlrun.errors import RunError
from rlrun.formats.storage import under_prefix, with_prefix
from rlrun.nets.features import BatchFeatures
from rlrun.replay.hindsight import Hindsight
from rlrun.replay.priorities import sequence_errors
from rlrun.replay.rings import Window
from rlrun.seeds import Stream, derive
from rlrun.store.actor_state import EnvCall
from rlrun.system.process_state import preserved
from rlrun.workers.bonus import BONUS
from rlrun.workers.exchange import Exchange
from rlrun.workers.feeds import Blocks, Feed, made_up_observations, to_tensors
from rlrun.workers.replay_source import Source
from rlrun.workers.return_length import ReturnLength
from rlrun.workers.return_scale import ReplayScale

_DATASET = "kept/"


class ReplayFeed(Feed):
    def __init__(
        self,
        task: Task,
        schedule: Schedule,
        exchange: Exchange,
        algorithm: Algorithm,
        features: BatchFeatures,
    ) -> None:
        super().__init__(task, schedule, exchange)
        assert isinstance(task.config.algo, OffPolicyConfig)
        self._algo, self._dataset, config = task.config.algo, exchange.dataset, task.config
        self.update = UpdateModule(algorithm, features, takes_bytes(self._algo))
        hindsight, self._goal_env = None, None
        if config.replay.her:
            seed, index = derive(config.seed, Stream.PROBE), index_of(config, "hindsight")
            with preserved():
                self._goal_env = goal_env = open_batch(task, [seed], first_index=index)
                goal_env.reset({0: seed})  # Its goal functions may use what `reset` sets up.
            hindsight = Hindsight(config.replay.her, config.replay.her_goals, goal_env.simulator)
        self._checked_hindsight = hindsight
        self._sources: dict[str, Source] = {}  # By the prefix of their priorities in a checkpoint.
        if draws := config.batch_draws - config.demo_draws:
            self._sources[""] = Source(task, self._rings, draws, hindsight)
        if dataset := exchange.dataset:
            self._sources[_DATASET] = Source(task, dataset, config.demo_draws, hindsight)
            self._sources[_DATASET].open(dataset.window)
        self._length = ReturnLength(task.spec.action)
        if config.replay.n_step == "auto":
            self._parts["length/"] = self._length
        self._scales: dict[str, ReplayScale] = {}  # By column.
        if isinstance(self._algo, QLearningConfig) and self._algo.scale_rewards:
            scale = functools.partial(ReplayScale, exchange.rings, self._algo.gamma)
            self._scales["reward"] = self._parts["scale/"] = scale(self._reward_weights)
            if self.multiplier:
                self._scales[COST] = self._parts["cost_scale/"] = scale(np.ones(1), COST)
        self._layout: Any = None  # Of a batch, which is the same every time.
        draw_bytes = sum(each.nbytes for each in _leaves(self._made_up(1, default_rng(0))))
        self._block_size = max(1, BLOCK_BYTES // (draw_bytes * config.batch_draws))

    @property
    def reward_scale(self) -> float:
        return 1 / float(self._scales["reward"].unit) if self._scales else 1.0

    def call_env(self, env_calls: list[EnvCall]) -> None:
        """Pass callbacks' calls to hindsight's environment, which must reward as the actors' do."""
        if self._goal_env and env_calls:
            self._checked_hindsight = None  # Episodes under way keep their earlier rewards.
            with preserved():
                for call in env_calls:
                    self._goal_env.call(0, call.method, *thaw(call.arguments))

    def close(self) -> None:
        if self._goal_env:
            self._goal_env.close()

    def rehearsal(self, twin: Algorithm) -> Rehearsal:
        module = UpdateModule(twin, self._twins_features(), takes_bytes(self._algo))
        return Rehearsal(module, functools.partial(self._made_up, self._config.batch_draws))

    def blocks(
        self, round_: int, new: Window, carry: np.ndarray, rng: np.random.Generator
    ) -> Blocks:
        rows = Window.newest(new.heads, self._schedule.kept_rows)
        if collected := self._sources.get(""):
            collected.open(rows)
            if self._checked_hindsight:
                self._checked_hindsight.check_rewards(self._rings, new)
        n_step = self._n_step(round_, new if round_ else rows)
        for source in self._sources.values():
            source.sum_over(n_step)
        for scale in self._scales.values():
            if self._dataset and not round_:
                scale.observe_all(self._dataset)
            scale.observe(new if round_ else rows)  # With any that were loaded.
        units = {name: float(scale.unit) for name, scale in self._scales.items()}
        reward_weights = self._reward_weights / (unit := units.pop("reward", 1))
        owed = self._schedule.updates_owed(round_, self._algo.updates_per_step)
        if self._spec.agents and self._sources[""].is_empty:  # Its agents have yet to join.
            return
        beta = self._config.replay.beta
        beta += (1 - beta) * self._schedule.progress(round_)

        def draw(source: Source, batches: int) -> list[np.ndarray]:
            drawn: Any = source.draw(batches, beta, rng)
            columns = drawn.columns | {name: drawn.columns[name] / units[name] for name in units}
            rewards = drawn.rewards * reward_weights
            if self.bonus and BONUS in columns:  # The parts of a vector reward share it equally.
                share = self.bonus.weight / unit / rewards.shape[1]
                rewards += share * columns.pop(BONUS)[:, None]
            drawn = drawn._replace(rewards=rewards, columns=self._with_multiplier(columns))
            self._layout = self._layout or tree_structure(drawn)
            return [array.reshape(batches, -1, *array.shape[1:]) for array in _leaves(drawn)]

        for done in range(0, owed, self._block_size):
            batches = min(self._block_size, owed - done)
            parts = [draw(source, batches) for source in self._sources.values()]
            arrays = parts[0] if len(parts) == 1 else map(_side_by_side, *parts)
            if (
                errors := (yield Block([*map(torch.from_numpy, arrays)], self._layout))
            ) is not None:
                self._give_back(errors)

    def state(self) -> Arrays:
        state = super().state()
        if self.bonus:
            state |= with_prefix(BONUS, self.bonus.kept(self._schedule.kept_rows))
        for prefix, source in self._sources.items():
            if source.priorities:
                state |= {prefix + k: values for k, values in source.priorities.state().items()}
        return state

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        if self.bonus and state:
            self.bonus.restore(under_prefix(BONUS, state))
        for prefix, source in self._sources.items():
            if source.priorities and state:
                own = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
                source.priorities.restore(own)

    def _n_step(self, round_: int, unseen: Window) -> int:
        if (n_step := self._config.replay.n_step) != "auto":
            return n_step
        if self._dataset and not round_:
            for rows in self._dataset.in_pieces():
                self._length.observe(self._dataset, rows)
        self._length.observe(self._rings, unseen)
        return int(self._length.steps)

    def _give_back(self, errors: np.ndarray) -> None:
        """Pass each update's priorities, one for each step or sequence, to their sources."""
        draws, length = self._config.batch_draws, self._config.replay.sequence or 1
        if errors.shape[1] not in (draws, draws * length):
            raise RunError(
                f'The "priority" of {self._algo.name} has {errors.shape[1]} values, and its '
                f"batch has {draws * length} steps."
            )
        errors = errors.reshape(len(errors), draws, -1)
        errors = sequence_errors(errors) if errors.shape[2] > 1 else errors[..., 0]
        for source in self._sources.values():
            errors = source.give_back(errors)

    def _made_up(self, draws: int, rng: np.random.Generator) -> Batch:
        spec, length = self._spec, self._config.replay.sequence
        count = draws * (length or 1)
        before, after = (made_up_observations(spec, count, rng) for _ in range(2))
        rewards = rng.standard_normal((count, spec.reward_size), "float32")
        discount = (self._algo.gamma * (np.arange(count) % 8 < 7)).astype("float32")
        weight = 1 - rng.random(count, "float32") / 2
        action, columns = spec.action.sample(rng, count, None), self._made_up_columns((count,), rng)
        batch = Batch(*to_tensors((before, action, rewards, discount, after, weight, columns)))
        if not length:
            return batch
        burn_in = self._config.replay.burn_in or 0
        earlier = made_up_observations(spec, draws * burn_in, rng) if burn_in else {}
        first = rng.random((draws, burn_in + length)) < 0.1
        reach = np.minimum(np.arange(length) + rng.integers(2, size=(draws, length)), length - 1)
        return batch._replace(history=History(*to_tensors((earlier, first, reach))))


def _leaves(tree: Any) -> list[Any]:
    """List the arrays in tuples and dicts, in the order of torch's much slower `tree_leaves`."""
    if not isinstance(tree, tuple | dict):
        return [tree]
    branches = tree.values() if isinstance(tree, dict) else tree
    return [leaf for branch in branches for leaf in _leaves(branch)]


def _side_by_side(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, axis=1)
