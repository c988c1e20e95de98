"""Several agents: three teams, two games by self-play, and the rate beside SB3 through SuperSuit.

Needs the `agents` and `bench` extras, lbforaging, and an otherwise idle machine.
"""

import argparse
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

import games
import numpy as np
from results import record

import rlrun
from rlrun.store.metrics import read_metrics
from rlrun.system import usercode
from rlrun.system.machine import cpu_allowance

ROOT = Path(__file__).resolve().parents[1]
RUNS = ROOT / "outputs" / "agents"
SPREAD = "mpe2.simple_spread_v4:parallel_env"
TASKS = {
    "simple_spread": (SPREAD, 600_000),
    "simple_speaker_listener": ("mpe2.simple_speaker_listener_v4:parallel_env", 200_000),
    "foraging": (f"{ROOT}/examples/foraging.py:Foraging", 2_000_000),
    "tictactoe": ("pettingzoo.classic.tictactoe_v3:env", 2_400_000),
    "connect_four": ("pettingzoo.classic.connect_four_v3:env", 3_000_000),
}
EPISODES, TIMED_STEPS = 500, 40_960


def train(run: Path, *settings: str) -> float:
    """Return the seconds that the whole command took."""
    assert not run.exists(), f"Delete {run} first."
    command = [sys.executable, "-m", "rlrun", "train", *settings, f"run_dir={run}"]
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return round(time.perf_counter() - started, 1)


def mean_return(name: str, act: Callable[[str, Any], Any]) -> float:
    """Play through PettingZoo's own loop, and return the mean over episodes and agents."""
    env, returns = usercode.load(name)(), []
    for seed in range(EPISODES):
        (observations, _), total = env.reset(seed=seed), 0.0
        while env.agents:
            actions = {agent: act(agent, observations[agent]) for agent in env.agents}
            observations, rewards, *_ = env.step(actions)
            total += sum(rewards.values())
        returns.append(total / len(env.possible_agents))
    return round(fmean(returns), 3)


def score(task: str, run: Path) -> dict[str, float]:
    if task == "tictactoe":
        return games.tictactoe_losses(rlrun.load_policy(run).act)
    if task == "connect_four":
        act = rlrun.load_policy(run).act
        counts = {0: 2000, 2: 1000, 4: 100}
        return {f"depth_{n}": games.connect_four_wins(act, n, count) for n, count in counts.items()}
    agents = usercode.load(name := TASKS[task][0])().possible_agents
    policies = {agent: rlrun.load_policy(run, agent=agent) for agent in agents}
    return {"return": mean_return(name, lambda agent, seen: policies[agent].act(seen))}


def bare_rate(steps: int) -> float:
    """Return the steps a second of simple_spread alone, under actions that were drawn before."""
    env, rng = usercode.load(SPREAD)(), np.random.default_rng(0)
    drawn = rng.integers(5, size=(steps, 3)).tolist()
    actions = [dict(zip(env.possible_agents, each, strict=True)) for each in drawn]
    env.reset(seed=0)
    started = time.perf_counter()
    for each in actions:
        if not env.agents:
            env.reset()
        env.step(each)
    return steps / (time.perf_counter() - started)


def our_rate(run: Path) -> float:
    # A run of any useful length compiles, though one as short as this would not.
    settings = ("compile=true", "eval.enabled=false", "gif.enabled=false")
    train(run, f"env={SPREAD}", f"steps={TIMED_STEPS}", *settings)
    rows = [row for row in read_metrics(run) if "episode/return" in row]
    first, last = next(row for row in rows if row["step"] >= 4096), rows[-1]
    return (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])


def peers_rate(processes: int) -> float:
    command = [sys.executable, ROOT / "benchmarks/peers/supersuit_spread.py", str(processes)]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return json.loads(printed.splitlines()[-1])


def rates() -> None:
    cores, found = cpu_allowance(), {"limit": [], "rlrun": [], "sb3": [], "sb3_processes": []}
    for attempt in range(3):
        with ProcessPoolExecutor(cores) as pool:
            found["limit"].append(sum(pool.map(bare_rate, [15_000] * cores)))
        found["rlrun"].append(our_rate(RUNS / f"rate-{attempt}"))
        found["sb3"].append(peers_rate(0))
        found["sb3_processes"].append(peers_rate(cores))
    record("agents_rate", "simple_spread", {k: [*map(round, x)] for k, x in found.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*TASKS, "rate"], help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    options = parser.parse_args()
    for seed, task in itertools.product(options.seeds, filter(TASKS.get, options.tasks)):
        run, (env, steps) = RUNS / f"{task}-{seed}", TASKS[task]
        seconds = train(run, f"env={env}", f"steps={steps}", f"seed={seed}")
        record("agents", f"{task} {seed}", {"steps": steps, "seconds": seconds} | score(task, run))
    if "rate" in options.tasks:
        rates()


if __name__ == "__main__":
    main()
