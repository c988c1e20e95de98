"""What a user waits for, and the rates with images and memory.

Needs the `atari` extra and an otherwise idle machine.
"""

import argparse
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from gymnasium.envs.classic_control import PendulumEnv
from results import record

ROOT = Path(__file__).resolve().parents[1]
QUIET = "gif.enabled=false eval.every=0 eval.episodes=1 eval.max_steps=10 checkpoint.every=0"
SMALL = "algo=sac preset=none algo.hidden=[64,64] algo.batch_size=64 algo.warmup_steps=50 steps=100"
LARGE = "env=HalfCheetah-v5 algo=sac preset=none algo.warmup_steps=300"
RATES = {
    "pong": "env=ALE/Pong-v5 algo=ppo steps=10000 algo.hidden=[256] algo.batch_size=256 "
    "algo.epochs=4 actors.count=2 actors.envs=4 obs.normalize_images=false "
    "algo.small_kernels=false algo.activation=tanh",
    "drq": "env=dmc/cartpole-balance algo=drq algo.warmup_steps=50 algo.updates_per_step=4 "
    "actors.steps=10 steps=180 preset=none action_repeat=2 obs.pixels=true obs.size=48",
    "recurrent": "env=CartPole-v1 algo=ppo algo.recurrent=true preset=none steps=200000",
}


class Stamping(PendulumEnv):
    """Notes when an actor first steps it."""

    has_stepped = False

    def step(self, action: Any) -> Any:
        is_actors = multiprocessing.current_process().name.lower().startswith("actor")
        if is_actors and not self.has_stepped:
            self.has_stepped = True
            with open("first-steps", "a") as file:
                print(time.time(), file=file)
        return super().step(action)


class Trial:
    """Runs commands in a new folder, with a cache that is empty at first."""

    def __init__(self, folder: Path) -> None:
        caches = {"RLRUN_CACHE": f"{folder}/cache"}
        paths = {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT}/benchmarks"}
        self.folder, self._variables = folder, os.environ | caches | paths

    def start(self, settings: str) -> subprocess.Popen[str]:
        command = [sys.executable, "-m", "rlrun", "train", *f"{QUIET} {settings}".split()]
        return subprocess.Popen(
            command, cwd=self.folder, env=self._variables, stdout=subprocess.PIPE, text=True
        )

    def seconds(self, settings: str) -> float:
        started, process = time.perf_counter(), self.start(settings)
        process.communicate()
        assert process.returncode == 0
        return time.perf_counter() - started


def compiling(trial: Trial) -> dict[str, float]:
    run = f"env=Pendulum-v1 {SMALL} compile=true"
    cold, warm, other = (trial.seconds(f"{run} {more}") for more in ("", "", "algo.lr=1e-3"))
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    torch = time.perf_counter() - started
    return {"torch": torch, "cold": cold, "warm": warm, "another rate": other}


def sweeping(trial: Trial) -> dict[str, float]:
    """Each job has all the CPUs, so it starts when the one before has finished."""
    run = f"env={__file__}:Stamping {SMALL} compile=true threads={os.cpu_count()}"
    trial.seconds(run)
    (stamps := trial.folder / "first-steps").unlink()
    started, sweep, ends = time.time(), trial.start(f"{run} -m seed=range(300)"), []
    assert sweep.stdout is not None
    for line in sweep.stdout:
        ends += [time.time()] * ("finished" in line)
        if len(ends) == 6:
            break
    sweep.send_signal(signal.SIGTERM)
    sweep.communicate()
    first, *later = map(float, stamps.read_text().split())
    delays = [step - end for step, end in zip(later[:5], ends, strict=False)]
    return {"first job": first - started, "next job": median(delays)}


def beside_busy(compiled: bool) -> Callable[[Trial], dict[str, float]]:
    def measure(trial: Trial) -> dict[str, float]:
        run = f"{LARGE} compile={compiled} steps={2000 if compiled else 800}"
        trial.seconds(f"{run} steps=400")  # It fills the cache.
        spin = [sys.executable, "-c", "while True: pass"]
        spinners = [subprocess.Popen(spin) for _ in range(3)]
        try:
            return {threads: trial.seconds(f"{run} threads={threads}") for threads in ("1", "auto")}
        finally:
            for spinner in spinners:
                spinner.kill()
                spinner.wait()

    return measure


def rate(name: str) -> Callable[[Trial], dict[str, float]]:
    def measure(trial: Trial) -> dict[str, float]:
        trial.seconds(f"{RATES[name]} run_dir=run compile=true")
        rows = map(json.loads, (trial.folder / "run/metrics.jsonl").read_text().splitlines())
        timed = [row for row in rows if row["updates"] and "train/value" in row]
        first, last, count = timed[0], timed[-2], "updates" if name == "drq" else "step"
        return {name: (last[count] - first[count]) / (last["seconds"] - first["seconds"])}

    return measure


def main() -> None:
    parts = {"compiling": compiling, "sweeping": sweeping} | {name: rate(name) for name in RATES}
    parts |= (busy := {"compiled": beside_busy(True), "uncompiled": beside_busy(False)})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for part in options.parts:
        rows: dict[str, list[float]] = {}
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory() as folder:
                for name, value in parts[part](Trial(Path(folder))).items():
                    rows.setdefault(name, []).append(round(value, 2))
        if part in busy:
            record("busy", part, rows)
            continue
        for name, values in rows.items():
            record("heavy" if part in RATES else "waits", name, {"values": values})


if __name__ == "__main__":
    main()
