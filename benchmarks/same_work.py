"""Steps a second of rlrun and its peers on the same work, taken in turn.

Needs benchmarks/install-peers.sh, and a machine that is doing nothing else.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from results import record
from work import WORK

from rlrun.store.metrics import Row, read_metrics
from rlrun.system.machine import cpu_allowance

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("RLRUN_PEERS", HERE.parent / ".venv" / "peers"))
# Each peer is timed in whichever of its ways is the fastest for the work.
WAYS = {
    "sb3": [("sb3", str(threads)) for threads in {1, cpu_allowance()}],
    "sbx": [("sbx", str(cpu_allowance()))],
    "rltools": [("mkl",), ("openblas",)],
    "rejax": [()],
    "pufferlib": [(str(threads),) for threads in {1, cpu_allowance()}],
}


def train(settings: dict[str, Any]) -> tuple[list[Row], float]:
    """Return a run's metrics, and the CPU time of all its processes."""
    with tempfile.TemporaryDirectory() as folder:
        code = f"import rlrun; rlrun.train(run_dir={folder!r}, **{settings!r})"
        # A process's time is counted only once its parent has waited for it.
        code += "; from rlrun.backends import forkserver; forkserver.shut_down([])"
        before = sum(os.times()[2:4])
        subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)
        return [*read_metrics(Path(folder))], sum(os.times()[2:4]) - before


def time_rlrun(name: str) -> float:
    """From the first row of metrics with updates in it to the last one before the evaluation."""
    work = WORK[name]
    if work.by_cpu_time:  # What a short run takes is left out, once one has filled the cache.
        lengths = (work.untimed_steps, work.untimed_steps, work.steps)
        _, (few, start), (all_, end) = (train(work.settings() | {"steps": x}) for x in lengths)
        return (all_[-1]["step"] - few[-1]["step"]) / (end - start)
    rows = [row for row in train(work.settings())[0] if row["updates"] and "rate/steps" in row]
    rows = [row for row in rows if row["step"] < rows[-1]["step"]]
    return (rows[-1]["step"] - rows[0]["step"]) / (rows[-1]["seconds"] - rows[0]["seconds"])


def time_peer(peer: str, name: str, seconds: float, way: tuple[str, ...]) -> float:
    variables = {"PYTHONPATH": str(HERE)}
    if peer in ("sb3", "sbx"):
        command = [sys.executable, HERE / "peers" / "time_sb3.py"]
    else:
        command = [PEERS / peer / "bin" / "python", HERE / "peers" / f"time_{peer}.py"]
        variables["TMPDIR"] = str(PEERS / peer)  # RLtools keeps its builds there.
    command += [name, str(seconds), *way]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert not done.returncode, done.stderr
    return round(float(done.stdout.split()[-1]), 1)


def fastest_way(peer: str, name: str) -> tuple[str, ...]:
    first, *others = ways = WAYS[peer]
    return max(ways, key=lambda way: time_peer(peer, name, 3, way)) if others else first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=list(WORK), help=", ".join(WORK))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="for which each peer is timed")
    options = parser.parse_args()
    for name in options.work:
        ways = {peer: fastest_way(peer, name) for peer in WORK[name].peers}
        rates: dict[str, list[float]] = {trainer: [] for trainer in ("rlrun", *ways)}
        for _ in range(options.repeats):
            rates["rlrun"].append(round(time_rlrun(name), 1))
            for peer, way in ways.items():
                rates[peer].append(time_peer(peer, name, options.seconds, way))
        record("same_work", name, rates)


if __name__ == "__main__":
    main()
