"""Environments whose observations, seeds, goals or infos are easy to get wrong."""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from torch import nn


class WithConstant(gym.ObservationWrapper):
    """Pendulum in float64, with one more value, which never varies."""

    def __init__(self):
        super().__init__(gym.make("Pendulum-v1"))
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)

    def observation(self, observation):
        return np.append(observation.astype(float), 9.81)


class Cars(gym.Env):
    """Each car has a flag that says whether it is there, a side, and an id. Steer away."""

    observation_space = spaces.Dict(
        cars=spaces.Box(-np.inf, np.inf, (3, 2)), ids=spaces.Box(0, 99, (3,), np.int64)
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.side, present = int(rng.integers(2)), np.array([1, 1, rng.random() < 0.9])
        sides = (2 * self.side - 1) * rng.uniform(0.2, 1, 3) * present
        self.seen = {"cars": np.float32([present, sides]).T, "ids": rng.integers(100, size=3)}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action != self.side), True, False, {}


class OverCars(nn.Module):
    """It gives NaN where no car is there, and fails on an id that is not a whole number."""

    def __init__(self, spec):
        super().__init__()
        self.spec, self.ids, self.embed = spec, nn.Embedding(100, 8), nn.Linear(2, 8)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, observation):
        parts = self.spec.parts(observation)
        cars = parts["cars"].view(-1, 3, 2)
        tokens = self.embed(cars) + 0.01 * self.ids(parts["ids"].long())
        absent = cars[..., 0] < 0.5
        return self.attention(tokens[:, :1], tokens, tokens, absent, need_weights=False)[0][:, 0]


class SeededOnce(gym.Env):
    """Its constructor's seed draws its episodes. With `for_map`, it only sets a constant."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(2)

    def __init__(self, seed=42, for_map=False):
        self.rng, self.for_map = np.random.default_rng(seed), for_map
        self.map = self.rng.random()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.float32([self.map, (self.np_random if self.for_map else self.rng).random()])
        return self.seen, {}

    def step(self, action):
        return self.seen, 0.0, True, False, {}


class Aliased(gym.Env):
    """Its three cells look alike, and the middle one swaps the actions. Only chance gets out."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.cell = self.t = 0
        return np.ones(1, "f"), {}

    def step(self, action):
        self.cell, self.t = (
            max(0, self.cell + (1 if action != (self.cell == 1) else -1)),
            self.t + 1,
        )
        return np.ones(1, "f"), -1.0, bool(self.cell == 3), self.t == 100, {}


class Reach(gym.Env):
    """A point on a line, which ends within 0.1 of its goal."""

    line = spaces.Box(-99, 99, (1,))
    observation_space = spaces.Dict(achieved_goal=line, desired_goal=line)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.at, self.t = np.zeros(1, "f"), 0
        return self.observe(), {}

    def step(self, action):
        self.at, self.t = self.at + 0.2 * action, self.t + 1
        seen = self.observe()
        reward = Reach.compute_reward(self, *seen.values(), {})
        return seen, float(reward), reward == 0, self.t == 30, {}

    def observe(self):
        return {"achieved_goal": self.at.copy(), "desired_goal": np.float32([9])}

    def compute_reward(self, achieved, desired, info):
        return (np.abs(achieved - desired).sum(-1) < 0.1) - 1.0


class Rescaled(gym.ObservationWrapper):
    def __init__(self, factor, has_reward=True):
        super().__init__(Reach())
        self.factor = factor
        if has_reward:
            self.compute_reward = lambda a, b, info: self.env.compute_reward(
                a / factor, b / factor, info
            )

    def observation(self, observation):
        return {name: goal * self.factor for name, goal in observation.items()}


class Lengthening(gym.Env):
    """Each episode is a step longer than the one before."""

    observation_space, action_space, length = spaces.Box(0, 1, (1,)), spaces.Discrete(2), 0

    def reset(self, *, seed=None, options=None):
        self.t, self.length = 0, self.length + 1
        return np.zeros(1, "f"), {"planned": self.length}

    def step(self, action):
        self.t += 1
        return np.zeros(1, "f"), 1.0, self.t == self.length, False, {"bad \udc80": self.t}


def with_statistics(num_envs):
    envs = gym.vector.SyncVectorEnv([Lengthening] * num_envs, autoreset_mode="SameStep")
    return gym.wrappers.vector.RecordEpisodeStatistics(envs)


def with_listed_info(num_envs):
    return gym.wrappers.vector.DictInfoToList(gym.vector.SyncVectorEnv([Lengthening] * num_envs))


class FillsTheDisk(gym.Wrapper):
    """CartPole with a bonus. While `flag` exists, a large bonus finds the disk full."""

    def __init__(self, bonus=0.0, flag="/nonexistent"):
        super().__init__(gym.make("CartPole-v1"))
        self.bonus, self.flag, self.steps = bonus, flag, 0

    def step(self, action):
        self.steps += 1
        if self.bonus > 1 and self.steps > 30 and os.path.exists(self.flag):
            with open("/dev/full", "w") as log:
                log.write("a line")
        observation, reward, *rest = self.env.step(action)
        return observation, reward + self.bonus, *rest


class SeededByKeyword(SeededOnce):
    def __init__(self, **arguments):
        super().__init__(arguments.get("seed", 0))


class SeededForGood(SeededOnce):
    def __init__(self):
        super().__init__(7)


class Lottery(SeededOnce):
    def step(self, action):
        return self.seen, float(self.seen[1]), True, False, {}


class NearReach(Reach):
    """Random play soon reaches its goal."""

    def observe(self):
        return super().observe() | {"desired_goal": np.float32([0.9])}


class SuccessBonus(gym.RewardWrapper):
    def reward(self, reward):
        return 10.0 if reward == 0 else reward


class Succeeding(Lengthening):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"is_success": np.True_}


def with_listed_flags(num_envs):
    return gym.wrappers.vector.DictInfoToList(gym.vector.SyncVectorEnv([Succeeding] * num_envs))


class Bonus(gym.RewardWrapper):
    def __init__(self, env, size):
        super().__init__(env)
        self.size = size

    def reward(self, reward):
        return reward + self.size


class Gain(gym.ActionWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def action(self, action):
        return action * self.factor
