"""The statistics by which each group's observations are normalized: kept, updated and saved."""

from rlrun.config.schema import Strategy
from rlrun.data.spec import ACHIEVED_GOAL, DESIRED_GOAL, Arrays, Spec
from rlrun.envs.task import Task
from rlrun.formats.storage import under_prefix, with_prefix
from rlrun.nets.features import BatchFeatures
from rlrun.policy.network import PolicyNetwork, load_arrays, to_arrays
from rlrun.replay.rings import Rings, Window

_IMAGES_OBSERVED = 32  # Of each round, for `obs.normalize_images`.


def batch_features(task: Task, network: PolicyNetwork) -> BatchFeatures:
    """Build the features of a batch around the actor's, which stay those of `network`."""
    config = task.config
    return BatchFeatures(task.spec, config.obs, bool(config.algo.encoder), network.features)


def learner_state(algorithm: Arrays, features: BatchFeatures) -> Arrays:
    state = with_prefix("algorithm", algorithm)
    for prefix, part in features.by_prefix().items():
        state |= with_prefix(prefix, to_arrays(part))
    return state


def load_statistics(features: BatchFeatures, state: Arrays) -> None:
    for prefix, part in features.by_prefix().items():
        load_arrays(part, under_prefix(prefix, state))


def observe(
    features: BatchFeatures, rings: Rings, window: Window, spec: Spec, her: Strategy | None
) -> None:
    """Update the normalizer from these rows."""
    if not len(slots := rings.slots(*window.indices())):  # An agent may be absent for a round.
        return
    rows = {leaf.name: rings.take(leaf.name, slots) for leaf in spec.of_kind("continuous")}
    few = slots[:: -(-len(slots) // _IMAGES_OBSERVED)]
    images = spec.of_kind("image") if features.has_pixels else ()
    rows |= {leaf.name: rings.take(leaf.name, few) for leaf in images}
    features.observe(rows)
    if her and DESIRED_GOAL in rows:
        # Achieved goals will stand in for desired ones, which may hardly vary themselves.
        features.observe(rows | {DESIRED_GOAL: rings.take(ACHIEVED_GOAL, slots)})
