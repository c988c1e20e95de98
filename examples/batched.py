"""A batched simulator in numpy. Try env=examples/batched.py:Docking actors.envs=256."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode


class Docking(gym.vector.VectorEnv):
    """Steer a drifting point onto its dock within 50 steps. Each step costs its distance."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_fps": 10}  # noqa: RUF012

    def __init__(self, num_envs: int, discrete: bool = False) -> None:
        self.num_envs, self.discrete = num_envs, discrete
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
        self.single_action_space = spaces.Discrete(9) if discrete else spaces.Box(-1, 1, (2,))
        self.state = np.zeros((num_envs, 4), np.float32)  # Position and velocity.
        self.steps = np.zeros(num_envs, int)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._restart(np.ones(self.num_envs, bool))
        self.ended = np.zeros(self.num_envs, bool)
        return self.state, {}

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        push = np.stack(divmod(actions, 3), axis=1) - 1 if self.discrete else actions
        self.state[:, 2:] = 0.9 * self.state[:, 2:] + 0.02 * push
        self.state[:, :2] += self.state[:, 2:]
        self.steps += 1
        self._restart(self.ended)  # These copies spend this call on their reset.
        distance, stepped = np.hypot(*self.state[:, :2].T), ~self.ended
        docked, late = stepped & (distance < 0.1), self.steps == 50
        self.ended = docked | late
        return self.state, -distance * stepped, docked, late, {"success": docked}

    def render(self) -> list[np.ndarray]:
        """Only the first copy is filmed."""
        frame, places = np.full((96, 96, 3), 245, np.uint8), np.indices((96, 96)) - 48
        frame[np.hypot(*places) <= 5] = 90, 190, 90
        frame[np.hypot(*(places - 36 * self.state[0, :2, None, None])) <= 3] = 40, 70, 200
        return [frame]

    def _restart(self, copies: np.ndarray) -> None:
        self.state[copies] = self.np_random.uniform(-1, 1, (copies.sum(), 4)) * (1, 1, 0.1, 0.1)
        self.steps[copies] = 0
