"""rlrun: parallel reinforcement learning that repeats to the bit and never loses a run."""

import importlib
from typing import TYPE_CHECKING, Any

from rlrun.errors import InputError, RunError, Stopped
from rlrun.system.platforms import UNSUPPORTED

if TYPE_CHECKING:
    from rlrun import algos
    from rlrun.agent import Agent
    from rlrun.api import load_agent, load_policy, resume, train
    from rlrun.envs.robots.base import MujocoVectorEnv
    from rlrun.nets.normalizer import Normalizer
    from rlrun.policy.policy import Policy
    from rlrun.replay.standalone import Replay
    from rlrun.run.callbacks import Callback
    from rlrun.run.launch import Run

__version__ = "0.2.0"
__all__ = [
    "Agent",
    "Callback",
    "InputError",
    "MujocoVectorEnv",
    "Normalizer",
    "Policy",
    "Replay",
    "Run",
    "RunError",
    "Stopped",
    "algos",
    "load_agent",
    "load_policy",
    "resume",
    "train",
]

# Imported on first use, so that the command line can answer, or start workers, before torch loads.
_HOMES = {
    "train": "api",
    "resume": "api",
    "load_policy": "api",
    "load_agent": "api",
    "Agent": "agent",
    "Callback": "run.callbacks",
    "MujocoVectorEnv": "envs.robots.base",
    "Normalizer": "nets.normalizer",
    "Replay": "replay.standalone",
    "Policy": "policy.policy",
    "Run": "run.launch",
}


def __getattr__(name: str) -> Any:
    if UNSUPPORTED and name in (*__all__, "parts"):
        raise ImportError(UNSUPPORTED)
    if name in ("algos", "parts"):
        return importlib.import_module(f"rlrun.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'rlrun' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rlrun.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
