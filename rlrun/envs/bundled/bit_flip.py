"""The bit-flipping task of "Hindsight Experience Replay" (Andrychowicz et al., 2017)."""

from typing import Any

import gymnasium as gym
import numpy as np

Goals = dict[str, np.ndarray]


class BitFlip(gym.Env[Goals, int]):
    """Flip one bit a step until all match the goal. Each other step costs 1; there are `bits`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, bits: int = 20, render_mode: str | None = None) -> None:
        self.bits, self.render_mode = bits, render_mode
        self.observation_space = gym.spaces.Dict(
            achieved_goal=gym.spaces.MultiBinary(bits), desired_goal=gym.spaces.MultiBinary(bits)
        )  # type: ignore[assignment]
        self.action_space = gym.spaces.Discrete(bits)  # type: ignore[assignment]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Goals, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        if (self._state == self._goal).all():
            self._state[0] ^= 1
        self._steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Goals, float, bool, bool, dict[str, Any]]:
        self._state[action] ^= 1
        self._steps += 1
        solved = bool(self.compute_terminated(self._state, self._goal, {}))
        timed_out = self._steps >= self.bits
        return self._observe(), solved - 1.0, solved, timed_out, {"is_success": solved}

    def compute_terminated(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return (achieved == desired).all(axis=-1)

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return self.compute_terminated(achieved, desired, info) - 1.0

    def render(self) -> Any:
        """Draw the goal above the state, whose wrong bits are red."""
        colours = np.array([[40, 40, 48], [235, 235, 235], [110, 30, 30], [240, 90, 80]], np.uint8)
        cells = colours[np.stack([self._goal, self._state + 2 * (self._state != self._goal)])]
        return cells.repeat(16, axis=0).repeat(16, axis=1)

    def _observe(self) -> Goals:
        return {"achieved_goal": self._state.copy(), "desired_goal": self._goal.copy()}
