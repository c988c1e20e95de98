"""A teacher that follows the student's episodes, and says what it would have done at each row."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from rlrun.data.spec import Arrays
from rlrun.envs.batch import Rows
from rlrun.envs.task import Task
from rlrun.errors import InputError
from rlrun.policy.player import Player
from rlrun.policy.policy import Policy
from rlrun.replay.rings import Rings, Window
from rlrun.store.policies import read_policy


def read_teacher(file: Path, task: Task) -> Policy:
    """Read a teacher's policy, and refuse one that cannot play in the student's environment."""
    teacher = read_policy(file)
    own, repeat = teacher.spec, teacher.config.action_repeat
    leaves = tuple(replace(leaf, groups=(own.group,)) for leaf in task.spec.leaves)
    offered = replace(own, leaves=leaves, action=task.spec.action)
    if found := own.at_any_precision().acting_differences(offered.at_any_precision()):
        raise InputError(f"The teacher {file} does not fit this environment: {found}.")
    if repeat != task.config.action_repeat:
        raise InputError(f"The teacher {file} was trained with action_repeat={repeat}. Set that.")
    return teacher


class Labeller:
    """Gives the teacher raw rows in order, so that it has its own statistics, frames and memory."""

    def __init__(self, file: Path, task: Task, rings: Rings) -> None:
        self._rings, self._player = rings, Player(read_teacher(file, task).network, rings.count)
        self._latest = np.tile(task.spec.action.blank, (rings.count, 1))  # At each newest row.
        self.memory = nn.Module()  # What it holds between rounds, for checkpoints.
        held = (self._latest, self._player.carry, *self._player.seen.values())
        for number, values in enumerate(held):
            self.memory.register_buffer(str(number), torch.from_numpy(values))

    def label(self, new: Window) -> np.ndarray:
        """Return its action at the row before each of these, in the order of `new.indices()`."""
        counts, player = new.heads - new.tails, self._player
        starts = counts.cumsum() - counts
        labels = np.zeros((counts.sum(), *self._latest.shape[1:]), self._latest.dtype)
        for offset in range(counts.max()):
            present = np.flatnonzero(counts > offset)
            labels[starts[present] + offset] = self._latest[present]
            slots = self._rings.slots(present, new.tails[present] + offset)
            columns: Arrays = {name: self._rings.take(name, slots) for name in player.seen}
            rows, opens = Rows(present, columns, False, []), self._rings.take("t", slots) == 0
            player.see(rows.select(~opens, 0))
            player.see(rows.select(opens, 0)._replace(opens=True))
            waiting = player.carry[counts <= offset]
            self._latest[present] = player.act(None)[present]
            player.carry[counts <= offset] = waiting
        return labels
