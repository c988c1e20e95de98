"""The built-in algorithms, and the functions that find and build any algorithm by its name."""

import inspect
from typing import Any

import torch
from torch import nn

from rlrun.algos.base import Algorithm, BuiltInConfig
from rlrun.algos.bc import BC, BCConfig
from rlrun.algos.distill import Distill, DistillConfig
from rlrun.algos.dqn import DQN, DQNConfig
from rlrun.algos.drq import DrQ, DrQConfig
from rlrun.algos.iql import IQL, IQLConfig
from rlrun.algos.ppo import PPO, PPOConfig
from rlrun.algos.pqn import PQN, PQNConfig
from rlrun.algos.sac import SAC, SACConfig
from rlrun.algos.td3 import TD3, TD3Config
from rlrun.config.fields import keys
from rlrun.config.recipes import note_stored
from rlrun.config.schema import AlgoConfig, Config, OffPolicyConfig, OnPolicyConfig
from rlrun.config.validation import parse
from rlrun.data.spec import Spec
from rlrun.data.views import Rollouts, Sequences, Transitions, View
from rlrun.errors import InputError, suggest, summarize
from rlrun.nets.modes import start_training
from rlrun.seeds import Stream, derive, seeded_globals
from rlrun.state import own_globals
from rlrun.state.module_state import follow
from rlrun.state.snapshot import move_tensors
from rlrun.system import usercode
from rlrun.trees import Tree, to_tree

__all__ = [
    "BC",
    "DQN",
    "IQL",
    "PPO",
    "PQN",
    "SAC",
    "TD3",
    "BCConfig",
    "DQNConfig",
    "Distill",
    "DistillConfig",
    "DrQ",
    "DrQConfig",
    "IQLConfig",
    "PPOConfig",
    "PQNConfig",
    "SACConfig",
    "TD3Config",
]
BUILT_IN: dict[str, Any] = {
    "sac": SAC,
    "td3": TD3,
    "ddpg": TD3,
    "drq": DrQ,
    "dqn": DQN,
    "pqn": PQN,
    "ppo": PPO,
    "bc": BC,
    "iql": IQL,
    "distill": Distill,
}


def to_config(settings: Tree, is_stored: bool = True) -> Config:
    """Validate settings into a Config. Code that stored settings name is announced first."""
    if is_stored:
        note_stored(settings)
    usercode.look_in(settings.get("env_folder"))
    named = parse(AlgoConfig, {"name": settings["algo"].get("name", "auto")}, "algo.")
    return parse(Config, settings, algo=find(named.name).Config)


def find(name: str) -> Any:
    """Return the class of a built-in algorithm, or of a user's."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    if not usercode.is_code(name):
        raise InputError(f"There is no algorithm {name}. {suggest(name, BUILT_IN)}")
    found = usercode.load(name)
    config = getattr(found, "Config", None)
    if not (isinstance(config, type) and issubclass(config, OffPolicyConfig | OnPolicyConfig)):
        raise InputError(f"{name} needs a Config class derived from Off- or OnPolicyConfig.")
    if issubclass(config, BuiltInConfig) and hasattr(config, "anneal_lr"):  # It would be ignored.
        raise InputError(f"The Config of {name} declares anneal_lr. Declare lr_schedule instead.")
    if hasattr(found, "data_view") and inspect.isfunction(
        inspect.getattr_static(found, "data_view")
    ):
        raise InputError(f"The data_view of {name} must be a staticmethod or a classmethod.")
    if not (isinstance(found, type) and issubclass(found, nn.Module) and hasattr(found, "update")):
        raise InputError(f"{name} must be a torch.nn.Module with an update method.")
    return found


def view_of(config: AlgoConfig) -> View:
    """Return the view that an algorithm declares, or else the plain one of its Config's base."""
    view = getattr(find(config.name), "data_view", Algorithm.data_view)(config)
    kinds = (Rollouts,) if isinstance(config, OnPolicyConfig) else (Transitions, Sequences)
    if not isinstance(view, kinds):
        wanted = " or ".join(f"parts.{kind.__name__}(...)" for kind in kinds)
        raise InputError(f"With its Config's base, data_view of {config.name} must give {wanted}.")
    family, _ = family_of(config.name)
    needed = BUILT_IN[family].data_view(config) if family else View()
    if needed.critic > view.critic or isinstance(needed, Sequences) > isinstance(view, Sequences):
        raise InputError(
            f"The data_view of {config.name} lacks what {family} itself needs. Make it a "
            "classmethod, and return dataclasses.replace(super().data_view(config), ...)."
        )
    return view


def family_of(name: str) -> tuple[str | None, Tree]:
    """Return the built-in algorithm whose presets apply, and a subclass's own defaults."""
    if name in BUILT_IN:
        return name, {}
    found = find(name)
    bases = (key for base in found.__mro__ for key, kind in BUILT_IN.items() if kind is base)
    if (family := next(bases, None)) is None:
        return None, {}
    ours, own = keys(BUILT_IN[family].Config), keys(found.Config)
    redeclared = [k for k in ours.keys() & own.keys() if own[k] != ours[k]]
    return family, {f"algo.{key}": to_tree(own[key].default) for key in redeclared}


def build(
    config: AlgoConfig, spec: Spec, seed: int, device: torch.device | None = None
) -> Algorithm:
    """Build an algorithm in training mode. Its weights depend on `seed` alone."""
    assert not spec.policies, "Networks are built from the spec of one policy."
    check_actions(config.name, spec)
    own_globals.before_building()
    with seeded_globals(derive(seed, Stream.WEIGHTS, spec.number)):
        try:
            algorithm: Algorithm = find(config.name)(config, spec)
            start_training(algorithm)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"Could not build {config.name}. {summarize(error)}") from error
    if not isinstance(getattr(algorithm, "actor", None), nn.Module):
        raise InputError(f"{config.name} needs an `actor` attribute that is a torch.nn.Module.")
    if device and device.type != "cpu" and config.has_users_code:
        move_tensors(algorithm, device)
    follow(algorithm.to(device) if device else algorithm, config.has_users_code)
    return algorithm


def takes_bytes(config: AlgoConfig) -> bool:
    """Whether it can learn from uint8 images, a quarter the size. Users' code gets floats."""
    return not config.has_users_code


def check_actions(name: str, spec: Spec) -> None:
    action, serves = spec.action, getattr(find(name), "actions", None)
    is_one_choice = [part.space for part in action.pieces] == ["Discrete"]
    kind = "continuous" if action.continuous else "discrete" if is_one_choice else None
    is_mixed = 0 < action.floats < action.size
    if serves != "any" and (is_mixed or serves not in (None, kind)):
        others = {"continuous": "sac, td3 or ppo", "discrete": "dqn, pqn or ppo", None: "ppo"}[kind]
        whose = f"the {action.space} actions of {spec.agents[0]}" if spec.agents else None
        raise InputError(
            f"{name} cannot serve {whose or f'{action.space} actions'}. Use algo={others}."
        )
    if serves == "continuous" and not action.bounded:
        raise InputError(
            f"{name} needs bounded actions, and these reach from {min(action.low):g} to "
            f"{max(action.high):g}. Set action_bounds=[LOW,HIGH], or use algo=ppo."
        )
