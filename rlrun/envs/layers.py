"""What an environment or any of its wrappers may offer besides `reset` and `step`."""

import copy
import inspect
from collections.abc import Callable, Iterator
from functools import partialmethod
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rlrun.data.values import as_array, freeze, thaw
from rlrun.errors import RunError
from rlrun.trees import Tree


def layers(simulator: Any) -> Iterator[Any]:
    """Yield the wrappers from the outermost inward, and then those of a SyncVectorEnv's members."""
    yield simulator
    own = getattr(simulator, "__dict__", {})
    members = (
        simulator.envs
        if isinstance(simulator, SyncVectorEnv)
        else [own.get("env", own.get("aec_env"))]
    )
    for inner in members:
        if hasattr(inner, "step") and inner is not simulator:
            yield from layers(inner)


def reset(simulator: Any, seed: int, options: Tree) -> Any:
    """Reset with a copy of `options`, if any. Some environments take none, and some change them."""
    return simulator.reset(seed=seed, **{"options": copy.deepcopy(options)} if options else {})


def call_method(simulator: Any, name: str, args: Any, kwargs: Tree) -> None:
    """Call the method of the outermost layer that has it, or else of each vector member."""
    inner = getattr(simulator, "unwrapped", simulator)
    for layer in layers(simulator):
        if hasattr(layer, name):
            return getattr(layer, name)(*args, **kwargs)
        if layer is inner and isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            inner.call(name, *args, **kwargs)
            return None
    raise RunError(f"The environment has no method {name}, which a callback calls.")


def methods_of(simulator: Any) -> dict[str, Any] | None:
    """Return the signatures of the methods that `call_method` can reach, or None if unknowable."""
    found: dict[str, Any] = {}
    for layer in layers(simulator):
        if isinstance(layer, AsyncVectorEnv) or hasattr(type(layer), "__getattr__"):
            return None
        for name in dir(layer):  # Statically, for a property may do anything.
            value = inspect.getattr_static(layer, name, None)
            is_method = callable(value) or isinstance(value, classmethod | partialmethod)
            if is_method and name not in found and not name.startswith("__"):
                is_plain = inspect.isfunction(value)
                found[name] = inspect.signature(getattr(layer, name)) if is_plain else None
    return found


def mask_method(simulator: Any) -> Callable[[], Any] | None:
    """Find `action_masks`, as sb3-contrib names it. For a SyncVectorEnv, join its members'."""
    inner = getattr(simulator, "unwrapped", simulator)
    if isinstance(inner, SyncVectorEnv):
        methods = [*filter(None, map(mask_method, inner.envs))]
        return (lambda: np.array([as_array(each()) for each in methods])) if methods else None
    found = (getattr(layer, "action_masks", None) for layer in layers(simulator))
    return next(filter(callable, found), None)


class LastingState:
    """What outlives episodes: the `state_dict()` of each layer that has one."""

    def __init__(self, simulator: Any) -> None:
        self._keepers = [each for each in layers(simulator) if hasattr(type(each), "state_dict")]
        self._was_read = False
        for keeper in self._keepers:
            if not hasattr(keeper, "load_state_dict"):
                raise RunError(f"{type(keeper).__name__} has state_dict, but no load_state_dict.")

    def read(self) -> list[Any]:
        """Return each layer's state, or nothing if a layer has none before its first reset."""
        was_read, self._was_read = self._was_read, True
        try:
            return [
                freeze(k.state_dict(), f"{type(k).__name__}.state_dict()") for k in self._keepers
            ]
        except AttributeError:
            if was_read:
                raise
            return []

    def restore(self, states: list[Any]) -> None:
        """Restore the states, unless the layers have changed.

        The rebuilt episode will then differ.
        """
        if len(states) == len(self._keepers):
            for keeper, state in zip(self._keepers, states, strict=True):
                keeper.load_state_dict(thaw(state))
