"""Settling what a run stores and who sees it, from the algorithm's view and the user's settings."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rlrun.config.schema import Config, CostConfig, ObsConfig, ReplayConfig
from rlrun.config.validation import parse
from rlrun.data.columns import ACTOR, CRITIC, PERCEIVED, RAW, Leaf
from rlrun.data.spec import COST, MASK_KEYS, MULTIPLIER, PIXELS, Spec
from rlrun.data.views import Column, Sequences, View
from rlrun.errors import InputError
from rlrun.replay.rings import BOOKKEEPING

_PRIVILEGED = ("privileged", "privileged_state", "critic")
_TAKEN = {*BOOKKEEPING, *MASK_KEYS, PIXELS, MULTIPLIER, "observation", "vector", "action", "reward"}


def with_view_settled(config: Config, view: View) -> Config:
    """Fill in the settings that follow from the view, and refuse those that it cannot serve."""
    if config.obs.critic != "all" and not view.critic:
        raise InputError(
            f"obs.critic is for algorithms with a critic of their own, such as sac, td3, ppo and "
            f"iql. {config.algo.name} has none, so choose its keys with obs.actor. One of your own "
            "can declare a view with critic=True."
        )
    return _with_cost_logged(_with_sequences(config, view), view)


def _with_sequences(config: Config, view: View) -> Config:
    replay = config.replay
    if not isinstance(view, Sequences):
        if replay.sequence or replay.burn_in:
            raise InputError(
                "replay.sequence and replay.burn_in are for off-policy algorithms with memory. Set "
                "algo.recurrent, or remove them."
            )
        return config
    if replay.her:
        raise InputError(
            "replay.her gives each step a goal of its own, which no memory could follow. Set "
            "replay.her=null, or turn memory off."
        )
    burn_in = view.burn_in if replay.burn_in is None else replay.burn_in
    lengths = parse(
        ReplayConfig, {"sequence": replay.sequence or view.length, "burn_in": burn_in}, "replay."
    )
    return replace(
        config, replay=replace(replay, sequence=lengths.sequence, burn_in=lengths.burn_in)
    )


def _with_cost_logged(config: Config, view: View) -> Config:
    key = config.cost.key
    if config.cost.limit is None:
        if config.cost != CostConfig():
            raise InputError("The settings in cost need a limit. Set cost.limit, or remove them.")
        return config
    if not view.cost:
        raise InputError(
            f"{config.algo.name} cannot keep cost.limit. Use sac, td3 or ppo, or declare a "
            "view with cost=True in an algorithm of your own."
        )
    if config.offline:
        raise InputError(
            "cost.limit follows the costs of new episodes, and an offline run has none."
        )
    if config.log.info.get(key, "sum") != "sum":
        raise InputError(f"cost.limit is for the sum of {key}. Remove {key} from log.info.")
    return replace(config, log=replace(config.log, info=config.log.info | {key: "sum"}))


def columns_of(cost: CostConfig, view: View) -> list[Leaf]:
    """List the columns that are read from `info`."""
    leaves = [*map(_as_leaf, [view.columns] if isinstance(view.columns, Column) else view.columns)]
    if cost.limit is not None:
        path = tuple(cost.key.split("/"))
        leaves.append(Leaf(COST, "outcome", (), "float32", path, groups=(CRITIC,)))
    for place, leaf in enumerate(leaves):
        if leaf.name in _TAKEN.union(earlier.name for earlier in leaves[:place]):
            raise InputError(f"The name of the column {leaf.name} is taken. Choose another.")
    return leaves


def _as_leaf(column: Column) -> Leaf:
    if not isinstance(column, Column) or column.of not in ("observation", "step"):
        raise InputError(
            f'A view\'s columns are each parts.Column(NAME, SHAPE, of="observation" or "step"), '
            f"and {column!r} is not."
        )
    if "/" in column.name:
        raise InputError(f"The column {column.name} is nested. Put it at the top level of info.")
    shape = np.broadcast_shapes(column.shape)
    if column.of == "step":
        return Leaf(column.name, "outcome", shape, "float32", (column.name,), groups=())
    return Leaf(column.name, "label", shape, "float32", groups=())


def with_groups(spec: Spec, obs: ObsConfig, view: View, notices: list[str]) -> Spec:
    """Put each part of the observation in the groups that see it."""
    perceived = spec.of_kind(*PERCEIVED)
    if obs.actor == "auto":
        actor = [leaf for leaf in perceived if not _is_among(leaf, _PRIVILEGED)]
    else:
        actor = _chosen(spec, "obs.actor", obs.actor)
    critic = _chosen(spec, "obs.critic", obs.critic)
    for key, leaves in {"obs.actor": actor, "obs.critic": critic}.items():
        if not leaves:
            raise InputError(f"{key} leaves nothing to see. {_choices(spec)}")
    if left_out := ", ".join(leaf.key for leaf in perceived if leaf not in actor):
        notices.append(f"The policy does not see {left_out}. obs.actor chooses its keys.")
        critic = critic if view.critic else []
    members = {ACTOR: actor, CRITIC: critic, RAW: perceived if view.raw else ()}

    def grouped(leaf: Leaf) -> Leaf:
        if leaf in perceived:
            return replace(leaf, groups=tuple(name for name in members if leaf in members[name]))
        return replace(leaf, groups=(*leaf.groups, RAW)) if view.raw and leaf is spec.mask else leaf

    return replace(spec, leaves=tuple(map(grouped, spec.leaves)))


def _chosen(spec: Spec, setting: str, keys: str | tuple[str, ...]) -> list[Leaf]:
    perceived = spec.of_kind(*PERCEIVED)
    for key in () if keys == "all" else keys:
        is_mask = spec.mask and key in MASK_KEYS  # Every network is given that in any case.
        if not (is_mask or any(_is_among(leaf, [key]) for leaf in perceived)):
            raise InputError(
                f"{setting} names {key}, which is not in the observation. {_choices(spec)}"
            )
    return [leaf for leaf in perceived if keys == "all" or _is_among(leaf, keys)]


def _choices(spec: Spec) -> str:
    return f"Choose from: {', '.join(leaf.key for leaf in spec.of_kind(*PERCEIVED))}."


def _is_among(leaf: Leaf, keys: Iterable[str]) -> bool:
    """Whether a leaf has one of these keys, or lies in the Dict that one names."""
    return any(f"{leaf.key}/".startswith(f"{key}/") for key in keys)
