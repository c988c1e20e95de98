"""Signs, in an environment that is being tried, that a run would mislead without failing."""

import itertools
from contextlib import suppress
from typing import Any

import psutil

from rlrun.config.schema import Config
from rlrun.data.spec import Arrays, Spec
from rlrun.envs.batch import EnvBatch
from rlrun.envs.layers import layers

SEVERAL = (
    "If each instance needs a port or a robot of its own, name the argument that chooses it with "
    "env_index_arg. If only one can live, set env_exclusive=true."
)
_LONG_VECTOR = 20_000
_BLANK_ROWS = 30
# Wrappers whose running statistics no policy file would hold.
_NORMALIZERS = {
    "NormalizeObservation": "a saved policy will not have its statistics, and will score "
    "otherwise when loaded. Remove it: obs.normalize does the same, and is saved",
    "NormalizeReward": "the returns that are reported are scaled ones. Remove it: as obs.normalize "
    "does for observations, algo.scale_rewards scales what is learned from",
}


def sockets() -> set[Any]:
    """Return this process's sockets that listen or are connected."""
    with suppress(psutil.Error):
        return {(each.fd, each.laddr) for each in psutil.Process().net_connections("all")}
    return set()


def cautions(
    config: Config, spec: Spec, envs: EnvBatch, first: Arrays, sockets_before: set[Any]
) -> list[str]:
    kinds = {kind.__name__ for layer in layers(envs.simulator) for kind in type(layer).__mro__}
    found = [f"With {name}, {harm}." for name, harm in _NORMALIZERS.items() if name in kinds]
    if sockets() - sockets_before and not (config.env_index_arg or config.env_exclusive):
        found.append(f"The environment opens a socket, and a run has several instances. {SEVERAL}")
    if "AtariEnv" in kinds and not (config.obs.atari or "AtariPreprocessing" in kinds):
        found.append("This Atari game is not preprocessed. The ids of the form ALE/Pong-v5 are.")
    found += [
        f"{leaf.name} {leaf.shape} is learned as a flat vector of {leaf.size:,} values. An image "
        "should be uint8, or have the bounds 0 and 1 or 0 and 255."
        for leaf in spec.of_kind("continuous", "binary")
        if leaf.size >= _LONG_VECTOR
    ]
    blank = [leaf.name for leaf in spec.of_kind("image", "recorded") if is_blank(first[leaf.name])]
    for rows in itertools.islice(envs.play_at_random(0), _BLANK_ROWS) if blank else ():
        blank = [name for name in blank if is_blank(rows.columns[name])]
    return found + [f"{name} was a blank image in each of its first steps." for name in blank]


def is_blank(pixels: Any) -> bool:
    return bool(pixels.min() == pixels.max())
