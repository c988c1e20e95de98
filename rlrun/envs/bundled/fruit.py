"""The fruit-collection task of "Hybrid Reward Architecture" (van Seijen et al., 2017)."""

from typing import Any

import gymnasium as gym
import numpy as np

SIDE, FRUITS = 10, 5
SITES = np.array([[0, 0], [0, 9], [1, 4], [3, 7], [4, 2], [5, 5], [6, 9], [8, 3], [9, 0], [9, 8]])
MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
View = dict[str, np.ndarray]


class Fruit(gym.Env[View, int]):
    """Eat the 5 fruits on a 10×10 grid. The reward has a component for each of the 10 sites."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Dict(
            position=gym.spaces.Discrete(SIDE * SIDE),
            fruit=gym.spaces.MultiBinary(len(SITES)),
        )  # type: ignore[assignment]
        self.action_space = gym.spaces.Discrete(len(MOVES))  # type: ignore[assignment]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[View, dict[str, Any]]:
        super().reset(seed=seed)
        self._fruit = self.np_random.permutation(len(SITES)) < FRUITS
        self._position = self.np_random.integers(SIDE, size=2)
        while self._underfoot().any():
            self._position = self.np_random.integers(SIDE, size=2)
        return self._observe(), {}

    def step(self, action: int) -> tuple[View, Any, bool, bool, dict[str, Any]]:
        self._position = np.clip(self._position + MOVES[action], 0, SIDE - 1)
        eaten = self._underfoot()
        self._fruit &= ~eaten
        cleared = not self._fruit.any()
        return self._observe(), eaten.astype(np.float32), cleared, False, {"is_success": cleared}

    def render(self) -> Any:
        cells = np.full((SIDE, SIDE, 3), 32, np.uint8)
        cells[*SITES.T] = np.where(self._fruit[:, None], [90, 200, 90], [60, 60, 70])
        cells[*self._position] = [250, 210, 70]
        return cells.repeat(16, axis=0).repeat(16, axis=1)

    def _underfoot(self) -> Any:
        return self._fruit & (self._position == SITES).all(axis=1)

    def _observe(self) -> View:
        return {"position": self._position @ [SIDE, 1], "fruit": self._fruit.astype(np.int8)}
