"""What checkpoints of a full replay cost, and whether a long run's footprint stays flat."""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from rlrun.store import checkpoints
from rlrun.store.metrics import read_metrics

QUIET = "preset=none gif.enabled=false eval.episodes=1"


def command(settings: str, folder: Path) -> list[str]:
    return [
        sys.executable,
        "-m",
        "rlrun",
        "train",
        *f"{QUIET} {settings}".split(),
        f"run_dir={folder}",
    ]


def stall(folder: Path) -> None:
    """Fill a replay of 1M HalfCheetah steps, then take checkpoints 10k steps apart."""
    settings = "env=HalfCheetah-v5 actors.count=2 actors.steps=500"
    settings += " algo.warmup_steps=1e6 algo.updates_per_step=0.01"
    subprocess.run(
        command(f"{settings} steps=1e6 eval.every=0", folder), check=True, stdout=subprocess.DEVNULL
    )
    more = ["steps=1.06e6", "checkpoint.every=1e4", "checkpoint.keep=4"]
    subprocess.run(
        [sys.executable, "-m", "rlrun", "resume", folder, *more],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    totals = [
        checkpoints.load(path).progress.spent["checkpoints"]
        for path in sorted(folder.glob("checkpoints/*"))
    ]
    print(
        "Seconds for each checkpoint:",
        *(f"{b - a:.3f}" for a, b in itertools.pairwise(totals)),
    )


def soak(folder: Path) -> None:
    """Ten times the default length, with a replay that is full after the first tenth."""
    settings = (
        "env=CartPole-v1 algo=dqn algo.hidden=[64,64] algo.batch_size=64 algo.updates_per_step=0.25"
    )
    settings += (
        " steps=1e6 replay.capacity=1e5 replay.prioritized=true actors.envs=4 checkpoint.every=1e4"
    )
    run, samples = psutil.Popen(command(settings, folder), stdout=subprocess.DEVNULL), []
    while run.poll() is None:
        time.sleep(1)
        with suppress(psutil.Error, OSError, IndexError):
            family, row = [run, *run.children(recursive=True)], list(read_metrics(folder))[-1]
            files = {
                path.stat().st_ino: path.stat().st_size for path in folder.glob("checkpoints/*/*")
            }
            memory = sum(process.memory_full_info().pss for process in family)
            descriptors = sum(process.num_fds() for process in family)
            samples.append((row["step"], memory / 1e6, descriptors, sum(files.values()) / 1e6))
    rates = [
        (row["step"], row["rate/steps"]) for row in read_metrics(folder) if "rate/steps" in row
    ]
    print("| Steps | Memory, MB | Descriptors | Checkpoints, MB | Steps a second |")
    for start in range(200_000, 1_000_000, 200_000):
        rows = [
            [row[1:] for row in table if start <= row[0] < start + 200_000]
            for table in (samples, rates)
        ]
        medians = [
            statistics.median(column) for table in rows for column in zip(*table, strict=True)
        ]
        print(f"| {start:,}+ |", *(f"{value:,.1f} |" for value in medians))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["stall", "soak"]:
        with tempfile.TemporaryDirectory() as scratch:
            {"stall": stall, "soak": soak}[name](Path(scratch))
