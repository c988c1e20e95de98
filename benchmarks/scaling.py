"""How collection scales with actors, and how much lag 1 hides, on an environment that sleeps."""

import argparse
import contextlib
import functools
import io
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
from results import record

import rlrun
from rlrun.store.metrics import read_metrics

ROUND = 50


class Sleepy(gym.Wrapper):
    def __init__(self, seconds: float) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self.seconds = seconds

    def step(self, action: Any) -> Any:
        if self.seconds:
            time.sleep(self.seconds)
        return super().step(action)


def seconds_a_round(
    sleep: float,
    runtime: str,
    rounds: int,
    actors: int,
    lag: int,
    updates: float,
    steps: int = ROUND,
) -> float:
    settings = {
        "env": functools.partial(Sleepy, sleep),
        "algo": {
            "name": "dqn",
            "hidden": [64, 64],
            "batch_size": 64,
            "warmup_steps": 0,
            "updates_per_step": updates,
        },
        "actors": {"count": actors, "steps": steps, "lag": lag},
        "eval": {"every": 0, "episodes": 1, "max_steps": 1},
        "gif": {"enabled": False},
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        total = rounds * actors * steps
        rlrun.train(
            steps=total,
            run_dir=folder,
            runtime=runtime,
            compile=False,
            threads=1,
            preset="none",
            **settings,
        )
        # A round's episodes are logged when its turn ends.
        ends = {
            row["step"]: row["seconds"]
            for row in read_metrics(Path(folder))
            if "episode/return" in row
        }
    first, last = min(step for step in ends if step > total // 5), max(ends)
    return (ends[last] - ends[first]) / (last - first) * actors * steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", default="processes")
    parser.add_argument("--sleep", type=float, default=0.002, help="seconds a step")
    options = parser.parse_args()
    timed = functools.partial(seconds_a_round, options.sleep, options.runtime, 20)
    seconds = {str(actors): timed(actors, 1, 0.005) for actors in (1, 8)}
    seconds["learning"] = seconds_a_round(0, options.runtime, 20, 1, 1, 2)
    seconds |= {f"lag {lag}": timed(1, lag, 2) for lag in (0, 1)}
    for actors in (1, 8):
        seconds[f"empty {actors}"] = seconds_a_round(0, options.runtime, 600, actors, 0, 1e-4, 1)
    record("scaling", options.runtime, {"sleep": options.sleep} | seconds)


if __name__ == "__main__":
    main()
