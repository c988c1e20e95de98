"""Seconds to a score: rlrun's whole command, against Stable-Baselines3's training alone.

Needs the `bench` extra, and a machine that is doing nothing else.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import stable_baselines3
import torch
from results import record
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from rlrun.config.schema import Config
from rlrun.envs import simulators
from rlrun.store.metrics import read_metrics
from rlrun.system.machine import cpu_allowance


class Race(NamedTuple):
    env: str
    algo: str
    score: float
    every: int
    peer_settings: dict[str, Any]  # From RL Baselines3 Zoo; defaults for dm_control.
    peer_threads: int  # One suits small networks.
    peer_envs: int = 1
    repeat: int = 1


ZOO_DQN = {"learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0}
ZOO_DQN |= {
    "target_update_interval": 250,
    "gradient_steps": -1,
    "policy_kwargs": {"net_arch": [256, 256]},
}
ZOO_DQN |= {"exploration_fraction": 0.12, "exploration_final_eps": 0.1}
ZOO_PPO = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
ZOO_PPO |= {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
ALL = cpu_allowance()
RACES = {
    "pendulum": Race("Pendulum-v1", "sac", -200, 1000, {"learning_rate": 1e-3}, ALL),
    "acrobot": Race("Acrobot-v1", "dqn", -100, 2000, ZOO_DQN, ALL),
    "swingup": Race(
        "dmc/cartpole-swingup", "sac", 800, 2500, {"learning_starts": 2500}, ALL, repeat=2
    ),
    "cartpole": Race("CartPole-v1", "ppo", 475, 4096, ZOO_PPO, 1, peer_envs=8),
}


class Repeated(gym.Wrapper):
    def __init__(self, race: Race) -> None:
        super().__init__(simulators.build(Config(env=race.env)))
        self.repeat = race.repeat

    def step(self, action: Any) -> Any:
        total = 0.0
        for _ in range(self.repeat):
            observation, reward, terminated, truncated, info = super().step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


class Judge(BaseCallback):
    def __init__(self, race: Race, seed: int) -> None:
        super().__init__()
        self.race, self.seconds, self.reached = race, 0.0, False
        self.environment = make_vec_env(lambda: Repeated(race), 1, seed=seed + 1000)

    def _on_step(self) -> bool:
        if self.num_timesteps % self.race.every == 0:
            started = time.perf_counter()
            self.reached = evaluate_policy(self.model, self.environment, 10)[0] >= self.race.score
            self.seconds += time.perf_counter() - started
        return not self.reached


def time_peer(race: Race, seed: int) -> float:
    torch.set_num_threads(race.peer_threads)
    environment, judge = (
        make_vec_env(lambda: Repeated(race), race.peer_envs, seed=seed),
        Judge(race, seed),
    )
    model = getattr(stable_baselines3, race.algo.upper())(
        "MlpPolicy", environment, seed=seed, device="cpu", **race.peer_settings
    )
    started = time.perf_counter()
    model.learn(100_000, callback=judge)
    return time.perf_counter() - started - judge.seconds if judge.reached else float("inf")


def time_rlrun(race: Race, seed: int, cache: str) -> float:
    settings = (
        f"env={race.env} algo={race.algo} action_repeat={race.repeat} seed={seed} gif.enabled=false"
    )
    settings += f" eval.every={race.every} eval.stop_at={race.score}"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rlrun", "train", *settings.split(), f"run_dir={folder}"]
        # Users' Python keeps its bytecode. Without it, every start would compile all of rlrun.
        caches = {"RLRUN_CACHE": cache, "PYTHONDONTWRITEBYTECODE": ""}
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | caches)
        seconds = time.perf_counter() - started
        best = max(row["eval/return"] for row in read_metrics(Path(folder)) if "eval/return" in row)
    return seconds if best >= race.score else float("inf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", default=list(RACES), help=", ".join(RACES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    options = parser.parse_args()
    for name in options.races:
        race, ours, theirs = RACES[name], [], []
        with tempfile.TemporaryDirectory() as cache:
            cold = time_rlrun(race, options.seeds[0], cache)
            for seed in options.seeds:
                ours.append(time_rlrun(race, seed, cache))
                theirs.append(time_peer(race, seed))
        asked = {"env": race.env, "algo": race.algo, "score": race.score, "every": race.every}
        seconds = {"seeds": options.seeds, "cold": cold, "rlrun": ours, "sb3": theirs}
        record("time_to_score", name, asked | seconds)


if __name__ == "__main__":
    main()
