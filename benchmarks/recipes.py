"""DQN's and PQN's recipes beside `preset=none`, on the tasks that chose them and on others.

Runs are kept under outputs/recipes/, so the command can be stopped and continued.
"""

import argparse
import itertools
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from results import record
from scores import ROOT, score

TABLES = {
    "screened": {
        "LunarLander-v3": 150_000,
        "FrozenLake-v1": 50_000,
        "CliffWalking-v1 max_episode_steps=200": 30_000,
        # DQN has presets for these, which do not apply to a factory.
        "gymnasium:make env_args.id=Acrobot-v1": 50_000,
        "gymnasium:make env_args.id=CartPole-v1": 50_000,
        "gymnasium:make env_args.id=Taxi-v4": 60_000,
    },
    "held_out": {
        "FrozenLake8x8-v1": 100_000,
        "Blackjack-v1": 30_000,
        "MiniGrid-LavaGapS5-v0": 20_000,
    },
}
SIDES = [f"algo={algo} preset={preset}" for algo in ("dqn", "pqn") for preset in ("auto", "none")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=[*TABLES], help=", ".join(TABLES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        for table in options.tables:
            for env, steps in TABLES[table].items():
                name, runs = env.rpartition("id=")[2].split()[0], {side: [] for side in SIDES}
                for seed, side in itertools.product(options.seeds, SIDES):
                    folder = (
                        ROOT / "outputs" / "recipes" / name / str(SIDES.index(side)) / str(seed)
                    )
                    settings = f"env={env} steps={steps} {side} eval.enabled=false"
                    runs[side].append(pool.submit(score, folder, settings, seed))
                row = {"steps": steps, "seeds": options.seeds}
                for side, futures in runs.items():
                    results = [future.result() for future in futures]
                    row[side] = {
                        "returns": [result["mean_return"] for result in results],
                        "seconds": median(result["seconds"] for result in results),
                    }
                record(table, name, row)


if __name__ == "__main__":
    main()
