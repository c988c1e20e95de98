"""Atari games with the usual preprocessing, one at a time or as ALE's own vector."""

import importlib
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlrun.envs import registry
from rlrun.errors import InputError

_SKIP = 4
# The arguments that mean the same to a single game and to the vector.
COMMON_ARGUMENTS = {"repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}


def single(registered: EnvSpec, arguments: dict[str, Any], size: int) -> Any:
    _quiet_ale(registered)
    game = gym.make(registered, disable_env_checker=True, **{"frameskip": 1} | arguments)
    simulator = gym.wrappers.AtariPreprocessing(game, frame_skip=_SKIP, screen_size=size)
    simulator.metadata = game.metadata | {"render_fps": 60 / _SKIP}
    return simulator


def vector(registered: EnvSpec, num_envs: int, arguments: dict[str, Any], size: int) -> Any:
    """Build ALE's vector for the same task.

    Its defaults would clip scores, stack and press fire.
    """
    _quiet_ale(registered)
    if limit := arguments.pop("max_episode_steps", None):
        arguments["max_num_frames_per_episode"] = limit * _SKIP
    same: dict[str, Any] = {"img_height": size, "img_width": size, "stack_num": 1}
    same |= {"frameskip": _SKIP, "reward_clipping": False, "use_fire_reset": False}
    return _Frames(gym.make_vec(registered, num_envs, **same | arguments))


class _Frames(gym.vector.VectorWrapper[Any, Any, Any, Any, Any]):
    """Declares a stack of one frame as that frame, so that a policy fits both kinds."""

    def __init__(self, games: Any) -> None:
        super().__init__(games)
        # ALE keeps its mode in the metadata of the class that every vector derives from.
        self.metadata = {"autoreset_mode": gym.vector.VectorEnv.metadata.pop("autoreset_mode")}
        shape = tuple(side for side in games.single_observation_space.shape if side > 1)
        self.single_observation_space = gym.spaces.Box(0, 255, shape, np.uint8)


def _quiet_ale(registered: EnvSpec) -> None:
    if not registry.home(registered).startswith("ale_py"):
        raise InputError(
            f"obs.atari is for Atari games, and {registered.id} is not one. Remove it."
        )
    ale = importlib.import_module("ale_py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
