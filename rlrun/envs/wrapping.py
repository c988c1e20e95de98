"""Applying the `wrappers` setting."""

import copy
from typing import Any

from gymnasium.wrappers import TimeAwareObservation, TimeLimit

from rlrun.config.recipes import TARGET, arguments_of
from rlrun.config.schema import Config
from rlrun.errors import InputError, summarize
from rlrun.system import usercode
from rlrun.trees import Tree, with_tuples


def wrap(simulator: Any, config: Config) -> Any:
    for recipe in config.wrappers:
        wrapper, limit = usercode.load(name := recipe[TARGET]), config.max_episode_steps
        if wrapper is TimeAwareObservation and limit:  # It looks for a limit inside itself.
            simulator = TimeLimit(simulator, limit * config.action_repeat)
        try:
            simulator = _apply(wrapper, simulator, arguments_of(recipe))
        except Exception as error:
            is_batched = hasattr(simulator, "single_action_space")
            advice = " A batched simulator takes vector wrappers." * is_batched
            raise InputError(f"The wrapper {name} failed. {summarize(error)}{advice}") from error
        if not hasattr(simulator, "step"):
            raise InputError(f"The wrapper {name} gave {simulator!r:.80}, not an environment.")
    return simulator


def _apply(wrapper: Any, simulator: Any, arguments: Tree) -> Any:
    try:
        return wrapper(simulator, **copy.deepcopy(arguments))
    except (TypeError, AssertionError):  # Settings have only lists, and a shape must be a tuple.
        if with_tuples(arguments) == arguments:
            raise
        return wrapper(simulator, **with_tuples(arguments))
