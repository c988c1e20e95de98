"""The algorithms, and what the rest of rlrun asks of one."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from rlrun.algos.dqn import DQN
from rlrun.algos.drq import DrQ
from rlrun.algos.ppo import PPO
from rlrun.algos.sac import SAC
from rlrun.algos.td3 import TD3
from rlrun.config.schema import AlgoConfig, OffPolicyConfig, OnPolicyConfig
from rlrun.core import userfiles
from rlrun.core.errors import InputError, suggest, summarize
from rlrun.core.spec import Spec
from rlrun.nets.noise import Noise

BUILT_IN: dict[str, Any] = {"sac": SAC, "td3": TD3, "ddpg": TD3, "drq": DrQ, "dqn": DQN, "ppo": PPO}


class Algorithm(Protocol):
    """An `nn.Module` built as `Class(config, spec)`, all of whose state is parameters and buffers.

    The class attribute `Config` is a frozen dataclass derived from `OffPolicyConfig` or
    `OnPolicyConfig`. The optional `actions`, "continuous" or "discrete", limits what it serves.

    `actor` is the part that plays: `actor(observation, noise, carry)` gives the action and the
    next carry, and is deterministic when `noise` is None. A carry is [batch, actor.carry_size]
    (default 0), and zero at an episode's start.

    An on-policy algorithm also has `prepare(rollout, behaviour)`, which gives the tensors whose
    rows make up its minibatches.
    """

    actor: nn.Module
    prepare: Callable[..., Any]

    def update(self, batch: Any, noise: Noise, progress: Tensor) -> dict[str, Tensor]:
        """Learn from one batch, in place, with fixed shapes and no branch on a tensor's value.

        `progress` runs from 0 to 1 over the run. Scalars that are returned get logged;
        "priority" [batch] goes to a prioritized replay.
        """


def find(name: str) -> Any:
    """The class of a built-in algorithm or of FILE.py:NAME."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    if not userfiles.split(name):
        raise InputError(f"There is no algorithm {name}. {suggest(name, BUILT_IN)}")
    found = userfiles.load(name)
    config = getattr(found, "Config", None)
    if not (isinstance(config, type) and issubclass(config, OffPolicyConfig | OnPolicyConfig)):
        raise InputError(f"{name} needs a Config class derived from Off- or OnPolicyConfig.")
    if not (issubclass(found, nn.Module) and hasattr(found, "update")):
        raise InputError(f"{name} must be a torch.nn.Module with an update method.")
    return found


def build(config: AlgoConfig, spec: Spec, seed: int) -> Any:
    """A new algorithm, whose weights depend on `seed` alone."""
    check_actions(config.name, spec)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            algorithm = find(config.name)(config, spec)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"Could not build {config.name}. {summarize(error)}") from error
    if not isinstance(getattr(algorithm, "actor", None), nn.Module):
        raise InputError(f"{config.name} needs an `actor` attribute that is a torch.nn.Module.")
    attributes = (value for part in algorithm.modules() for value in vars(part).values())
    if any(isinstance(value, torch.optim.Optimizer) for value in attributes):
        raise InputError(
            f"{config.name} holds a torch.optim optimizer, whose state no checkpoint would keep. "
            "Use rlrun.parts.Adam."
        )
    return algorithm


def check_actions(name: str, spec: Spec) -> None:
    action, serves = spec.action, getattr(find(name), "actions", None)
    if serves and serves != {"Box": "continuous", "Discrete": "discrete"}.get(action.space):
        others = {"Box": "sac, td3 or ppo", "Discrete": "dqn or ppo"}.get(action.space, "ppo")
        raise InputError(f"{name} cannot serve {action.space} actions. Use algo={others}.")
    if serves == "continuous" and not action.bounded:
        raise InputError(
            f"{name} needs bounded actions, and these reach from {min(action.low):g} to "
            f"{max(action.high):g}. Set action_bounds=[LOW,HIGH], or use algo=ppo."
        )
