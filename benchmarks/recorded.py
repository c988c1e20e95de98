"""Offline learning beside d3rlpy, loading a data set, and learning from demonstrations.

Run record_hopper.py first. `rates` and `loading` need a machine that is doing nothing else.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from record_hopper import DATA_SET, ENV, HOME
from results import record
from scores import QUIET, ROOT, rlrun, score

from rlrun import Replay, load_policy
from rlrun.store.metrics import read_metrics

DATA, SEEDS, UPDATES = HOME / DATA_SET, [201, 202, 203], 20_000
PEER = Path(os.environ.get("RLRUN_PEERS", ROOT / ".venv" / "peers"), "d3rlpy", "bin", "python")
OFFLINE = ("offline=true", f"replay.load={DATA}", "eval.enabled=false")
LOADING = """
import json, resource, sys, time, minari, psutil
from rlrun.config.request import Request
from rlrun.run.setup.plan import compose_run, make_plan
from rlrun.run.setup.start import start_fresh
settings = {"offline": True, "replay.load": sys.argv[1], "eval.enabled": False}
plan = make_plan(compose_run(Request.from_python(settings)).config)
before, started = psutil.Process().memory_info().rss, time.perf_counter()
steps = start_fresh(plan)[0].progress.loaded_steps
seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
episodes = minari.MinariDataset(sys.argv[1] + "/data")
names = ("observations", "actions", "rewards", "terminations", "truncations")
size = sum(getattr(episode, name).nbytes for episode in episodes for name in names)
print(json.dumps({"steps": steps, "seconds": seconds, "size": size, "peak": 1024 * peak - before}))
"""


def last_line(*command: object) -> str:
    done = subprocess.run([*map(str, command)], check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout.splitlines()[-1]


def d3rlpy(updates: int, seed: int, threads: int, *policy: Path) -> float:
    script = Path(__file__).parent / "peers" / "iql_d3rlpy.py"
    return float(last_line(PEER, script, DATA, updates, seed, threads, *policy))


def played(act: Callable[[np.ndarray], Any]) -> float:
    """The mean return of twenty episodes, whose seeds the data set does not have."""
    env, total = gym.make(ENV), 0.0
    for seed in range(10**6, 10**6 + 20):
        (observation, _), ended = env.reset(seed=seed), [False]
        while not any(ended):
            observation, reward, *ended, _ = env.step(act(observation))
            total += float(reward)
    return total / 20


def trained(name: str, seed: int) -> Callable[[np.ndarray], Any]:
    """Policies are kept, so that the command can be stopped and continued."""
    path = HOME / f"{name}-{seed}"
    if name != "d3rlpy":
        asked = (f"algo={name}", f"steps={UPDATES}", f"seed={seed}", f"run_dir={path}")
        rlrun("train", *OFFLINE, *asked, *QUIET)
        return load_policy(path).act
    if not (path := path.with_suffix(".pt")).exists():
        d3rlpy(UPDATES, seed, 1, path)
    policy = torch.jit.load(path)
    return lambda seen: policy(torch.tensor(seen[None], dtype=torch.float32))[0].numpy(force=True)


def offline(*names: str) -> None:
    torch.set_num_threads(1)
    for name in names or ("bc", "iql", "d3rlpy"):
        returns = [played(trained(name, seed)) for seed in SEEDS]
        record("offline", name, {"seeds": SEEDS, "updates": UPDATES, "returns": returns})


def rates() -> None:
    """After the first fifth of the updates. d3rlpy gets the faster of one thread and two."""
    found: dict[str, list[float]] = {"rlrun": [], "d3rlpy": []}
    threads = max((1, 2), key=lambda count: d3rlpy(500, 0, count))
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            rlrun("train", *OFFLINE, "steps=4000", f"seed={seed}", f"run_dir={folder}")
            first, *_, last = (row for row in read_metrics(Path(folder)) if row["updates"] >= 800)
        updates, seconds = (last[key] - first[key] for key in ("updates", "seconds"))
        found["rlrun"].append(updates / seconds)
        found["d3rlpy"].append(d3rlpy(1000, seed, threads))
    record("offline_rates", "iql", found)


def loading() -> None:
    record("loading", DATA_SET, json.loads(last_line(sys.executable, "-c", LOADING, DATA)))


def demonstrations() -> None:
    """Ten episodes of a script, which pushes the way that the car is rolling."""
    env, demos, file = (
        gym.make("MountainCarContinuous-v0"),
        Replay(10_000),
        HOME / "car.safetensors",
    )
    for seed in range(10):
        (seen, _), ended = env.reset(seed=seed), [False]
        while not any(ended):
            action = np.float32([1 if seen[1] > 0 else -1])
            led_to, reward, *ended, _ = env.step(action)
            step = {"observation": seen, "action": action, "next_observation": (seen := led_to)}
            demos.add(**step, reward=reward, terminated=ended[0], truncated=ended[1])
    demos.save(file)
    task = "env=MountainCarContinuous-v0 algo=sac replay.n_step=3 steps=1e4 eval.enabled=false"
    task += " explore.noise=white algo.warmup_steps=1000"  # The recipe's own would find the flag.
    for name, more in {
        "without": "",
        "with": f"replay.load={file} replay.demo_fraction=0.5",
    }.items():
        results = [score(HOME / f"car-{name}-{seed}", f"{task} {more}", seed) for seed in SEEDS]
        seconds = statistics.median(result["seconds"] for result in results)
        returns = [result["mean_return"] for result in results]
        record("demonstrations", name, {"seeds": SEEDS, "returns": returns, "seconds": seconds})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (offline, rates, loading, demonstrations)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("rows", nargs="*", help="of offline: bc, iql or d3rlpy; all by default")
    options = parser.parse_args()
    parts[options.part](*options.rows)
