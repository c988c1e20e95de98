"""The metrics that people debug with, which are measured now and then on a copy of the learner.

The real update is left alone, so they cost it no time and can change none of its bits.
"""

import math
from contextlib import nullcontext, suppress

import numpy as np
import torch

from rlrun.algos import takes_bytes
from rlrun.compile.blocks import Block
from rlrun.compile.rehearsal import Rehearsal, UpdateModule
from rlrun.config.schedule import Schedule
from rlrun.config.schema import OffPolicyConfig, OnPolicyConfig
from rlrun.data.discounting import discounted_sums
from rlrun.data.spec import Arrays
from rlrun.envs.task import Task
from rlrun.formats.storage import under_prefix
from rlrun.nets.features import BatchFeatures
from rlrun.nets.instruments import measuring
from rlrun.nets.modes import evaluating
from rlrun.nets.noise import LiveNoise
from rlrun.replay.rings import Rings, Window
from rlrun.replay.sampler import Sampler
from rlrun.state.module_state import state_of
from rlrun.workers.feeds import to_tensors
from rlrun.workers.statistics import load_statistics

_MOST_EXAMINATIONS = 200
_ROWS_OF_A_RING, _MOST_ROWS = 1000, 4000
_VALUES_COMPARED, _IMAGES_COMPARED = 256, 64
_SATURATED = 0.99


class Examiner:
    """Examines the copy of the algorithm that `rehearsal` holds."""

    def __init__(self, task: Task, schedule: Schedule, rings: Rings, rehearsal: Rehearsal) -> None:
        self._config, self._spec, config = task.config, task.spec, task.config
        self._schedule, self._rings, self._rehearsal = schedule, rings, rehearsal
        self._algorithm = rehearsal.module.algorithm
        self._features = BatchFeatures(task.spec, config.obs, bool(config.algo.encoder))
        features = self._features if rehearsal.module.features else None
        self._update = UpdateModule(self._algorithm, features, takes_bytes(config.algo))
        self._sampler = Sampler(rings, task.spec.sampled_depths)

    def is_due(self, round_: int) -> bool:
        """The last round is, and others at even intervals. A run with more updates has more."""
        algo, rounds = self._config.algo, self._schedule.rounds
        if isinstance(algo, OffPolicyConfig):
            updates = self._config.steps * algo.updates_per_step
        else:
            assert isinstance(algo, OnPolicyConfig)
            updates = self._config.steps * algo.epochs / algo.batch_size
        # One takes as long as a hundred of the quickest compiled updates.
        count = min(math.ceil(math.sqrt(updates) / 30), _MOST_EXAMINATIONS)
        return (round_ + 1) * count // rounds > round_ * count // rounds

    def examine(
        self, state: Arrays, reward_scale: float, new: Window, block: Block, progress: float
    ) -> Arrays:
        """Measure a learner in this `state`, which has yet to learn from the rows and the block."""
        found: dict[str, float] = {}
        # A user's algorithm need not have values, and no fault in here may cost the run.
        # Only such an algorithm can touch anything that the copy shares with the real one.
        isolated = self._rehearsal.trying() if self._config.algo.has_users_code else nullcontext()
        with isolated, suppress(Exception):
            state_of(self._algorithm).load(under_prefix("algorithm", state))
            load_statistics(self._features, state)
            ring, index = self._recent_steps(new)
            found |= self._saturation(ring, index)
            # `state_value` begins with an empty memory, which would make its values look wrong.
            if len(ring) > 1 and not self._config.algo.has_memory:
                with suppress(Exception), evaluating(self._algorithm), torch.no_grad():
                    found |= self._values_and_returns(ring, index, reward_scale)
            found |= self._one_update(block, progress)
        return {name: np.array([value]) for name, value in found.items() if math.isfinite(value)}

    def _recent_steps(self, new: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the ring and the index of the newest steps, in as many rings as there is room."""
        spare = self._schedule.kept_rows - Schedule.depth_of(self._config) - 1
        tails = np.minimum(new.tails, new.heads - min(spare, _ROWS_OF_A_RING))
        tails = np.maximum(tails, np.maximum(new.heads - _MOST_ROWS, 1))
        fits = np.maximum(new.heads - tails, 0).cumsum() <= _MOST_ROWS
        ring, index = Window(np.where(fits, tails, new.heads), new.heads).indices()
        is_step = self._rings.take("t", self._rings.slots(ring, index)) > 0
        return ring[is_step], index[is_step]

    def _saturation(self, ring: np.ndarray, index: np.ndarray) -> dict[str, float]:
        action = self._spec.action
        if not (len(ring) and action.floats and action.bounded):
            return {}
        values = self._rings.take("action", self._rings.slots(ring, index))[:, : action.floats]
        return {"saturated": float((np.abs(values) >= _SATURATED).mean())}

    def _values_and_returns(
        self, ring: np.ndarray, index: np.ndarray, reward_scale: float
    ) -> dict[str, float]:
        """Compare values with the discounted returns that followed, in the environment's units.

        Where an episode was truncated or is still going, the value there completes its return.
        """

        def values_at(ring: np.ndarray, index: np.ndarray) -> np.ndarray:
            observation = self._features(to_tensors(self._sampler.observe(ring, index)))
            return np.asarray(self._algorithm.state_value(observation).flatten()) / reward_scale

        gamma, slots = self._config.algo.gamma, self._rings.slots(ring, index)
        weights = np.array(self._config.reward_weights or 1.0)
        gains = (self._rings.take("reward", slots) * weights).sum(-1)
        is_cut = np.append((np.diff(ring) != 0) | (np.diff(index) != 1), True)
        if (goes_on := is_cut & ~self._rings.take("terminal", slots)).any():
            gains[goes_on] += gamma * values_at(ring[goes_on], index[goes_on])
        returns = discounted_sums(gains[::-1], gamma * ~is_cut[::-1])[::-1]
        count = _IMAGES_COMPARED if self._spec.of_kind("image") else _VALUES_COMPARED
        picks = np.random.default_rng(0).permutation(len(ring))[:count]
        values, returns = values_at(ring[picks], index[picks] - 1), returns[picks]
        explained = 1 - np.var(returns - values) / returns.var() if returns.var() else math.nan
        means = {"predicted_return": values.mean(), "observed_return": returns.mean()}
        return means | {"explained_variance": explained}

    def _one_update(self, block: Block, progress: float) -> dict[str, float]:
        first = block if block.picks is None else block._replace(picks=block.picks[:1])
        batch = block.layout.unflatten([x[0].cpu().clone() for x in next(first.gathered())])
        with measuring(self._algorithm) as found:
            self._update(batch, LiveNoise(np.random.default_rng(0)), torch.tensor(progress))
        return found
