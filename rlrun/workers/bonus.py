"""The bonus of `explore.bonus`: a column that only the learner has, and its weight as a reward."""

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.config.schedule import Schedule
from rlrun.data.spec import Arrays
from rlrun.envs.task import Task
from rlrun.nets.normalizer import Normalizer
from rlrun.replay.rings import Rings, Window
from rlrun.workers.exchange import Exchange
from rlrun.workers.novelty import Novelty
from rlrun.workers.return_scale import ReplayScale

BONUS = "explore/bonus"
# The margin keeps one early flicker of a sparse reward from deciding the whole run.
_DENSE_SHARE, _DENSE_MARGIN = 1 / 4, 25
_TURNED_OFF = (
    "The reward changes often, so explore.bonus=auto now gives no bonus for novelty. If the reward "
    "that matters is sparse, set explore.bonus=1."
)


class Density(nn.Module):
    """Judges the rewards dense, for good, once they have changed at a quarter of all steps."""

    steps: Tensor
    changes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("changes", torch.tensor(0))

    @property
    def is_dense(self) -> bool:
        return int(self.changes) > _DENSE_MARGIN + _DENSE_SHARE * int(self.steps)

    def observe(self, rings: Rings, new: Window) -> None:
        if self.is_dense:
            return
        ring, index = new.indices()
        follows = rings.take("t", rings.slots(ring, index)) > 1
        ring, index = ring[follows], index[follows]
        now, before = (rings.take("reward", rings.slots(ring, index - x)) for x in (0, 1))
        self.steps += len(index)
        self.changes += int((now != before).any(-1).sum())


class Bonus(nn.Module):
    """Adds each step's novelty to `rings` as a column. The stored rewards stay the task's own."""

    weight: float  # By which the column is multiplied in this round, in the task's units.
    mean_novelty: float | None  # Of this round, unless `auto` has turned the bonus off.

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
        self.density = Density() if self._settings.bonus == "auto" else None

    def observe(self, round_: int, new: Window) -> list[str]:
        """Take a round's rows. Give notice if `auto` has turned the bonus off."""
        self._heads = new.heads.copy()
        if self.density:
            self.density.observe(self.rings, new)
            if self.density.is_dense:
                self.weight, self.mean_novelty = 0.0, None
                return [_TURNED_OFF]
        if self._dataset and not round_:
            self.tasks_scale.observe_all(self._dataset)
        # Loaded rows may hold the only rewards that have been seen.
        self.tasks_scale.observe(
            new if round_ else Window.newest(new.heads, self._schedule.kept_rows)
        )
        self.mean_novelty = 0.0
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
        self.weight = (1 if self._settings.bonus == "auto" else self._settings.bonus) * left * scale
        return []

    def kept(self, rows: int) -> Arrays:
        """Return the column for each ring's newest rows, in a form that fits rings of any size."""
        window = Window.newest(self._heads, rows)
        return {"window": np.array(window), "values": self._column[self._slots(window)]}

    def restore(self, kept: Arrays) -> None:
        window = Window(*kept["window"])
        self._heads, self._column[self._slots(window)] = window.heads, kept["values"]

    def _slots(self, window: Window) -> np.ndarray:
        return self.rings.slots(*window.indices())
