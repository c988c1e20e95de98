"""Checking at the start that an environment's `mirror` is a reflection."""

import itertools

import numpy as np

from rlrun.envs.batch import join
from rlrun.envs.checks.probe import trying
from rlrun.envs.mirror import Mirror
from rlrun.envs.opening import around
from rlrun.envs.task import Task
from rlrun.errors import InputError
from rlrun.seeds import Stream, derive

_CALLS = 7


def check_symmetry(task: Task) -> None:
    if task.config.algo.has_memory:
        raise InputError(
            "algo.symmetry cannot mirror what a policy remembers. Set algo.symmetry=false, or use "
            "obs.frame_stack in place of algo.recurrent."
        )
    with trying(task.config) as simulator:
        mirror = Mirror(simulator, task.spec)
        played = around(task, simulator).play_at_random(derive(task.config.seed, Stream.PROBE))
        _, rows = join([each for each in itertools.islice(played, _CALLS) if not each.opens])
        twice = mirror(once := mirror(rows))
    for name, values in twice.items():
        if not np.allclose(values, rows[name], rtol=1e-4, atol=1e-5):
            raise InputError(
                f"The environment's mirror is no reflection: applied twice, it changes the {name}."
            )
    if all(np.array_equal(values, rows[name]) for name, values in once.items()):
        raise InputError("The environment's mirror changes nothing. Set algo.symmetry=false.")
