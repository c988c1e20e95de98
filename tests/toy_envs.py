"""Environments with known answers. The tests name them as users would, by FILE.py:NAME."""

import os
import random
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlrun.seeds import Stream, derive


def box(size, limit=np.inf, dtype=np.float32):
    return spaces.Box(-limit, limit, (size,), dtype)


class OneState(gym.Env):
    """Reward 1 for ever, or with `terminates`, once."""

    observation_space = box(1)

    def __init__(self, discrete=False, terminates=False):
        self.action_space = spaces.Discrete(2) if discrete else box(1, 1)
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 1, self.terminates, False, {}


class Counting(gym.Env):
    """Observes [episode seed, t, last action], in one array that it changes in place."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = box(3, dtype=np.float64)

    def __init__(self, discrete=False, longest=9, delay=0.0, fps=10):
        self.action_space = spaces.Discrete(3) if discrete else box(1, 1)
        self.longest, self.delay = longest, delay
        self.metadata = self.metadata | {"render_fps": fps}
        self.state, self.picture = np.zeros(3), np.zeros((16, 16, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = seed or 0, 0, 0
        return self.state, {}

    def step(self, action):
        if self.delay:
            time.sleep(self.delay)
        self.state[1:] = self.state[1] + 1, np.sum(action)
        seed, t = int(self.state[0]), int(self.state[1])
        ends = bool(self.longest) and t > seed % self.longest
        return self.state, float(t), ends and seed % 2 == 0, ends and seed % 2 == 1, {"t": t}

    def render(self):
        self.picture[:] = 0
        self.picture[int(self.state[1]) % 16, :] = 255
        return self.picture


class GlobalRandom(gym.Env):
    observation_space, action_space = box(2, dtype=np.float64), spaces.Discrete(2)

    def __init__(self, log=None):
        self.log = log

    def reset(self, *, seed=None, options=None):
        drawn = np.array([np.random.random(), random.random()])
        if self.log:
            with open(self.log, "a") as file:
                file.write(f"{drawn[0]} {drawn[1]}\n")
        return drawn, {}

    def step(self, action):
        return np.random.random(2), random.random(), False, False, {}


class Faulty(Counting):
    """Fails at its `at`-th step; only the first `times` times, counted in the folder `marks`."""

    def __init__(self, fault, at=30, marks=None, times=1, repeatable=True):
        super().__init__(longest=40)
        self.fault, self.at, self.marks, self.times = fault, at, marks, times
        self.steps, self.repeatable = 0, repeatable

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if not self.repeatable:
            observation[2] = np.random.default_rng().random()
        self.steps += 1
        if self.steps != self.at or not self._is_due():
            return observation, reward, *rest
        if self.fault == "raise":
            raise ZeroDivisionError("the reactor is too hot")
        if self.fault == "hang":
            time.sleep(1000)
        if self.fault.startswith("SIG"):
            os.kill(os.getpid(), signal.Signals[self.fault])
        if self.fault == "nan":
            return observation * np.nan, reward, *rest
        return observation, {"inf": np.inf, "huge": 1e38}[self.fault], *rest

    def _is_due(self):
        if self.marks is None:
            return True
        for attempt in range(self.times):
            try:
                Path(self.marks, f"mark{attempt}").touch(exist_ok=False)
            except FileExistsError:
                continue
            return True
        return False


class Gated(Counting):
    """Evaluation waits for the file `open`. Each step of training adds a byte to `steps`."""

    def __init__(self, breaks_at=None):
        super().__init__(longest=40)
        self.breaks_at, self.steps = breaks_at, 0

    def reset(self, *, seed=None, options=None):
        self.is_evaluated = seed == derive(0, Stream.EVALUATION, 0, 0)
        self.is_tried = seed == derive(0, Stream.PROBE)
        while self.is_evaluated and not Path("open").exists():
            time.sleep(0.01)
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, *rest = super().step(action)
        if not (self.is_evaluated or self.is_tried):
            with open("steps", "a") as file:
                file.write(".")
            self.steps += 1
            assert self.steps != self.breaks_at
        return observation, float(action[0]), *rest


class Strict(gym.Env):
    """Has the spaces that it is given, and raises if an action is not in its own."""

    def __init__(self, observation_space, action_space, log=None):
        self.observation_space, self.action_space, self.log = observation_space, action_space, log

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.log:
            with open(self.log, "a") as file:
                file.write(" ".join(map(str, np.ravel(action).tolist())) + "\n")
        self.t += 1
        return self.observation_space.sample(), float(self.t % 3), False, self.t >= 10, {}


class Masked(gym.Env):
    """The forbidden actions would pay best. Taking one raises."""

    observation_space, action_space = box(1), spaces.Discrete(4, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe()

    def step(self, action):
        assert self.mask[action - 1], "took a masked action"
        self.t += 1
        observation, info = self._observe()
        if self.t == 5:
            info = {"action_mask": np.zeros(4, np.int8), "is_success": np.True_, "note": "text"}
        return observation, float(action), self.t == 5, False, info

    def _observe(self):
        self.mask = np.int8(self.np_random.permutation(4) < 2)
        return np.zeros(1, np.float32), {"action_mask": self.mask}


class OldStep(OneState):
    def step(self, action):
        return np.ones(1), 0.0, False, {}


class OldReset(OneState):
    def reset(self):
        return np.ones(1)


class WrongShape(OneState):
    observation_space = box(3)


class NeedsInfo(gym.Env):
    observation_space = spaces.Dict(achieved_goal=box(1), desired_goal=box(1))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"achieved_goal": np.zeros(1), "desired_goal": np.ones(1)}, {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {"effort": 0.0}

    def compute_reward(self, achieved, desired, info):
        return -info.get("effort", 0.0)


class Dial(OneState):
    """Each episode is one step, which pays most where `dial` is 0.7. `luck` adds noise by seed."""

    def __init__(self, dial=0.0, luck=0.0, breaks_above=np.inf, shade=None):
        super().__init__(discrete=True, terminates=True)
        self.dial, self.luck, self.breaks_above = dial, luck, breaks_above

    def reset(self, *, seed=None, options=None):
        self.noise = np.random.default_rng([seed, int(1e6 * abs(self.dial))]).normal()
        return super().reset()

    def step(self, action):
        if self.dial > self.breaks_above:
            raise OverflowError("the dial came off")
        miss = abs(self.dial - 0.7)
        return np.ones(1, np.float32), self.luck * self.noise - miss, True, False, {"miss": miss}
