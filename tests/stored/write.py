"""Write tiny runs and files that every later version must open.

Usage: PYTHONPATH=tests python tests/stored/write.py FOLDER
Each run is left as if it had been killed at its last step, with its checkpoint from halfway.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from recordings import collect

import rlrun

TINY = {
    "steps": 120,
    "compile": False,
    "threads": 1,
    "device": "cpu",
    "algo.hidden": [8],
    "algo.batch_size": 8,
    "actors": {"count": 1, "envs": 1, "steps": 10},
    "checkpoint": {"every": 60, "keep": 2},
    "eval": {"episodes": 1, "max_steps": 20},
    "gif.enabled": False,
}
OFF_POLICY = TINY | {"algo.warmup_steps": 20}
RECORDED = {"env": "Pendulum-v1", "replay.load": "swings-v0"}
RUNS = {
    "sac": OFF_POLICY | {"env": "Pendulum-v1", "algo": "sac", "obs.frame_stack": 2},
    "ddpg-dmc": OFF_POLICY | {"env": "dmc/cartpole-swingup", "algo": "ddpg"},
    "drq": OFF_POLICY
    | {"env": "Pendulum-v1", "algo": "drq", "actors.lag": 0, "algo.noise_fraction": 1}
    | {"obs.pixels": True, "obs.size": 9, "replay.compress": True},
    "dqn-her": OFF_POLICY | {"env": "rlrun/BitFlip-v0", "algo": "dqn", "env_args.bits": 4},
    "dqn-heads": OFF_POLICY | {"env": "rlrun/Fruit-v0", "algo": "dqn"},
    "ppo-masked": TINY | {"env": "Taxi-v4", "algo": "ppo", "algo.hidden": [2]},
    "ppo-lstm": TINY
    | {"env": "CartPole-v1", "algo": "ppo", "algo.prev_actions": 2}
    | {"algo.recurrent": "lstm", "algo.memory_size": 4},
    "sac-any": OFF_POLICY | {"env": "MountainCarContinuous-v0", "algo": "sac"},
    "pqn-grid": TINY | {"env": "MinAtar/Breakout-v1", "algo": "pqn", "algo.hidden": [2]},
    "td3-wrapped": OFF_POLICY
    | {"env": "Pendulum-v1", "algo": "td3", "algo.activation": "elu", "algo.lr_schedule": "cosine"}
    | {"wrappers": ["gymnasium.wrappers.TimeAwareObservation"], "reset_options.x_init": 1.0}
    | {"eval.variants": {"heavy": {"g": 15.0}}},
    "td3-memory": OFF_POLICY
    | {"env": "Pendulum-v1", "algo": "td3", "algo.recurrent": "gru", "algo.memory_size": 2}
    | {"algo.batch_size": 8, "replay.sequence": 4, "replay.burn_in": 1},
    "sac-demos": OFF_POLICY | RECORDED | {"algo": "sac", "replay.demo_fraction": 0.5},
    "ppo-team": TINY | {"env": "mpe2.simple_speaker_listener_v4:parallel_env", "algo.hidden": [2]},
    "dqn-game": OFF_POLICY
    | {"env": "pettingzoo.classic.tictactoe_v3:env", "algo": "dqn", "algo.hidden": [2]}
    | {
        "actors": {"count": 1, "envs": 2, "steps": 10},
        "self_play.every": 40,
        "eval": {"episodes": 2},
    },
    "dqn-bonus": OFF_POLICY
    | {"env": "MountainCar-v0", "algo": "dqn", "algo.hidden": [4], "explore.bonus": 1},
    "iql": TINY | RECORDED | {"algo": "iql", "offline": True},
    "bc": TINY | RECORDED | {"algo": "bc", "offline": True},
}


def write_run(folder, settings):
    run = rlrun.train(run_dir=folder, **settings)
    for name in ("tensorboard", "checkpoints/120"):
        shutil.rmtree(folder / name)
    for name in ("train.log", "launches.jsonl", ".lock", "best.safetensors"):
        (folder / name).unlink()
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace(str(run.path), f"outputs/{folder.name}"))


def write_replay(path):
    replay = rlrun.Replay(40, writers=2, frame_stack=2, prioritized=True, compress=True)
    for step in range(12):
        replay.add(
            writer=step % 2,
            observation={"picture": np.full((2, 2), step, np.uint8)},
            next_observation={"picture": np.full((2, 2), step + 2, np.uint8)},
            reward=step,
            terminated=step == 5,
        )
    replay.update_priorities(replay.all()["id"], np.arange(12))
    replay.save(path)
    batch = replay.sample(6, seed=0)
    return {name: batch[name].tolist() for name in ("reward", "weight")} | {
        "picture": batch["observation"]["picture"].tolist()
    }


if __name__ == "__main__":
    home = Path(sys.argv[1])
    home.mkdir(parents=True)  # Never replace what a release stored.
    os.environ["MINARI_DATASETS_PATH"] = str(home.absolute())  # An id holds no machine's path.
    env = gym.make("Pendulum-v1", max_episode_steps=20)
    collect(env, RECORDED["replay.load"], episodes=2, home=home)
    for name, settings in RUNS.items():
        write_run(home / name, settings)
    expected = {"runs": RUNS, "replay": write_replay(home / "replay.safetensors")}
    (home / "expected.json").write_text(json.dumps(expected) + "\n")
