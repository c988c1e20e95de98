"""What acting, evaluating and holding many copies cost. Needs an otherwise idle machine."""

import argparse
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch
from results import record

from rlrun.config.request import Request
from rlrun.config.schedule import Schedule
from rlrun.nets.noise import DrawnNoise, RehearsalNoise
from rlrun.policy.network import PolicyNetwork
from rlrun.policy.player import Player
from rlrun.run.setup.memory import row_bytes
from rlrun.run.setup.plan import Plan, compose_run, make_plan
from rlrun.store.metrics import read_metrics

DOCKING = f"{Path(__file__).resolve().parents[1]}/examples/batched.py:Docking"
ACTORS = {"ppo": "CartPole-v1", "dqn": "CartPole-v1", "sac": "Pendulum-v1"}
EVALUATED = "env=dmc/cartpole-swingup algo=sac steps=25000 gif.enabled=false"


def plan_for(**settings: object) -> Plan:
    return make_plan(compose_run(Request.from_python(settings)).config)


def microseconds(call: Callable[[], object]) -> float:
    return round(min(timeit.repeat(call, number=200, repeat=15)) / 200 * 1e6, 1)


def time_acting(algo: str, count: int) -> dict[str, float]:
    plan = plan_for(env=ACTORS[algo], preset="none", algo={"name": algo, "hidden": [64, 64]})
    network, rng = PolicyNetwork(plan.config, plan.task.spec), np.random.default_rng(0)
    player, noise = Player(network, count), RehearsalNoise()
    seen = {name: torch.from_numpy(values) for name, values in player.seen.items()}
    network(seen, noise, carry := torch.from_numpy(player.carry))
    plainly = microseconds(lambda: network(seen, DrawnNoise(noise.draw(rng)), carry)[0].numpy())
    recorded = microseconds(lambda: player.act(rng))
    player.compile()
    return {
        "compiled": microseconds(lambda: player.act(rng)),
        "recorded": recorded,
        "torch": plainly,
    }


def acting() -> None:
    torch.set_num_threads(1)
    for algo in ACTORS:
        record("acting", algo, {str(count): time_acting(algo, count) for count in (1, 16, 1024)})


def train(settings: str, folder: str) -> psutil.Popen:
    command = [sys.executable, "-m", "rlrun", "train", *settings.split(), f"run_dir={folder}"]
    return psutil.Popen(command, stdout=subprocess.DEVNULL)


def seconds_of(settings: str, evaluations: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        assert train(f"{EVALUATED} {settings}", folder).wait() == 0
        seconds = time.perf_counter() - started
        assert sum("eval/return" in row for row in read_metrics(Path(folder))) == evaluations
    return round(seconds, 1)


def evaluation() -> None:
    """A run always ends on an evaluation, so the one with none gets a single step of it."""
    kinds = {
        "none": ("eval.every=0 eval.episodes=1 eval.max_steps=1", 1),
        "evaluated": ("eval.every=2500", 10),
        "with a target": ("eval.every=2500 eval.stop_at=1001", 10),
    }
    seconds_of(*kinds["none"])  # Fills the compile cache.
    turns = [{name: seconds_of(*kind) for name, kind in kinds.items()} for _ in range(3)]
    record("evaluation", "swingup", {name: [turn[name] for turn in turns] for name in kinds})


def memory() -> None:
    """The most that all of a run's processes hold, with shared pages counted once."""
    for copies in (64, 256, 1024):
        settings = {"env": DOCKING, "algo": "dqn", "env_args.discrete": True, "compile": False}
        settings |= {"actors.envs": copies, "actors.steps": 10, "algo.updates_per_step": 0.001}
        settings |= {"steps": 3000 * copies, "replay.capacity": 2000 * copies, "eval.every": 0}
        plan, most = plan_for(**settings), 0
        with tempfile.TemporaryDirectory() as folder:
            overrides = " ".join(f"{key}={value}" for key, value in settings.items())
            run = train(f"{overrides} gif.enabled=false", folder)
            while run.poll() is None:
                with suppress(psutil.Error):
                    family = [run, *run.children(recursive=True)]
                    most = max(most, sum(each.memory_full_info().pss for each in family))
                time.sleep(0.1)
            assert run.returncode == 0
        rows = Schedule.of(plan.config).kept_rows * copies
        record("copies", str(copies), {"rows": row_bytes(plan) * rows, "run": most})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (acting, evaluation, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for name in parser.parse_args().parts:
        parts[name]()
