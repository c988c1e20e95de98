"""Environments with privileged keys, costs and other columns, whose every value is known."""

import os
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rlrun


class Tank(gym.Env):
    """Episodes of `length` steps. Step t costs t, and the privileged key holds 100 + t."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, discrete=False, keys=("sensors", "privileged"), length=5, render_mode=None):
        self.length, self.render_mode = length, render_mode
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))
        known = {
            "sensors": spaces.Box(-9, 9, (2,)),
            "privileged": spaces.Box(0, 999, (3,)),
            "camera": spaces.Box(0, 255, (12, 12, 3), np.uint8),
            "map": spaces.Box(0, 255, (9, 9, 1), np.uint8),
        }
        self.observation_space = spaces.Dict([(key, known[key]) for key in keys])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {"label": np.zeros(2)}

    def step(self, action):
        self.t += 1
        info = {"cost": float(self.t), "wear": {"gear": 0.5}, "label": np.array([self.t, -self.t])}
        reward = -float(np.square(action).sum())
        return self.observe(), reward, False, self.t == self.length, info

    def observe(self):
        values = {
            "sensors": self.np_random.uniform(-1, 1, 2).astype("float32"),
            "privileged": np.full(3, 100 + self.t, "float32"),
            "camera": np.full((12, 12, 3), self.t, "uint8"),
            "map": np.full((9, 9, 1), 2 * self.t, "uint8"),
        }
        return {key: values[key] for key in self.observation_space}

    def render(self):
        return np.full((16, 16, 3), 40 * self.t, "uint8")


class SixValues(Tank):
    """It has Safety-Gymnasium's interface."""

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, info.pop("cost"), terminated, truncated, info


class ChargesRarely(Tank):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"cost": 7.0} if self.t == 3 else {}


class ChargesAnArray(Tank):
    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, {"cost": np.array([info["cost"]])}


def tanks(num_envs, mode):
    makers = [lambda length=3 + n: Tank(length=length) for n in range(num_envs)]
    return SyncVectorEnv(makers, autoreset_mode=AutoresetMode[mode])


class Throttle(gym.Env):
    """Each step earns its action, and costs the square of it above zero."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, "float32"), {}

    def step(self, action):
        self.t, speed = self.t + 1, float(action[0])
        seen = np.array([self.t / 10], "float32")
        return seen, speed, self.t == 10, False, {"cost": max(speed, 0) ** 2}


class KillsOnce(rlrun.Callback):
    """Kills the run at step 120, unless the working folder shows that it has done so."""

    def on_episodes(self, run, episodes):
        if run.step == 120 and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
