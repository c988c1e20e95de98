"""Tasks in which the policy cannot see the whole state. See docs/memory.md and docs/critics.md."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TransformObservation


def _first(count: int, env: gym.Env) -> gym.Env:
    space = Box(-np.inf, np.inf, (count,), env.observation_space.dtype)
    return TransformObservation(env, lambda state: state[:count], space)


def blind_pendulum(render_mode: str | None = None) -> gym.Env:
    """Pendulum without its velocity."""
    return _first(2, gym.make("Pendulum-v1", render_mode=render_mode))


def blind_cheetah(render_mode: str | None = None) -> gym.Env:
    """HalfCheetah with its positions alone."""
    return _first(8, gym.make("HalfCheetah-v5", render_mode=render_mode))


class NoisySensors(gym.ObservationWrapper):
    """Gives noisy readings as "sensors", and the true state as "privileged"."""

    def __init__(self, env: gym.Env, std: Any) -> None:
        super().__init__(env)
        state = Box(-np.inf, np.inf, env.observation_space.shape, np.float32)
        self.observation_space, self._std = Dict(sensors=state, privileged=state), np.array(std)

    def observation(self, state: np.ndarray) -> dict[str, np.ndarray]:
        noisy = state + self._std * self.np_random.standard_normal(state.shape)
        return {"sensors": noisy.astype("float32"), "privileged": state.astype("float32")}


def noisy_pendulum(noise: float = 0.3, render_mode: str | None = None) -> gym.Env:
    """Pendulum with noise on each reading, as a share of that reading's usual size."""
    env = gym.make("Pendulum-v1", render_mode=render_mode)
    return NoisySensors(env, noise * np.array([1, 1, 4]))
