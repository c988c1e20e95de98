"""Small tasks, each of which takes one ability to solve. Try env=examples/tasks.py:Reach."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class Reach(gym.Env):
    """Move a point onto a target in ten steps. `scale` and `offset` disguise all its numbers."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, discrete: bool = False, scale: float = 1.0, offset: float = 0.0) -> None:
        self.discrete, self.scale, self.offset = discrete, scale, offset
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
        pushes = spaces.Box(offset - scale, offset + scale, (2,), np.float64)
        self.action_space = spaces.Discrete(9, start=-4) if discrete else pushes

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.points, self.steps = self.np_random.uniform(-1, 1, (2, 2)), 0
        return self.offset + self.scale * self.points.ravel(), {}

    def step(self, action: Any) -> Step:
        push = (
            np.array(divmod(action + 4, 3)) - 1
            if self.discrete
            else (action - self.offset) / self.scale
        )
        self.points[0] += 0.25 * push
        self.steps += 1
        distance = float(np.linalg.norm(self.points[0] - self.points[1]))
        observation = self.offset + self.scale * self.points.ravel()
        return observation, -distance, False, self.steps == 10, {"is_success": distance < 0.25}

    def render(self) -> np.ndarray:
        frame = np.full((96, 96, 3), 245, np.uint8)
        for point, colour, radius in zip(
            self.points[::-1], [(90, 190, 90), (40, 70, 200)], (6, 3), strict=True
        ):
            distances = np.hypot(*(np.indices((96, 96)) - (48 + 36 * point)[:, None, None]))
            frame[distances <= radius] = colour
        return frame


class Spot(gym.Env):
    """Say in which quarter of the picture the spot is, ten times. Blind, a quarter are right."""

    observation_space = spaces.Box(0, 255, (24, 24, 3), np.uint8)

    def __init__(self, discrete: bool = True) -> None:
        self.discrete = discrete
        self.action_space = spaces.Discrete(4) if discrete else spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.steps = 0
        return self._draw(), {}

    def step(self, action: Any) -> Step:
        answer = np.array(divmod(action, 2)) if self.discrete else np.asarray(action) > 0
        right = bool((answer == self.quarter).all())
        self.steps += 1
        return self._draw(), float(right), False, self.steps == 10, {}

    def _draw(self) -> np.ndarray:
        picture = self.np_random.integers(64, size=(24, 24, 3), dtype=np.uint8)
        self.quarter = self.np_random.integers(2, size=2)
        row, column = 12 * self.quarter + self.np_random.integers(2, 7, size=2)
        picture[row : row + 4, column : column + 4] = 255
        return picture


class Cue(gym.Env):
    """See a cue, wait `delay` blank steps, then name it. Without memory, half are right."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, delay: int = 8) -> None:
        self.delay = delay

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action: int) -> Step:
        self.steps += 1
        answering = self.steps > self.delay
        observation = np.array([0, self.steps == self.delay], np.float32)
        return observation, float(answering and action == self.cue), answering, False, {}


def blind_cartpole(render_mode: str | None = None) -> gym.Env:
    """CartPole with its velocities hidden."""
    positions = spaces.Box(-np.inf, np.inf, (2,))
    cartpole = gym.make("CartPole-v1", render_mode=render_mode)
    return gym.wrappers.TransformObservation(cartpole, lambda state: state[::2], positions)
