"""Environments with one planted mistake each, and sound ones that resemble them."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.wrappers import TransformAction, TransformObservation, TransformReward


def unbounded(size):
    return Box(-np.inf, np.inf, (size,), np.float32)


class Point(gym.Env):
    """A sound task, whose subclasses replace one method each."""

    observation_space, action_space, limit = unbounded(3), Box(-1, 1, (3,), np.float32), 50

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-1, 1, 3).astype("float32"), 0
        return self.observe(), {}

    def step(self, action):
        self.move(action)
        self.t += 1
        return self.observe(), self.reward(action), *self.endings(), {}

    def move(self, action):
        self.x += 0.1 * action

    def observe(self):
        return self.x.copy()

    def reward(self, action):
        return -float(np.abs(self.x).sum())

    def endings(self):
        return False, self.t >= self.limit


def deaf():
    return TransformAction(gym.make("Pendulum-v1"), np.zeros_like, None)


def deaf_with_a_constant_reward():
    return TransformAction(gym.make("MountainCar-v0"), lambda _: 1, None)


def deaf_vector(num_envs):
    envs = gym.make_vec("CartPole-v1", num_envs, "vector_entry_point")
    return gym.wrappers.vector.TransformAction(envs, np.zeros_like)


class DeadDimension(Point):
    def move(self, action):
        self.x[[0, 2]] += 0.1 * action[[0, 2]]


def dead_choice():
    return TransformAction(gym.make("CartPole-v1"), lambda both: both[1], MultiDiscrete([3, 2]))


def blind():
    return TransformObservation(gym.make("CartPole-v1"), np.zeros_like, None)


class Stale(Point):
    def observe(self):
        if not self.t:
            self.first = self.x.copy()
        return self.first.copy()


class OneBuffer(Point):
    def observe(self):
        return self.x


class OneDict(Point):
    observation_space = Dict({"x": unbounded(3)})

    def __init__(self):
        self.kept = {}

    def observe(self):
        self.kept["x"] = self.x.copy()
        return self.kept


class LeavesItsSpace(Point):
    observation_space = Box(-1, 1, (3,), np.float32)


class Micrometres(Point):
    def observe(self):
        return self.x * np.float32([1, 1e6, 1])


class TerminatesAtItsLimit(Point):
    def endings(self):
        return self.t >= self.limit, False


class SparseAndTerminates(Point):
    def reward(self, action):
        return float(self.x[0] > 1)

    def endings(self):
        return bool(self.x[0] > 1 or self.t >= self.limit), False


class KeepsCounting(Point):
    ever = 0

    def endings(self):
        self.ever += 1
        return False, self.ever >= self.limit


class MergesTheFlags(gym.Wrapper):
    """Random actions never keep this pole up until its time limit."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or truncated, False, info


def unrewarded():
    return TransformReward(gym.make("Pendulum-v1"), lambda _: 0.0)


class Sparse(Point):
    def reward(self, action):
        return float(np.abs(self.x).max() < 1e-3)


class ConstantFeature(Point):
    observation_space = unbounded(4)

    def observe(self):
        return np.append(self.x, np.float32(1))


class Bandit(Point):
    limit = 1

    def move(self, action):
        pass

    def reward(self, action):
        return -float(np.square(action - self.x).sum())

    def endings(self):
        return self.t >= self.limit, False


class FixedContext(Bandit):
    def endings(self):
        return False, self.t >= 30


class BidOnlyPays(DeadDimension):
    def reward(self, action):
        return float(action[1] * self.x[0])


class Delayed(Point):
    def move(self, action):
        self.queue = [*self.queue, action.copy()] if self.t else [0 * action] * 30
        self.x += 0.1 * self.queue.pop(0)


class WithAClock(TerminatesAtItsLimit):
    observation_space = unbounded(4)

    def observe(self):
        return np.append(self.x, np.float32(1 - self.t / self.limit))


class AnswerAtTheEnd(Point):
    """Only the last action counts, and it should repeat a cue from the start."""

    action_space = Discrete(2)

    def move(self, action):
        pass

    def observe(self):
        return self.x * (self.t == 0)

    def reward(self, action):
        return float(self.t == self.limit and action == (self.x[0] > 0))

    def endings(self):
        return self.t >= self.limit, False


class PaidAtTheEnd(TerminatesAtItsLimit):
    def reward(self, action):
        return super().reward(action) * (self.t == self.limit)


class Unrepeatable(Point):
    def move(self, action):
        self.x += np.random.default_rng().normal(size=3).astype("float32")
