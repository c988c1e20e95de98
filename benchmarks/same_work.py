"""Steps a second of rlrun, Stable-Baselines3 and SBX on the same work, taken in turn.

Needs the `bench` extra, and a machine that is doing nothing else.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from results import record
from work import WORK

from rlrun.core.machine import cpu_allowance
from rlrun.store.metrics import read_metrics


def time_rlrun(name: str) -> float:
    """From the first row of metrics with updates in it to the last one before the evaluation."""
    with tempfile.TemporaryDirectory() as folder:
        code = f"import rlrun; rlrun.train(run_dir={folder!r}, **{WORK[name].settings()!r})"
        subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)
        rows = [row for row in read_metrics(Path(folder)) if row["updates"] and "rate/steps" in row]
    rows = [row for row in rows if row["step"] < rows[-1]["step"]]
    return (rows[-1]["step"] - rows[0]["step"]) / (rows[-1]["seconds"] - rows[0]["seconds"])


def time_peer(peer: str, name: str, threads: int, seconds: float) -> float:
    command = [
        sys.executable,
        Path(__file__).with_name("peers.py"),
        peer,
        name,
        str(threads),
        str(seconds),
    ]
    return float(subprocess.run(command, check=True, capture_output=True).stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=list(WORK), help=", ".join(WORK))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="for which each peer is timed")
    options = parser.parse_args()
    for name in options.work:
        # Stable-Baselines3 gets whichever suits it better, one thread or all.
        best = max({1, cpu_allowance()}, key=lambda count: time_peer("sb3", name, count, 2))
        rates: dict[str, list[float]] = {"rlrun": [], "sb3": [], "sbx": []}
        for _ in range(options.repeats):
            rates["rlrun"].append(round(time_rlrun(name), 1))
            for peer, threads in (("sb3", best), ("sbx", cpu_allowance())):
                rates[peer].append(round(time_peer(peer, name, threads, options.seconds), 1))
        record("same_work", name, rates)


if __name__ == "__main__":
    main()
