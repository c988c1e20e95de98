"""Making the actor of BC or IQL into that of an algorithm which learns online."""

import numpy as np

from rlrun.algos import dqn, ppo, sac
from rlrun.algos.bc import LOG_STD_RANGE
from rlrun.config.fields import Role, select
from rlrun.config.schema import Config
from rlrun.data.spec import Arrays
from rlrun.formats.storage import Header
from rlrun.policy.network import PolicyNetwork, to_arrays
from rlrun.trees import Tree, flatten

_ALGO_KEYS: tuple[str, ...] = (
    "algo.hidden",
    "algo.activation",
    "algo.residual",
    "algo.grids",
    "algo.small_kernels",
)
_ALGO_KEYS += ("algo.recurrent", "algo.memory_size", "algo.prev_actions")


def is_clone(policy: Header) -> bool:
    return policy["config"]["algo"]["name"] in ("bc", "iql")


def actor_settings(policy: Header, config: Config) -> Tree:
    """Return the settings that shape a cloned actor, and that the new run has too."""
    theirs, ours = flatten(policy["config"]), select(config, Role.SHAPING)
    return {key: theirs[key] for key in ours if key.startswith("obs.") or key in _ALGO_KEYS}


def adapt_weights(weights: Arrays, network: PolicyNetwork, notices: list[str]) -> Arrays:
    """Rename a cloned actor's weights to fit `network`. Those of TD3, BC and IQL already do."""
    actor = network.actor
    layers = {int(name.split(".")[2]) for name in weights if name.startswith("actor.head.")}
    matrix, bias = (f"actor.head.{max(layers)}.{part}" for part in ("weight", "bias"))
    if isinstance(actor, sac.ActorNetwork) and "actor.log_std" in weights:
        # Its head gives the log stds too, after the means.
        return weights | {
            matrix: np.concatenate([weights[matrix], np.zeros_like(weights[matrix])]),
            bias: np.concatenate([weights[bias], weights["actor.log_std"].clip(*LOG_STD_RANGE)]),
        }
    if isinstance(actor, dqn.ActorNetwork):
        if actor.values.dueling:  # A state's value comes before the advantages.
            weights = weights | {k: np.insert(weights[k], 0, 0, axis=0) for k in (matrix, bias)}
        return {k.replace("actor.", "actor.values.", 1): values for k, values in weights.items()}
    if isinstance(actor, ppo.ActorCritic):
        if network.spec.action.floats and network.spec.action.bounded:
            notices.append("PPO clips the actions that the clone squashed, so it begins bolder.")
        fresh = {k: v for k, v in to_arrays(network).items() if k.startswith("actor.value.")}
        weights = {
            k.replace("actor.encoder.memory.", "actor.memory."): v for k, v in weights.items()
        }
        return fresh | {k.replace("actor.head.", "actor.policy."): v for k, v in weights.items()}
    return weights
