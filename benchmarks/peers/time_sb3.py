"""Steps a second of Stable-Baselines3 or SBX.

Usage: time_sb3.py WORK SECONDS sb3|sbx THREADS
"""

import importlib
import sys
import time
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from work import WORK, Work


class Stopwatch(BaseCallback):
    """Times whole cycles of collecting and learning, once warm-up and compilation are over."""

    def __init__(self, after_steps: int, seconds: float) -> None:
        super().__init__()
        self.after_steps, self.seconds = after_steps, seconds
        self.marks: list[tuple[float, int]] = []

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= self.after_steps:
            self.marks[1:] = []
            self.marks.append((time.perf_counter(), self.model.num_timesteps))

    def _on_step(self) -> bool:
        return not self.marks or self.marks[-1][0] - self.marks[0][0] < self.seconds


def build(peer: str, work: Work) -> Any:
    library = importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[peer])
    settings: dict[str, Any] = {
        "batch_size": work.batch,
        "policy_kwargs": {"net_arch": [work.width] * 2},
    }
    if work.algo == "ppo":
        settings |= {"n_steps": work.rollout, "n_epochs": work.epochs}
    else:
        settings |= {"learning_starts": work.warmup, "train_freq": 1, "gradient_steps": 1}
    environment = make_vec_env(work.env, work.envs, seed=0)
    return getattr(library, work.algo.upper())(
        "MlpPolicy", environment, seed=0, device="cpu", **settings
    )


def main(name: str, seconds: str, peer: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    work = WORK[name]
    stopwatch = Stopwatch(work.untimed_steps, float(seconds))
    build(peer, work).learn(10_000_000, callback=stopwatch)
    (start, first), (end, last) = stopwatch.marks
    print((last - first) / (end - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
