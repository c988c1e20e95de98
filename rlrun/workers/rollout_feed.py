"""Minibatches for an on-policy algorithm."""

import math
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten

from rlrun.algos import takes_bytes, view_of
from rlrun.algos.base import Algorithm
from rlrun.compile.blocks import Block
from rlrun.compile.rehearsal import Rehearsal, UpdateModule
from rlrun.compile.stacks import Stacks
from rlrun.config.schedule import Schedule
from rlrun.config.schema import OnPolicyConfig
from rlrun.data.batches import Observation, Rollout
from rlrun.data.spec import COST, TEACHER, Arrays
from rlrun.envs.mirror import Mirror
from rlrun.envs.opening import index_of, open_batch
from rlrun.envs.task import Task
from rlrun.errors import RunError
from rlrun.nets.encoders import IMAGES_IN_A_GPUS_PIECE
from rlrun.nets.features import BatchFeatures, Features
from rlrun.policy.network import PolicyNetwork, load_arrays
from rlrun.replay.rings import Window
from rlrun.replay.sampler import Sampler
from rlrun.seeds import Stream, derive
from rlrun.store.teachers import teacher_file
from rlrun.system.process_state import preserved
from rlrun.workers.arrangement import Arrangement
from rlrun.workers.bonus import BONUS
from rlrun.workers.exchange import Exchange
from rlrun.workers.feeds import Blocks, Feed, made_up_observations, to_tensors
from rlrun.workers.labeller import Labeller
from rlrun.workers.return_scale import RolloutScale

_ROWS_IN_A_PIECE = 16


class RolloutFeed(Feed):
    def __init__(
        self,
        task: Task,
        schedule: Schedule,
        exchange: Exchange,
        algorithm: Algorithm,
        features: BatchFeatures,
    ) -> None:
        super().__init__(task, schedule, exchange)
        assert isinstance(task.config.algo, OnPolicyConfig)
        self._algo, self._algorithm, self._features = task.config.algo, algorithm, features
        # The largest rollout. Agents that take turns, join late or leave early fill less of it.
        self._shape = (schedule.envs * (len(task.spec.agents) or 1), schedule.actors.steps)
        self.update = UpdateModule(algorithm, None)
        self._sampler = Sampler(exchange.rings, task.spec.sampled_depths)
        self._scaler = self._parts[""] = RolloutScale(exchange.rings.count, self._algo.gamma)
        if self.multiplier:
            self._cost_scaler = self._parts["cost_scale/"] = RolloutScale(
                schedule.envs, self._algo.gamma
            )
        # The actor and the statistics that collected a round, however far learning has got since.
        self._device = features.device
        self._behaviour = PolicyNetwork(task.config, task.spec, device=self._device)
        self._normalized = Observation()
        # A memory must follow one agent along each row, so its rows are padded and not packed.
        self._is_padded = bool(task.spec.agents and self._behaviour.carry_size)
        self._labeller = self._mirror = self._mirroring_env = None
        if teacher := teacher_file(task.config):
            self._labeller = Labeller(teacher, task, exchange.rings)
            self._parts["teacher/"] = self._labeller.memory
        if getattr(view_of(self._algo), "mirrored", False):
            seed, index = derive(task.config.seed, Stream.PROBE), index_of(task.config, "hindsight")
            with preserved():
                self._mirroring_env = open_batch(task, [seed], first_index=index)
                self._mirroring_env.reset({0: seed})  # Its mirror may use what `reset` sets up.
            self._mirror = Mirror(self._mirroring_env.simulator, task.spec)

    @property
    def reward_scale(self) -> float:
        return float(self._scaler.returns.scale)

    def close(self) -> None:
        if self._mirroring_env:
            self._mirroring_env.close()

    def trace_stacks(self) -> Stacks:
        if self._algo.has_users_code:  # It may change its layers around a call, as with a hook.
            return Stacks()
        return Stacks([self._behaviour, self._algorithm], math.prod(self._shape))

    def rehearsal(self, twin: Algorithm) -> Rehearsal:
        def made_up(rng: np.random.Generator) -> Any:
            actor = None if self._algo.has_users_code else twin.actor  # Which saves building one.
            behaviour = PolicyNetwork(self._config, self._spec, actor)
            data = self._prepare(twin, behaviour, self._twins_features(), **self._made_up(rng))
            block = self._epoch(Block(*tree_flatten(data)), math.prod(self._shape), rng)
            return block.layout.unflatten([column[0] for column in next(block.gathered())])

        return Rehearsal(UpdateModule(twin, None), made_up)

    def try_preparing(self) -> None:
        arrays = self._made_up(np.random.default_rng(0))
        self._prepare(self._algorithm, self._behaviour, self._features, **arrays)

    def blocks(
        self, round_: int, new: Window, carry: np.ndarray, rng: np.random.Generator
    ) -> Blocks:
        load_arrays(self._behaviour, self._exchange.weights(self._schedule.version(round_)))
        rings, (ring, index) = self._rings, new.indices()
        slots = rings.slots(ring, index)
        steps = rings.take("t", slots).nonzero()[0]
        if not self._spec.agents and len(steps) > self._schedule.round_steps:
            # In a vector that resets in the next step, some may have taken more than their share.
            firsts = ring.take(steps).searchsorted(np.arange(self._shape[0]))
            steps = steps.take((firsts[:, None] + np.arange(self._shape[1])).ravel())
        ring, index, slots = ring.take(steps), index.take(steps), slots.take(steps)
        if not len(steps):  # Its agents were absent for the whole round.
            return
        first, cut = rings.take("t", slots) == 1, rings.take("last", slots)
        reward = (rings.take("reward", slots) * self._reward_weights).sum(axis=-1)
        if self.bonus:
            reward += self.bonus.weight * rings.take(BONUS, slots)
        if self._spec.agents:
            reward = self._scaled_by_ring(reward, first, ring)
            laid_out, carry = self._arrange(ring, carry)
            places = laid_out.places
            cut = cut.take(places) | laid_out.breaks(ring, index)
            reward, first, slots = reward.take(places), first.take(places), slots.take(places)
            ring, index = ring.take(places).ravel(), index.take(places).ravel()
        else:
            reward, first, slots, cut = (
                x.reshape(self._shape) for x in (reward, first, slots, cut)
            )
            reward = self._scaler(reward, first) if self._algo.scale_rewards else reward
            cut[:, -1] = True
        columns = {leaf.name: rings.take(leaf.name, slots) for leaf in self._spec.outcomes}
        if self.multiplier and self._algo.scale_rewards:
            columns[COST] = self._cost_scaler(columns[COST], first)
        if self._labeller:
            columns[TEACHER] = self._labeller.label(new)[steps].reshape(*self._shape, -1)
        cuts = np.flatnonzero(cut)
        arrays = {
            "observation": self._sampler.observe(ring, index - 1),
            "action": rings.take("action", slots),
            "reward": reward,
            "first": first,
            "terminal": rings.take("terminal", slots),
            "cut": cut,
            "cut_observation": self._sampler.observe(ring.take(cuts), index.take(cuts)),
            "carry": carry,
            "columns": self._with_multiplier(columns),
        }
        if self._is_padded:
            arrays["acted"] = laid_out.acted
        if self._mirror:
            arrays["mirrored"] = self._mirrored(self._mirror, ring, index)
        with self.stacks.in_use():
            data = self._prepare(self._algorithm, self._behaviour, self._features, **arrays)
        has_padding = self._is_padded and not laid_out.acted.all()
        if has_padding and not torch.is_tensor(getattr(data, "acted", None)):
            raise RunError(
                f"{self._algo.name} has memory, and agents that miss steps give it padded "
                "rollouts. Its prepare must return rollout.acted as a field called acted, and its "
                "update must ignore the steps at which that is false."
            )
        whole = Block(*tree_flatten(data))
        for _ in range(self._algo.epochs):
            yield self._epoch(whole, slots.size, rng)

    def _scaled_by_ring(
        self, reward: np.ndarray, first: np.ndarray, ring: np.ndarray
    ) -> np.ndarray:
        if not self._algo.scale_rewards:
            return reward
        places, acted = Arrangement.by_ring(ring, self._rings.count, self._shape[1])
        return np.asarray(self._scaler(reward.take(places), first.take(places), acted)[acted])

    def _arrange(self, ring: np.ndarray, carry: np.ndarray) -> tuple[Arrangement, np.ndarray]:
        """Lay out the steps of several agents. Also return the carry with which each row begins."""
        if not self._is_padded:
            laid_out = Arrangement.end_to_end(len(ring), self._shape[1])
            return laid_out, np.zeros((len(laid_out.places), 0), "float32")
        places, acted = Arrangement.by_ring(ring, self._rings.count, self._shape[1])
        return Arrangement(places[acted[:, 0]], acted[acted[:, 0]]), carry[acted[:, 0]]

    def _mirrored(
        self, mirror: Mirror, ring: np.ndarray, index: np.ndarray
    ) -> tuple[Arrays, np.ndarray]:
        """Mirror these steps: each of the rows that the policy saw, and the action that it took."""
        depths, rings = self._spec.sampled_depths, self._rings
        deepest = max(depths.values())
        seen = Sampler(
            rings, dict.fromkeys([*(x.name for x in self._spec.leaves), "action"], deepest)
        ).observe(ring, index - 1)
        # Each frame goes with the action that followed it, as `mirror` expects.
        taken = np.concatenate(
            [seen["action"][:, 1:], rings.take("action", rings.slots(ring, index))[:, None]], axis=1
        )
        flat = {name: x.reshape(-1, *x.shape[2:]) for name, x in (seen | {"action": taken}).items()}
        stacks = {k: x.reshape(len(ring), deepest, *x.shape[1:]) for k, x in mirror(flat).items()}
        action = stacks["action"][:, -1].reshape(*self._shape, -1)
        if "action" in depths:
            earlier = mirror(flat | {"action": seen["action"].reshape(len(flat["action"]), -1)})
            is_blank = (seen["action"] == self._spec.action.blank).all(axis=-1, keepdims=True)
            stacks["action"] = np.where(
                is_blank, seen["action"], earlier["action"].reshape(taken.shape)
            )
        return {name: stacks[name][:, -depth:] for name, depth in depths.items()}, action

    def _made_up(self, rng: np.random.Generator) -> dict[str, Any]:
        (envs, steps), spec, never = self._shape, self._spec, np.zeros(self._shape, bool)

        def actions() -> np.ndarray:
            return spec.action.sample(rng, never.size, None).reshape(envs, steps, -1)

        arrays: dict[str, Any] = {
            "observation": made_up_observations(spec, never.size, rng),
            "action": actions(),
            "reward": rng.standard_normal(self._shape, "float32"),
            "first": never | (np.arange(steps) == 0),
            "terminal": never.copy(),
            "cut": never | (np.arange(steps) == steps - 1),
            "cut_observation": made_up_observations(spec, envs, rng),
            "carry": np.zeros((envs, self._behaviour.carry_size), "float32"),
            "columns": self._made_up_columns(self._shape, rng),
        }
        if self._is_padded:
            arrays["acted"] = np.arange(steps) <= rng.integers(steps, size=(envs, 1))
        if self._labeller:
            arrays["columns"][TEACHER] = actions()
        if self._mirror:
            arrays["mirrored"] = made_up_observations(spec, never.size, rng), actions()
        return arrays

    def _prepare(
        self, algorithm: Algorithm, behaviour: PolicyNetwork, features: BatchFeatures, **arrays: Any
    ) -> Any:
        """Call the algorithm's `prepare` on the fields of a `Rollout`, which are raw and flat."""
        raw, own = Rollout(**to_tensors(arrays, features.device)), behaviour.features
        keeps_bytes = takes_bytes(self._algo)
        with torch.no_grad():
            seen = self._normalize_images(own, raw.observation) if own.pixels else None
            seen = seen or own(raw.observation, keeps_bytes)
            seen = features.beyond_actor(raw.observation, keeps_bytes) | seen
            at_cuts = features.beyond_actor(raw.cut_observation, keeps_bytes)
            rollout = raw._replace(
                observation={name: x.unflatten(0, raw.first.shape) for name, x in seen.items()},
                cut_observation=at_cuts | own(raw.cut_observation, keeps_bytes),
            )
            if raw.mirrored:
                frames, action = raw.mirrored
                seen = features.beyond_actor(frames, keeps_bytes) | own(frames, keeps_bytes)
                mirrored = {name: x.unflatten(0, raw.first.shape) for name, x in seen.items()}
                rollout = rollout._replace(mirrored=(mirrored, action))
            return algorithm.prepare(rollout, behaviour.actor)

    def _normalize_images(self, features: Features, raw: Observation) -> Observation:
        """Work in pieces, into the same memory every round: so many floats are slow to allocate."""
        count, device = len(given := next(iter(raw.values()))), given.device
        size = _ROWS_IN_A_PIECE if device.type == "cpu" else IMAGES_IN_A_GPUS_PIECE
        for start in range(0, count, size):
            rows = slice(start, min(start + size, count))
            for name, part in features({k: v[rows] for k, v in raw.items()}).items():
                if name not in self._normalized or self._normalized[name].device != device:
                    self._normalized[name] = part.new_empty(math.prod(self._shape), *part.shape[1:])
                self._normalized[name][rows] = part
        return {name: values[:count] for name, values in self._normalized.items()}

    def _epoch(self, whole: Block, steps: int, rng: np.random.Generator) -> Block:
        """Pick minibatches of shuffled rows, which hold so many `steps` in all.

        They have one size in every round, for the compiler. The last is filled up from the first.
        """
        rows, most = len(whole.columns[0]), math.prod(self._shape)
        size = max(1, min(self._algo.batch_size, most) * rows // steps)
        return whole._replace(picks=np.resize(rng.permutation(rows), (-(-rows // size), size)))
