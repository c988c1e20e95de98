"""The bonus of `explore.bonus`: a column that only the learner has, and its weight as a reward."""

import numpy as np
from torch import nn

from rlrun.config.schedule import Schedule
from rlrun.data.spec import Arrays
from rlrun.envs.task import Task
from rlrun.nets.normalizer import Normalizer
from rlrun.replay.rings import Window
from rlrun.workers.exchange import Exchange
from rlrun.workers.novelty import Novelty
from rlrun.workers.return_scale import ReplayScale

BONUS = "explore/bonus"


class Bonus(nn.Module):
    """Adds each step's novelty to `rings` as a column. The stored rewards stay the task's own."""

    weight: float  # By which the column is multiplied in this round, in the task's units.
    mean_novelty: float  # Of this round.

    def __init__(
        self, task: Task, schedule: Schedule, exchange: Exchange, reward_weights: np.ndarray
    ) -> None:
        super().__init__()
        self._settings, gamma = task.config.explore, task.config.algo.gamma
        self._schedule, self._dataset, rings = schedule, exchange.dataset, exchange.rings
        self._column = np.zeros(rings.count * rings.size, "float32")
        self._heads = np.zeros(rings.count, "int64")
        self.rings = rings.with_column(BONUS, self._column)
        self.novelty, self.usual = Novelty(task, rings), Normalizer(())
        self.own_scale = ReplayScale(self.rings, gamma, np.ones(1), BONUS)
        self.tasks_scale = ReplayScale(rings, gamma, reward_weights)

    def observe(self, round_: int, new: Window) -> None:
        if self._dataset and not round_:
            self.tasks_scale.observe_all(self._dataset)
        # Loaded rows may hold the only rewards that have been seen.
        self.tasks_scale.observe(
            new if round_ else Window.newest(new.heads, self._schedule.kept_rows)
        )
        self._heads, self.mean_novelty = new.heads.copy(), 0.0
        if len(slots := self.rings.slots(*new.indices())):  # An agent may be absent for a round.
            novelty, is_step = self.novelty(new), self.rings.take("t", slots) > 0
            self.usual.update(novelty[is_step])
            # A bonus that was always positive would pay for never reaching a goal that ends it.
            self._column[slots] = (novelty - float(self.usual.mean)) * is_step
            self.mean_novelty = float(novelty.sum() / max(1, is_step.sum()))
            self.own_scale.observe(new)
        first, rounds = self._schedule.warmup_rounds, self._schedule.rounds
        learned = max(0, round_ - first) / max(1, rounds - first)
        left = max(0, 1 - learned / self._settings.bonus_fraction)
        scale = float(self.tasks_scale.unit / self.own_scale.unit)
        self.weight = self._settings.bonus * left * scale

    def kept(self, rows: int) -> Arrays:
        """Return the column for each ring's newest rows, in a form that fits rings of any size."""
        window = Window.newest(self._heads, rows)
        return {"window": np.array(window), "values": self._column[self._slots(window)]}

    def restore(self, kept: Arrays) -> None:
        window = Window(*kept["window"])
        self._heads, self._column[self._slots(window)] = window.heads, kept["values"]

    def _slots(self, window: Window) -> np.ndarray:
        return self.rings.slots(*window.indices())
