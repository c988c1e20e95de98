"""Environments that do what real simulators do: start processes, hold ports, keep a curriculum."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces


class Plain(gym.Env):
    """Ten steps, each of which earns its action."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.t += 1
        return np.full(1, self.t, "f"), float(action), False, self.t == 10, {}

    def render(self):
        return np.tile(np.arange(16, dtype=np.uint8) * self.t, (16, 1))


def note(folder, name, text="."):
    with open(Path(folder, name), "a") as file:
        file.write(f"{text}\n")


def wait_for_ever(pipe):
    pipe.send("ready")
    time.sleep(1000)


class Parent(Plain):
    """Starts a process that runs a function of this file, and terminates it when it closes."""

    def __init__(self, method, log):
        context, self.log = multiprocessing.get_context(method), log
        ours, theirs = context.Pipe()
        self.child = context.Process(target=wait_for_ever, args=(theirs,), daemon=True)
        self.child.start()
        theirs.close()
        assert ours.recv() == "ready"

    def close(self):
        self.child.terminate()
        self.child.join()
        note(self.log, "ended", self.child.exitcode)


class Looking(Plain):
    """Notes what it sees of its process, and then changes all that it can."""

    def __init__(self, log):
        seen = {
            "arguments": sys.argv[1:],
            "method": multiprocessing.get_start_method(allow_none=True),
            "folder": os.getcwd(),
            "hash": hash("text"),
            "driver": os.environ.get("SDL_VIDEODRIVER"),
            "marked": os.environ.get("MARKED_BY_AN_ENVIRONMENT"),
        }
        note(log, "seen", json.dumps(seen))
        os.chdir("/")
        os.environ["MARKED_BY_AN_ENVIRONMENT"] = "1"
        multiprocessing.set_start_method("spawn", force=True)
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        sys.argv.append("--mine")


class Quitting(Plain):
    def __init__(self, at, thread=False):
        self.left = at
        if thread:
            threading.Thread(target=time.sleep, args=(1000,)).start()

    def step(self, action):
        self.left -= 1
        return super().step(action) if self.left else sys.exit()


class Owning(Plain):
    """Runs a program in a session of its own, and takes a while to shut it down."""

    def __init__(self, log, seconds=0.0, crashes_at=None):
        self.program = subprocess.Popen(["sleep", "1000"], start_new_session=True)
        self.log, self.seconds, self.left = log, seconds, crashes_at or -1
        note(log, "started", self.program.pid)

    def step(self, action):
        self.left -= 1
        if not self.left and not Path(self.log, "crashed").exists():
            note(self.log, "crashed")
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)

    def close(self):
        time.sleep(self.seconds)
        self.program.terminate()
        self.program.wait()
        note(self.log, "closed")


class LosesServer(Plain):
    """From its 50th step on, nothing answers: in any process, and not even a constructor."""

    def __init__(self, log):
        self.down, self.left = Path(log, "down"), 50
        time.sleep(1000 * self.down.exists())

    def step(self, action):
        self.left -= 1
        if not self.left:
            self.down.touch()
            time.sleep(1000)
        return super().step(action)


class Listening(Plain):
    """Only one can live for each `number`."""

    def __init__(self, log, number=0, render_mode=None):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.bind(f"\0{hash(len(log))}{log[-80:]}{number}")
        self.socket.listen()
        note(log, "numbers", number)

    def close(self):
        self.socket.close()


class OneRobot(Plain):
    """Every instance drives the same thing."""

    t = property(
        lambda self: int(Path("robot").read_text()),
        lambda self, t: Path("robot").write_text(str(t)),
    )


class Hardening(Plain):
    """Pays less with every third episode, and hides the count."""

    episodes = 0

    def __init__(self, shows="reward"):
        self.shows = shows

    def reset(self, **arguments):
        self.episodes += 1
        return super().reset(**arguments)

    def step(self, action):
        observation, reward, *endings, _ = super().step(action)
        level = self.episodes // 3
        return observation, reward - level * (self.shows == "reward"), *endings, {"level": level}


class Keeping(Hardening):
    def state_dict(self):
        return {"episodes": self.episodes}

    def load_state_dict(self, state):
        self.episodes = state["episodes"]


class Drifting(gym.Wrapper):
    """Adds an offset that wanders from episode to episode, by a generator of its own."""

    def __init__(self, env):
        super().__init__(env)
        self.rng, self.offset = np.random.default_rng(0), np.zeros(1, "f")

    def reset(self, **arguments):
        self.offset += self.rng.random()
        return super().reset(**arguments)

    def step(self, action):
        observation, *rest = super().step(action)
        return observation + self.offset, *rest

    def state_dict(self):
        return {"offset": self.offset, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state):
        self.offset, self.rng.bit_generator.state = state["offset"], state["rng"]


def wrapped():
    return gym.wrappers.TimeLimit(Drifting(Keeping()), 7)


def wrapped_vector(num_envs):
    return gym.vector.SyncVectorEnv([wrapped] * num_envs)


class Unruly(Plain):
    """Gives tensors, and all sorts of things in `info`. `bad` names a value that it spoils."""

    def __init__(self, bad=None):
        self.bad = bad

    def step(self, action):
        observation, reward, *endings, _ = super().step(action)
        info = {"success": torch.tensor(True), "wait": np.timedelta64(5, "s"), 3: 10**400}
        info |= {"text": "7", "z": 1j, "half": torch.ones((), dtype=torch.bfloat16), "it": self}
        observation = torch.tensor(observation, requires_grad=True)
        reward = torch.tensor([reward], dtype=torch.bfloat16)
        if self.t == 5:
            observation = {"none": None, "text": ["1"]}.get(self.bad, observation)
            reward, info = None if self.bad == "reward" else reward, None
        return observation, reward, *map(torch.tensor, endings), info


class Forbidding(gym.Env):
    """Action t % 3 is forbidden, and said to be so in the way that `by` names."""

    action_space = spaces.Discrete(3)

    def __init__(self, by):
        self.by, self.observation_space = by, spaces.Box(0, 99, (1,))
        if by == "observation":
            mask = spaces.Box(0, 1, (3,), np.float32)
            self.observation_space = spaces.Dict(seen=self.observation_space, action_mask=mask)
        if by == "method":
            self.action_masks = self._mask

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        is_forbidden = not self._mask()[action] and (self.t or self.by != "steps")
        self.t += 1
        info = {"action_masks": self._mask()} if self.by == "steps" else {}
        return self._observe(), -float(is_forbidden), False, self.t == 10, info

    def _mask(self):
        return np.arange(3) != self.t % 3

    def _observe(self):
        seen = np.full(1, self.t, "f")
        return {"seen": seen, "action_mask": self._mask()} if self.by == "observation" else seen


def forbidding(by):
    return gym.wrappers.TimeLimit(Forbidding(by), 99)


def forbidding_vector(by, num_envs, mode):
    return gym.vector.SyncVectorEnv([lambda: forbidding(by)] * num_envs, autoreset_mode=mode)


class Dark(Plain):
    observation_space = spaces.Box(0, 255, (16, 16), np.uint8)

    def reset(self, **arguments):
        return super().reset(**arguments) and self.render(), {}

    def step(self, action):
        return self.render(), *super().step(action)[1:]

    def render(self):
        return np.zeros((16, 16), np.uint8)
