"""The two ways in which rows reach an update: sampled from the replay, or as the round's rollout."""

from collections.abc import Generator
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.core.batches import Batch, Rollout, list_tensors, map_tensors
from rlrun.core.config import OffPolicyConfig, OnPolicyConfig
from rlrun.core.schedule import Schedule
from rlrun.core.seeds import Role, derive
from rlrun.core.spec import Arrays
from rlrun.envs.environment import Environment, Task
from rlrun.nets.features import Features
from rlrun.nets.noise import Noise
from rlrun.nets.normalizer import Normalizer
from rlrun.replay.hindsight import Hindsight
from rlrun.replay.priorities import Priorities, importance_weights
from rlrun.replay.rings import Window
from rlrun.replay.sampler import Sampler, Steps
from rlrun.runs.policy import Network, load_arrays, to_arrays
from rlrun.workers.exchange import Exchange

# Batches are gathered many at a time, which spreads numpy's overhead, up to about this size.
_BLOCK_BYTES = 4_000_000
_REWARD_LIMIT = 10.0

# Yields blocks [updates, batch, ...], and is sent the priorities that each one earned.
Blocks = Generator[Any, np.ndarray | None, None]


class Update(nn.Module):
    """The function that is compiled. With `features`, its batches hold raw observations."""

    def __init__(self, algorithm: Any, features: Features | None) -> None:
        super().__init__()
        self.algorithm, self.features = algorithm, features

    def forward(self, batch: Any, noise: Noise, progress: Tensor) -> Any:
        if self.features:
            batch = batch._replace(
                observation=self.features(batch.observation),
                next_observation=self.features(batch.next_observation),
            )
        return self.algorithm.update(batch, noise, progress)


class Feed(Protocol):
    update: Update

    def example(self) -> Any:
        """A batch of the right shapes."""

    def blocks(
        self, round_: int, new: Window, carry: np.ndarray, rng: np.random.Generator
    ) -> Blocks:
        """The batches that a round earns. `new` are its rows, and `carry` the state it began in."""

    def state(self) -> Arrays: ...

    def restore(self, state: Arrays) -> None: ...


class _Rows:
    """What both feeds need to turn rows into tensors."""

    def __init__(self, task: Task, schedule: Schedule, exchange: Exchange) -> None:
        self._config, self._spec, self._schedule = task.config, task.spec, schedule
        self._exchange, self._rings = exchange, exchange.rings
        self._reward_weights = np.array(task.config.reward_weights or 1, "float32")

    def _tensors(self, arrays: Any, *shape: int) -> Any:
        """Arrays [count, ...] as tensors [*shape, ...] on the learner's device."""
        device = self._config.device
        return map_tensors(
            lambda x: torch.from_numpy(x.reshape(*shape, *x.shape[1:])).to(device), arrays
        )

    def _blanks(self, count: int) -> tuple[Arrays, np.ndarray]:
        """Observations and actions."""
        fields = self._spec.fields
        stacks = {
            k: np.ones((count, d, *fields[k].shape), fields[k].dtype)
            for k, d in self._spec.depths.items()
        }
        return stacks, np.zeros((count, *fields["action"].shape), fields["action"].dtype)


class ReplayFeed(_Rows):
    def __init__(
        self, task: Task, schedule: Schedule, exchange: Exchange, algorithm: Any, features: Features
    ) -> None:
        super().__init__(task, schedule, exchange)
        assert isinstance(task.config.algo, OffPolicyConfig)
        self._algo, replay = task.config.algo, task.config.replay
        self.update = Update(algorithm, features)
        hindsight = None
        if replay.her:
            goal_env = Environment(task, derive(task.config.seed, Role.PROBE)).simulator
            hindsight = Hindsight(replay.her, replay.her_goals, goal_env)
        self._sampler = Sampler(
            self._rings, task.spec.depths, self._algo.gamma, replay.n_step, hindsight
        )
        self._priorities = Priorities(self._rings, replay.alpha) if replay.prioritized else None
        batch_bytes = sum(tensor.nbytes for tensor in list_tensors(self.example()))
        self._block_size = max(1, _BLOCK_BYTES // batch_bytes)

    def example(self) -> Batch:
        count = self._algo.batch_size
        (observation, action), ones = self._blanks(count), np.ones(count, "float32")
        rewards = np.zeros((count, self._spec.reward_size), "float32")
        return self._tensors(Batch(observation, action, rewards, ones, observation, ones), count)  # type: ignore[arg-type,no-any-return]

    def blocks(
        self, round_: int, new: Window, carry: np.ndarray, rng: np.random.Generator
    ) -> Blocks:
        rows = Window.newest(new.heads, self._schedule.kept_rows)
        steps = self._sampler.steps_in(rows)
        if self._priorities:
            self._priorities.follow(steps)
        owed, size = (
            self._schedule.updates_owed(round_, self._algo.updates_per_step),
            self._algo.batch_size,
        )
        first_beta = self._config.replay.beta
        beta = first_beta + (1 - first_beta) * self._schedule.progress(round_)
        for done in range(0, owed, self._block_size):
            updates = min(self._block_size, owed - done)
            if self._priorities:
                ring, index, priorities = self._priorities.draw(updates * size, rng)
                weights = importance_weights(priorities.reshape(updates, size), beta).ravel()
            else:
                ring, index = self._sampler.uniform(steps, updates * size, rng)
                weights = np.ones(updates * size, "float32")
            sampled = self._sampler.gather(rows, ring, index, rng)
            errors = yield self._tensors(self._batch(sampled, weights), updates, size)
            if self._priorities and errors is not None:
                self._priorities.update(ring, index, errors.ravel())

    def _batch(self, steps: Steps, weights: Any) -> Batch:
        action: Any = self._rings.take("action", steps.slots)
        fields: Any = (
            steps.observation,
            action,
            steps.reward * self._reward_weights,
            steps.discount,
        )
        return Batch(*fields, steps.next_observation, weights)  # type: ignore[call-arg,arg-type]

    def state(self) -> Arrays:
        return self._priorities.state() if self._priorities else {}

    def restore(self, state: Arrays) -> None:
        if self._priorities and state:
            self._priorities.restore(state)


class RewardScaler(nn.Module):
    """Divides rewards by the running spread of the discounted return."""

    running: Tensor

    def __init__(self, envs: int, gamma: float) -> None:
        super().__init__()
        self.gamma, self.returns = gamma, Normalizer(())
        self.register_buffer("running", torch.zeros(envs, dtype=torch.float64))

    def forward(self, rewards: np.ndarray, first: np.ndarray) -> np.ndarray:
        """Both are [envs, steps]."""
        returns, kept = rewards.T.astype("float64", order="C"), self.gamma * ~first.T
        running = self.running.numpy()
        for step in range(len(returns)):
            returns[step] += kept[step] * (returns[step - 1] if step else running)
        running[:] = returns[-1]
        self.returns.update(returns)
        return np.asarray(rewards * float(self.returns.scale)).clip(-_REWARD_LIMIT, _REWARD_LIMIT)


class RolloutFeed(_Rows):
    def __init__(self, task: Task, schedule: Schedule, exchange: Exchange, algorithm: Any) -> None:
        super().__init__(task, schedule, exchange)
        assert isinstance(task.config.algo, OnPolicyConfig)
        self._algo, self._algorithm = task.config.algo, algorithm
        self.update = Update(algorithm, None)
        self._sampler = Sampler(self._rings, task.spec.depths)
        # The actor and the statistics that collected the round, however far learning has got since.
        self._behaviour = Network(task.config, task.spec).to(task.config.device)
        self._behaviour_weights = self._behaviour.state_dict()
        self._scaler = RewardScaler(schedule.envs, self._algo.gamma)

    def example(self) -> Any:
        envs, steps = self._schedule.envs, self._config.actors.steps
        observation, action = self._blanks(envs * steps)
        never, carry = (
            np.zeros(envs * steps, bool),
            np.zeros((envs, self._behaviour.carry_size), "float32"),
        )
        cut = np.arange(envs * steps) % steps == steps - 1
        data = self._prepare(
            observation,
            action,
            never.astype("float32"),
            never,
            never,
            cut,
            self._blanks(envs)[0],
            carry,
        )
        return map_tensors(lambda tensor: tensor[0], self._shuffled(data, np.random.default_rng(0)))

    def blocks(
        self, round_: int, new: Window, carry: np.ndarray, rng: np.random.Generator
    ) -> Blocks:
        weights = self._exchange.weights(self._schedule.version(round_))
        for name, tensor in self._behaviour_weights.items():
            tensor.copy_(torch.from_numpy(weights[name]))
        rings, envs, steps = self._rings, self._schedule.envs, self._config.actors.steps
        ring, index = new.indices()
        t = rings.take("t", rings.slots(ring, index))
        ring, index, first = ring[t > 0], index[t > 0], t[t > 0] == 1
        slots = rings.slots(ring, index)
        cut = rings.take("last", slots)
        cut[steps - 1 :: steps] = True
        reward = (rings.take("reward", slots) * self._reward_weights).sum(axis=-1)
        if self._algo.scale_rewards:
            reward = self._scaler(reward.reshape(envs, steps), first.reshape(envs, steps)).ravel()
        observation = self._sampler.observe(ring, index - 1)
        cut_observation = self._sampler.observe(ring[cut], index[cut])
        action, terminal = rings.take("action", slots), rings.take("terminal", slots)
        data = self._prepare(
            observation, action, reward, first, terminal, cut, cut_observation, carry
        )
        for _ in range(self._algo.epochs):
            yield self._shuffled(data, rng)

    @torch.no_grad()
    def _prepare(self, *arrays: Any) -> Any:
        """From the fields of a `Rollout`, as flat arrays with raw observations."""
        raw = Rollout(*map_tensors(lambda x: torch.from_numpy(x).to(self._config.device), arrays))
        features, shape = self._behaviour.features, (self._schedule.envs, self._config.actors.steps)
        by_step = (
            features(raw.observation),
            raw.action,
            raw.reward,
            raw.first,
            raw.terminal,
            raw.cut,
        )
        by_env = map_tensors(lambda tensor: tensor.unflatten(0, shape), by_step)
        rollout = Rollout(*by_env, features(raw.cut_observation), raw.carry)  # type: ignore[call-arg]
        return self._algorithm.prepare(rollout, self._behaviour.actor)

    def _shuffled(self, data: Any, rng: np.random.Generator) -> Any:
        """An epoch of equal minibatches. The last is filled up with rows from the first."""
        rows = len(list_tensors(data)[0])
        size = min(rows, max(1, self._algo.batch_size * rows // self._schedule.round_steps))
        order = torch.from_numpy(np.resize(rng.permutation(rows), -(-rows // size) * size))
        order = order.to(self._config.device)
        return map_tensors(
            lambda x: x.index_select(0, order).unflatten(0, (len(order) // size, size)), data
        )

    def state(self) -> Arrays:
        return to_arrays(self._scaler)

    def restore(self, state: Arrays) -> None:
        if state:
            load_arrays(self._scaler, state)
