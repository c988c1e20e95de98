"""Carrying a run on with other rates and coefficients."""

from dataclasses import replace
from typing import Any

import numpy as np

from rlrun import algos
from rlrun.config.compare import retunable
from rlrun.config.fields import Role, select
from rlrun.config.schema import Config
from rlrun.core.errors import InputError
from rlrun.core.process_state import torch_defaults
from rlrun.core.spec import Arrays
from rlrun.core.trees import Tree, differences
from rlrun.policy.network import to_arrays
from rlrun.store.checkpoints import Checkpoint


def retune(checkpoint: Checkpoint, stored: Config | Tree, wanted: Config) -> None:
    """Note each such change with its step, or refuse one that would have no effect."""
    changed, declared = differences(stored, wanted), select(wanted, Role.RESUMABLE)

    @torch_defaults()
    def first_state(**values: Any) -> Arrays:
        return to_arrays(algos.build(replace(wanted.algo, **values), checkpoint.spec, 0))

    for key in filter(changed.__contains__, retunable(wanted.algo)):
        was, now = changed[key]
        if key not in declared:
            old, new = first_state(**{key.removeprefix("algo."): was}), first_state()
            if old.keys() != new.keys() or not all(np.array_equal(old[k], new[k]) for k in old):
                raise InputError(
                    f"{key} cannot change within a run: it sets a parameter or buffer at the "
                    "start, and the checkpoint holds those. Start a new run with init_from."
                )
        change = {"step": checkpoint.progress.step, "key": key, "was": was, "now": now}
        checkpoint.changes.append(change)
