"""An environment's `mirror(observation, action)`, applied to columns of rows."""

import itertools
from typing import Any

import gymnasium as gym
import numpy as np

from rlrun.data.spec import Arrays, Spec
from rlrun.data.values import as_array
from rlrun.envs.layers import layers
from rlrun.errors import InputError, summarize

_CHANGING = (
    gym.ObservationWrapper,
    gym.ActionWrapper,
    gym.vector.VectorObservationWrapper,
    gym.vector.VectorActionWrapper,
)


class Mirror:
    def __init__(self, simulator: Any, spec: Spec) -> None:
        outer = [*itertools.takewhile(lambda x: not hasattr(type(x), "mirror"), layers(simulator))]
        if (owner := next(itertools.islice(layers(simulator), len(outer), None), None)) is None:
            raise InputError(
                "algo.symmetry needs the environment to have a method mirror(observation, action), "
                "which returns both for a batch with left and right swapped."
            )
        if changing := [type(x).__name__ for x in outer if isinstance(x, _CHANGING)]:
            raise InputError(
                f"{changing[0]} changes the observations or actions that the environment's mirror "
                "is written for. Give that wrapper a mirror of its own."
            )
        if beside := [leaf.name for leaf in spec.leaves if leaf.path is None]:
            raise InputError(
                f"algo.symmetry cannot mirror {beside[0]}, which is not part of the observation."
            )
        self._method, self._spec = owner.mirror, spec

    def __call__(self, columns: Arrays) -> Arrays:
        """Mirror every leaf [rows, ...], and an algorithm's "action" [rows, size]."""
        spec, count = self._spec, len(columns["action"])
        observation = _nested({x.path or (): columns[x.name].copy() for x in spec.leaves})
        # Continuous actions are not clipped, since a sample's probability is that of its own value.
        # A choice of -1 marks an episode's start, and the user's code should not be given it.
        given = [
            (
                x.scaling[0] + x.scaling[1] * own
                if x.continuous
                else (own.clip(min=0) + x.low).astype(x.dtype)
            ).reshape(count, *x.shape)
            for x, own in spec.action.split(columns["action"])
        ]
        is_nested = bool(spec.action.parts)
        try:
            seen, taken = self._method(
                observation, spec.action.nested(given) if is_nested else given[0]
            )
            mirrored = {x.name: spec.read(x, seen, {}, (count,)) for x in spec.leaves}
            parts = zip(
                spec.action.pieces,
                spec.action.unnested(taken) if is_nested else [taken],
                strict=True,
            )
            action = spec.action.from_columns({x.name: np.asarray(as_array(y)) for x, y in parts})
        except Exception as error:
            raise InputError(
                f"The environment's mirror failed on a batch of {count}. {summarize(error)}"
            ) from error
        return mirrored | {"action": action}


def _nested(by_path: dict[tuple[Any, ...], np.ndarray]) -> Any:
    """Arrange arrays in the dicts and tuples that their paths lead through."""
    if () in by_path:
        return by_path[()]
    keys = dict.fromkeys(path[0] for path in by_path)
    parts = {k: _nested({p[1:]: x for p, x in by_path.items() if p[0] == k}) for k in keys}
    return tuple(parts.values()) if [*parts] == [*range(len(parts))] else parts
