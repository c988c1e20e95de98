"""An EnvPool task as a gymnasium vector environment that takes a seed at `reset`."""

import importlib.util
import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from rlrun.errors import InputError, suggest

PREFIX = "envpool/"


class EnvPoolVector(gym.vector.VectorEnv[Any, Any, Any]):
    """EnvPool fixes its seeds when it is built, so each seeded reset builds it anew."""

    def __init__(self, name: str, num_envs: int, **arguments: Any) -> None:
        if not importlib.util.find_spec("envpool"):
            raise InputError(f"{name} needs EnvPool. Install rlrun's envpool extra.")
        import envpool

        if name not in (names := [PREFIX + task for task in envpool.list_all_envs()]):
            raise InputError(f"EnvPool has no task {name}. {suggest(name, names)}")
        for key in arguments.keys() & {"seed", "batch_size"}:
            raise InputError(f"rlrun sets EnvPool's {key} itself. Remove env_args.{key}.")
        self._task, self._arguments, self.num_envs = name.removeprefix(PREFIX), arguments, num_envs
        self._pool = self._build(0)
        self.single_observation_space = self._pool.observation_space
        self.single_action_space = self._pool.action_space
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._pool.close()
            self._pool = self._build(seed % (2**31 - self.num_envs))  # It adds each env's index.
        return self._pool.reset()

    def step(self, actions: np.ndarray) -> Any:
        return self._pool.step(actions)

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **_: Any) -> None:
        if hasattr(self, "_pool"):
            self._pool.close()

    def _build(self, seed: int) -> Any:
        import envpool

        with warnings.catch_warnings(action="ignore"):  # Of its own spaces' precision.
            pool = envpool.make_gymnasium(
                self._task, num_envs=self.num_envs, seed=seed, **self._arguments
            )
            assert pool.observation_space is not None and pool.action_space is not None
        return pool
