"""Refusing settings that this machine cannot hold, before anything tries to."""

import itertools

from rich import filesize

from rlrun.config.fields import Role, select
from rlrun.config.schema import Config, OffPolicyConfig
from rlrun.data.spec import Spec
from rlrun.errors import InputError
from rlrun.system import machine

# The least that each takes: a forked worker, a single environment, and a weight with its gradient
# and Adam's two moments.
_ACTOR_BYTES, _ENVIRONMENT_BYTES, _WEIGHT_BYTES = 15_000_000, 4_000, 16


def check_memory(config: Config, spec: Spec, is_vector: bool) -> None:
    actors, algo, needs = config.actors, config.algo, {}
    if config.runtime != "ray":
        needs["actors.count"] = actors.count * _ACTOR_BYTES * (config.runtime == "processes")
        needs["actors.envs"] = actors.count * actors.envs * _ENVIRONMENT_BYTES * (not is_vector)
    widest = spec.vector_size
    for key, widths in select(algo, Role.SHAPING).items():
        if isinstance(widths, tuple) and all(isinstance(width, int) for width in widths):
            weights = sum(a * b for a, b in itertools.pairwise((spec.vector_size, *widths)))
            needs[f"algo.{key}"] = weights * getattr(algo, "critics", 1) * _WEIGHT_BYTES
            widest = max((widest, *widths))
    pixels = sum(c * h * w for c, h, w in spec.image_shapes.values())
    if isinstance(algo, OffPolicyConfig):
        needs["algo.batch_size"] = algo.batch_size * (widest + pixels) * _WEIGHT_BYTES
    elif config.obs.normalize_images:  # A round's images are held as floats.
        needs["actors.steps"] = actors.count * actors.envs * actors.steps * pixels * 4
    free = machine.free_memory()
    for key, needed in needs.items():
        if needed > free:
            raise InputError(
                f"{key} would need at least {filesize.decimal(needed)} of memory, and the limit is "
                f"the {filesize.decimal(free)} that is free. Lower it."
            )
