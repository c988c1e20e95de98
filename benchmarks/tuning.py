"""`rlrun tune`: what it gains in ten minutes, and its trials an hour against Stable-Baselines3's.

Needs the `bench` and `tune` extras, and a machine that is doing nothing else.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from results import record
from studies import EPISODES, EVALUATIONS, RACES, TRIALS, WIDTH, Race

from rlrun.store.metrics import read_metrics
from rlrun.tuning.study import Study

HERE = Path(__file__).resolve().parent
# Neither environment has a preset.
GAINS = {
    "continuous": ("env=Reacher-v5 steps=5e3", "finalists=2 fresh_seeds=3"),
    "discrete": ("env=FrozenLake8x8-v1 steps=1e5", "seeds=3"),
    "one-seed": ("env=FrozenLake8x8-v1 steps=1e5", "finalists=2 fresh_seeds=3"),
}
STUDY = ("minutes=10", "eval.episodes=20")
LATER = ("seed=range(201,211)", "eval.every=0", "eval.episodes=100", "gif.enabled=false")


def timed(*command: object, **variables: str) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, command)],
        check=True,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | variables,
    )
    return time.perf_counter() - started, done.stdout


def gain(name: str) -> None:
    folder, command = HERE.parent / "outputs" / "tuning" / name, " ".join(GAINS[name])
    seconds, said = timed("-m", "rlrun", "tune", *command.split(), *STUDY, f"run_dir={folder}")
    print(said)
    row = {"settings": command, "trials": len(Study.load(folder).trials), "seconds": seconds}
    record("tuning", name, row | later_returns(GAINS[name][0].split(), folder))


def later_returns(settings: list[str], folder: Path) -> dict[str, list[float]]:
    """Of the defaults and the winner, on seeds that not even the finals have seen."""
    found = {}
    for side, given in {"defaults": settings, "tuned": ["-cn", folder / "best.yaml"]}.items():
        sweep = [*LATER, "threads=1", f"hydra.sweep.dir={folder / side}"]
        timed("-m", "rlrun", "train", "-m", *given, *sweep)
        runs = sorted((folder / side).glob("seed=*"))
        found[side] = [[*read_metrics(run, ["eval/return"])][-1]["eval/return"] for run in runs]
    return found


def pace(name: str, race: Race) -> None:
    """Each side's whole command, with an empty compile cache. Ours has its finals too."""
    settings = f"env={race.env} algo={race.algo} steps={race.steps} preset=none {race.settings}"
    settings += f" algo.hidden=[{WIDTH},{WIDTH}] eval.episodes={EPISODES}"
    settings += f" eval.every={race.steps // EVALUATIONS} trials={TRIALS} finalists=1 fresh_seeds=1"
    ranges = [span.override for span in race.space.values()]
    with tempfile.TemporaryDirectory() as folder:
        tune = ["-m", "rlrun", "tune", *settings.split(), *ranges, f"run_dir={folder}/study"]
        seconds, _ = timed(*tune, RLRUN_CACHE=f"{folder}/cache")
        study = Study.load(Path(folder, "study"))
        pruned = sum(trial.state == "pruned" for trial in study.trials)
        ours = {"seconds": seconds, "pruned": pruned, "best": study.ranked()[0].score}
        seconds, said = timed(HERE / "peers" / "tune_sb3.py", name, folder, PYTHONPATH=str(HERE))
    theirs = {"seconds": seconds} | json.loads(said)
    record("trials", name, {"trials": TRIALS, "rlrun": ours, "sb3": theirs})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[*GAINS, *RACES], help="all by default")
    for row in parser.parse_args().rows:
        gain(row) if row in GAINS else pace(row, RACES[row])
