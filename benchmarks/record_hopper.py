"""Record a million steps of Hopper with Minari's own collector, from policies of mixed skill.

Each of ten checkpoints of one PPO run plays a tenth of them, with sampled actions.
"""

import itertools
import os
import warnings
from pathlib import Path

import gymnasium as gym
import minari

import rlrun

HOME = Path(__file__).resolve().parents[1] / "outputs" / "recorded"
ENV, DATA_SET = "Hopper-v5", "hopper-mixed-v0"
POLICIES, STEPS_EACH = 10, 100_000


def main() -> None:
    os.environ["MINARI_DATASETS_PATH"] = str(HOME)
    run = rlrun.train(
        env=ENV,
        algo="ppo",
        steps=POLICIES * 51_200,
        checkpoint={"every": 51_200, "keep": POLICIES, "seconds": 1e6},
        eval={"enabled": False},
        gif={"enabled": False},
        run_dir=HOME / "teacher",
    )
    env, seeds = minari.DataCollector(gym.make(ENV)), itertools.count()
    for checkpoint in sorted(run.path.glob("checkpoints/*"), key=lambda path: int(path.name)):
        policy, steps, earned, episodes = rlrun.load_policy(checkpoint), 0, 0.0, 0
        while steps < STEPS_EACH:
            policy.reset(seed := next(seeds))
            (observation, _), ended, episodes = env.reset(seed=seed), [False], episodes + 1
            while not any(ended):
                observation, reward, *ended, _ = env.step(policy.act(observation, sample=True))
                steps, earned = steps + 1, earned + float(reward)
        print(f"Step {checkpoint.name}: {episodes} episodes of {earned / episodes:.0f}", flush=True)
    with warnings.catch_warnings(action="ignore"):  # Of the author and the links that it lacks.
        env.create_dataset(DATA_SET)


if __name__ == "__main__":
    main()
