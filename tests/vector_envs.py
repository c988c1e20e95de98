"""Batched simulators with known answers."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from toy_envs import Masked, OneState, box

MODES = [mode.value for mode in AutoresetMode]


class Counters(gym.vector.VectorEnv):
    """Observes [episode, t, last action], in one array that it changes in place, and earns t.

    An episode's number is drawn at random, and gives its length. Even ones terminate.
    """

    single_observation_space = box(3, dtype=np.float64)

    def __init__(
        self, num_envs, mode="NextStep", discrete=False, tensors=False, longest=9, lacks=""
    ):
        self.num_envs, self.mode, self.longest = num_envs, AutoresetMode(mode), longest
        self.tensors, self.lacks = tensors, lacks
        self.single_action_space = spaces.Discrete(3) if discrete else box(1, 1)
        self.metadata = {} if lacks == "mode" else {"autoreset_mode": self.mode}
        self.state = np.zeros((num_envs, 3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ended = np.zeros(self.num_envs, bool)
        heeds = options and self.lacks != "reset_mask"
        self._restart(options["reset_mask"] if heeds else ~self.ended)
        return self._out(self.state), {}

    def step(self, actions):
        assert isinstance(actions, torch.Tensor if self.tensors else np.ndarray)
        assert self.mode is not AutoresetMode.DISABLED or not self.ended.any()
        self.state[:, 1] += 1
        self.state[:, 2] = np.asarray(actions).reshape(-1)
        if self.mode is AutoresetMode.NEXT_STEP:
            self._restart(self.ended)
        episode, t = self.state[:, :2].T.copy()
        self.ended, info = t > episode % self.longest, {"t": self._out(t)}
        if self.mode is AutoresetMode.SAME_STEP:
            if self.lacks not in ("final_obs", "mode"):
                info["final_obs"] = self._out(self.state.copy())
            self._restart(self.ended)
        endings = self.ended & (episode % 2 == 0), self.ended & (episode % 2 == 1)
        return *map(self._out, (self.state, t, *endings)), info

    def _restart(self, copies):
        self.state[copies] = 0
        self.state[copies, 0] = self.np_random.integers(10**9, size=copies.sum())

    def _out(self, array):
        if not self.tensors:
            return array
        return torch.from_numpy(array).requires_grad_(array.dtype.kind == "f")


class Member(gym.Env):
    """One copy of `Counters`, with its observation in a Dict, for gymnasium's own vectors."""

    observation_space = spaces.Dict(counts=box(3, dtype=np.float64))
    action_space = box(1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.integers(10**9), 0, 0], float)
        return {"counts": self.state.copy()}, {"t": 0}

    def step(self, action):
        self.state[1:] = self.state[1] + 1, action[0]
        episode, t = self.state[:2]
        ended = t > episode % 9
        endings = ended and episode % 2 == 0, ended and episode % 2 == 1
        return {"counts": self.state.copy()}, t, *endings, {"t": t}


def synchronous(num_envs, mode):
    return gym.vector.SyncVectorEnv([Member] * num_envs, autoreset_mode=mode)


def masked(mode, **more):
    return gym.vector.SyncVectorEnv([Masked] * more.get("num_envs", 1), autoreset_mode=mode)


def one_state(num_envs, mode, **arguments):
    def make():
        return gym.wrappers.TimeLimit(OneState(**arguments), 5)

    return gym.vector.SyncVectorEnv([make] * num_envs, autoreset_mode=mode)


def always_three():
    return Counters(3)
