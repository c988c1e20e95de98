"""Checking that a simulator's saved state holds all that its later steps depend on."""

import json

import numpy as np

from rlrun.data.spec import Arrays
from rlrun.envs.batch import join
from rlrun.envs.vector import Vector
from rlrun.errors import InputError
from rlrun.seeds import seed_globals

_CALLS = 3


def check_saving(envs: Vector, seed: int) -> None:
    """Play a few steps twice from one saved state, with other steps before the second time."""
    rng, pieces = np.random.default_rng(seed), [envs.reset({0: seed})]
    pieces = envs.step(envs.random_actions(rng, *pieces))

    def play() -> Arrays:
        seed_globals(seed)
        own, latest, played = np.random.default_rng(seed), pieces, []
        for _ in range(_CALLS):
            played += (latest := envs.step(envs.random_actions(own, *latest)))
        return join(played)[1]

    saved, first = json.dumps(envs.save()), play()
    envs.load(json.loads(saved))
    for name, values in play().items():
        if name != "time" and not np.array_equal(values, first[name]):
            raise InputError(
                f"After load_state, the simulator gave another {name} than it had after "
                "save_state, so a resume would not be exact. Save all that its steps depend on."
            )
