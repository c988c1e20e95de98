"""Callbacks, wrappers, and the environments that show what they did."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import rlrun


class Levels(gym.Env):
    """Observes its level and its step. Each step earns `pay`, plus the level."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space, action_space = spaces.Box(0, 99, (2,)), spaces.Box(-1, 1, (1,))

    def __init__(self, pay=1.0, dies_at=None, mark=None, port=None):
        self.level, self.pay, self.dies_at, self.mark = 0, pay, dies_at, mark
        if port is not None:
            Path(f"port-{port}").touch()

    def set_level(self, level):
        self.level = level

    def harder(self, by=1):
        self.level += by

    def reset(self, *, seed=None, options=None):
        self.t, self.bonus = 0, (options or {}).pop("bonus", 0)
        return np.array([self.level, 0], "f"), {"t": 100, "deep": {"once": 5}}

    def step(self, action):
        self.t += 1
        if self.level == self.dies_at and self.t == 3 and not os.path.exists(self.mark):
            Path(self.mark).touch()
            os._exit(9)
        info = {"t": self.t, "deep": {"t": self.t, "er": {"t": -self.t}}, "mean": self.t}
        reward = self.pay + self.level + self.bonus
        return np.array([self.level, self.t], "f"), reward, False, self.t == 7, info

    def render(self):
        return np.eye(20, 40, self.t)


class Kept(Levels):
    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


def levels_together(num_envs, mode="NextStep"):
    return gym.vector.SyncVectorEnv([Levels] * num_envs, autoreset_mode=mode)


class Pay(gym.RewardWrapper):
    def __init__(self, env, times=1, plus=0):
        super().__init__(env)
        self.times, self.plus = times, plus

    def reward(self, reward):
        return self.times * reward + self.plus


class Raise(rlrun.Callback):
    def __init__(self, hook, at):
        setattr(self, hook, lambda run, _: run.step == at and run.call_envs("set_level", 1))


class Climb(rlrun.Callback):
    """A level for every third episode, and two for each evaluation."""

    episodes = 0

    def on_episodes(self, run, episodes):
        before, self.episodes = self.episodes, self.episodes + len(episodes)
        if self.episodes // 3 > before // 3:
            run.call_envs("harder")

    def on_evaluation(self, run, results):
        run.call_envs("harder", by=2)

    def state_dict(self):
        return {"episodes": self.episodes}

    def load_state_dict(self, state):
        self.episodes = state["episodes"]


class Fragile(Climb):
    """While the flag's file exists, it fails from step 100 on, having done half its work."""

    def __init__(self, hook, flag):
        work = getattr(self, hook)

        def then_fail(run, *arguments):
            work(run, *arguments)
            if run.step >= 100 and os.path.exists(flag):
                raise ValueError("Boom")

        setattr(self, hook, then_fail)


class Stop(rlrun.Callback):
    def __init__(self, at):
        self.at = at

    def on_episodes(self, run, episodes):
        if run.step == self.at:
            run.stop()


class Heater(gym.Env):
    """A mode and a power, for 20 steps. Mode 1 at power 0.75 earns 1."""

    observation_space = spaces.Box(0, 99, (1,))
    action_space = spaces.Dict(mode=spaces.Discrete(2), power=spaces.Box(0, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        return np.array([self.t], "f"), self.earn(action), False, self.t == 20, {}

    def earn(self, action):
        return action["mode"] * (1 - abs(action["power"][0] - 0.75))


class Nested(Heater):
    action_space = spaces.Tuple(
        [
            spaces.Discrete(3, start=-1),
            spaces.Dict(grip=spaces.MultiBinary(2), move=spaces.Box(-2, 4, (2, 1), np.float64)),
            spaces.MultiDiscrete([2, 4]),
        ]
    )

    def earn(self, action):
        return action[0] + action[1]["move"].sum()


class Hands(Heater):
    action_space = spaces.Dict(
        left=spaces.Box(0, 2, (2,)), right=spaces.Tuple([spaces.Box(-3, -1, ())])
    )

    def earn(self, action):
        return action["left"].sum() + 10 * action["right"][0]


def heaters(num_envs):
    return gym.vector.SyncVectorEnv([Nested] * num_envs)
