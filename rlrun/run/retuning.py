"""Carrying a run on with other rates and coefficients, by `resume` or by a callback."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from rlrun import algos
from rlrun.config.compare import retunable
from rlrun.config.fields import Role, select
from rlrun.config.schema import Config
from rlrun.config.validation import parse
from rlrun.errors import InputError
from rlrun.formats import storage
from rlrun.state.module_state import is_overwritten
from rlrun.store.checkpoints import Checkpoint
from rlrun.system.process_state import torch_defaults
from rlrun.trees import Tree, differences


def retune(
    checkpoint: Checkpoint, stored: Config | Tree, wanted: Config, typed: Collection[str]
) -> None:
    """Note each change of a resume with its step. The `typed` keys overrule what callbacks set."""
    step, changed = checkpoint.progress.step, differences(stored, wanted)
    for name, was in checkpoint.values_at(step).items():
        if (key := f"algo.{name}") in (*typed, *changed):
            changed[key] = was, getattr(wanted.algo, name)
    for key in filter(changed.__contains__, retunable(wanted.algo)):
        was, now = changed[key]
        _check_takes_effect(checkpoint, wanted, key, was)
        checkpoint.changes.append({"step": step, "key": key, "was": was, "now": now})


def change_by_callback(checkpoint: Checkpoint, config: Config, key: str, value: Any) -> Tree:
    """Check a callback's `run.set` against the present `config`, and return the change."""
    if key not in (free := retunable(config.algo)):
        raise InputError(f"run.set cannot change {key}. It can change {', '.join(free)}.")
    name = key.removeprefix("algo.")
    was, now = (
        getattr(config.algo, name),
        getattr(parse(type(config.algo), {name: value}, "algo."), name),
    )
    if was != now:
        _check_takes_effect(checkpoint, config.retuned({name: now}), key, was)
    return {"step": checkpoint.progress.step, "key": key, "was": was, "now": now}


@torch_defaults()
def _check_takes_effect(checkpoint: Checkpoint, wanted: Config, key: str, was: Any) -> None:
    if key in select(wanted, Role.RESUMABLE):
        return
    before = replace(wanted.algo, **{key.removeprefix("algo."): was})
    spec = checkpoint.spec.each_policy[0]
    old, new = (algos.build(algo, spec, wanted.seed) for algo in (before, wanted.algo))
    if old.state_dict().keys() != new.state_dict().keys():
        raise InputError(
            f"{key} cannot be turned on or off within a run. Start a new one with init_from."
        )
    if is_overwritten(old, new, storage.under_prefix("algorithm", spec.own(checkpoint.learner))):
        raise InputError(
            f"{key} cannot change within a run: it only sets the first value of something that "
            "the checkpoint holds. Start a new run with init_from."
        )
