"""Microseconds to sample 256 steps, beside other replays, and the memory that a frame takes.

Needs the `bench` extra.
"""

import timeit
from collections.abc import Callable

import cpprb
import gymnasium as gym
import numpy as np
import psutil
import torch
from results import record
from stable_baselines3.common.buffers import ReplayBuffer as BaselinesBuffer
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer

import rlrun
from rlrun.config.schema import Config, ObsConfig
from rlrun.envs import simulators
from rlrun.envs.rendering.camera import Camera

BATCH, ROWS, EPISODE = 256, 200_000, 1000
RNG = np.random.default_rng(0)
ERRORS = RNG.random(BATCH)
Timed = Callable[[], object]


def steps(count: int) -> dict[str, np.ndarray]:
    states = RNG.standard_normal((count + 1, 17), np.float32)
    return {
        "observation": states[:-1],
        "action": RNG.random((count, 6), np.float32),
        "reward": RNG.random(count, np.float32),
        "next_observation": states[1:],
        "terminated": np.arange(count) % EPISODE == EPISODE - 1,
    }


def ours(rows: int, prioritized: bool = False) -> Timed:
    replay = rlrun.Replay(rows, prioritized=prioritized, seed=0)
    replay.extend(**steps(rows))
    if prioritized:
        return lambda: replay.update_priorities(replay.sample(BATCH)["id"], ERRORS)
    return lambda: replay.sample(BATCH)


def baselines() -> Timed:
    buffer = BaselinesBuffer(ROWS, gym.spaces.Box(-9, 9, (17,)), gym.spaces.Box(-1, 1, (6,)), "cpu")
    for observation, action, reward, following, done in zip(*steps(ROWS).values(), strict=True):
        buffer.add(observation, following, action, reward, done, [{}])
    return lambda: buffer.sample(BATCH)


def torchrl() -> Timed:
    buffer = ReplayBuffer(storage=LazyTensorStorage(ROWS), batch_size=BATCH)
    buffer.extend(TensorDict(steps(ROWS), [ROWS]))
    return buffer.sample


def multiprocess_cpprb(prioritized: bool = False) -> Timed:
    data = steps(ROWS)
    fields = {name: {"shape": values.shape[1:] or 1} for name, values in data.items()}
    buffer = (cpprb.MPPrioritizedReplayBuffer if prioritized else cpprb.MPReplayBuffer)(
        ROWS, fields
    )
    buffer.add(**data)
    if prioritized:
        return lambda: buffer.update_priorities(buffer.sample(BATCH)["indexes"], ERRORS)
    return lambda: buffer.sample(BATCH)


def resident_bytes(task: str) -> list[float]:
    """For each step of 84×84 frames in stacks of three, plain and compressed, after wrapping."""
    simulator = simulators.build(Config(env=task))
    camera, frames = Camera(simulator, ObsConfig(), 84, 84), []
    simulator.reset(seed=0)
    for action in RNG.uniform(-1, 1, (201, *simulator.action_space.shape)):
        simulator.step(action)
        frames.append(camera.frame())
    simulator.close()
    results, replays = [], []
    for compress in (False, True):
        before = psutil.Process().memory_info().shared
        replays.append(replay := rlrun.Replay(3000, frame_stack=3, compress=compress))
        for _ in range(25):
            replay.extend(
                observation=frames[:-1], next_observation=frames[1:], reward=np.zeros(200)
            )
        results.append((psutil.Process().memory_info().shared - before) / len(replay))
    return results


def main() -> None:
    torch.set_num_threads(1)
    contenders = {
        "rlrun": ours(ROWS),
        "rlrun, 2M rows": ours(10 * ROWS),
        "Stable-Baselines3": baselines(),
        "TorchRL": torchrl(),
        "cpprb, multiprocess": multiprocess_cpprb(),
        "rlrun, prioritized": ours(ROWS, prioritized=True),
        "cpprb, prioritized": multiprocess_cpprb(prioritized=True),
    }
    rounds = [
        {name: timeit.timeit(work, number=1000) for name, work in contenders.items()}
        for _ in range(5)
    ]
    for name in contenders:
        record("replay", name, {"microseconds": 1000 * min(times[name] for times in rounds)})
    for task in ("dmc/cartpole-balance", "dmc/walker-walk", "dmc/cheetah-run"):
        record(
            "frames", task, dict(zip(("plain", "compressed"), resident_bytes(task), strict=True))
        )


if __name__ == "__main__":
    main()
