"""Drawing a share of each batch from one set of rings, as single steps or as sequences."""

from dataclasses import replace
from typing import Any

import numpy as np

from rlrun.data.batches import Batch, History
from rlrun.envs.task import Task
from rlrun.replay.hindsight import Hindsight
from rlrun.replay.priorities import Priorities, importance_weights
from rlrun.replay.rings import Rings, Window
from rlrun.replay.sampler import Sampler, Steps, steps_left
from rlrun.workers.bonus import BONUS


class Source:
    """Rings that give `draws` steps of each batch, or so many sequences with `replay.sequence`."""

    def __init__(self, task: Task, rings: Rings, draws: int, hindsight: Hindsight | None) -> None:
        self._rings, self._draws, spec, replay = rings, draws, task.spec, task.config.replay
        self._length, self._burn_in = replay.sequence, replay.burn_in or 0
        gamma, outcomes = task.config.algo.gamma, tuple(leaf.name for leaf in spec.outcomes)
        outcomes += (BONUS,) if BONUS in rings.fields else ()
        self._sampler = Sampler(rings, spec.sampled_depths, gamma, 1, hindsight, outcomes)
        self.priorities = Priorities(rings, replay.alpha) if replay.prioritized else None

    def sum_over(self, n_step: int) -> None:
        if n_step != self._sampler.n_step:
            self._sampler = replace(self._sampler, n_step=n_step)

    def open(self, rows: Window) -> None:
        self._rows, self._steps = rows, self._sampler.steps_in(rows)
        if self.priorities:
            self.priorities.follow(self._steps)

    @property
    def is_empty(self) -> bool:
        return not self._sampler.count(self._steps)

    def draw(self, batches: int, beta: float, rng: np.random.Generator) -> Batch:
        """Draw several batches at once, one after another, as a `Batch` of arrays."""
        count = batches * self._draws
        if self.priorities:
            ring, index, priorities = self.priorities.draw(count, rng)
            weights = importance_weights(priorities.reshape(batches, -1), beta).ravel()
        else:
            ring, index = self._sampler.uniform(self._steps, count, rng)
            weights = np.ones(count, "float32")
        self._drawn = ring, index
        if self._length:
            return self._sequences(ring, index, weights, self._length)
        return self._batch(self._sampler.gather(self._rows, ring, index, rng), weights)

    def give_back(self, errors: np.ndarray) -> np.ndarray:
        """Update the priorities from the first columns of `errors`, and return the others."""
        if self.priorities:
            self.priorities.update(*self._drawn, errors[:, : self._draws].ravel())
        return errors[:, self._draws :]

    def _sequences(
        self, ring: np.ndarray, index: np.ndarray, weights: np.ndarray, length: int
    ) -> Batch:
        sampler, burn_in = self._sampler, self._burn_in
        indices, first = sampler.sequences(self._steps, ring, index, burn_in, length)
        earlier, learned = (part.ravel() for part in np.split(indices, [burn_in], axis=1))
        left = steps_left(len(ring), length)
        steps = sampler.gather(self._rows, ring.repeat(length), learned, most_summed=left)
        history: Any = (
            sampler.observe(ring.repeat(burn_in), earlier - 1) if burn_in else {},
            first,
            (length - left + steps.summed - 1).reshape(-1, length),
        )
        return self._batch(steps, weights.repeat(length))._replace(history=History(*history))

    def _batch(self, steps: Steps, weights: np.ndarray) -> Batch:
        action = self._rings.take("action", steps.slots)
        arrays: Any = (
            steps.observation,
            action,
            steps.reward,
            steps.discount,
            steps.next_observation,
            weights,
            steps.outcomes,
        )
        return Batch(*arrays)
