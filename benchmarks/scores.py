"""Train each row of a table of scores on several seeds, and record the final policies' results.

Runs are kept under outputs/scores/, so the command can be stopped and continued.
"""

import argparse
import json
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import yaml
from results import record

from rlrun.store.metrics import read_metrics

ROOT = Path(__file__).resolve().parents[1]
QUIET = ("gif.enabled=false", "threads=1")
TABLES = yaml.safe_load((ROOT / "benchmarks" / "scores.yaml").read_text())


def rlrun(*arguments: object) -> str:
    command = [sys.executable, "-m", "rlrun", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def score(folder: Path, overrides: str, seed: int) -> dict[str, Any]:
    """What the final policy scores, and how long its training took."""
    result = folder / "score.json"
    if not result.exists():
        rlrun("train", *overrides.split(), f"seed={seed}", f"run_dir={folder}", *QUIET)
        slow = any(name in overrides for name in ("dmc/", "-v5", "cheetah", "hopper"))
        # A random goal or a start on the back decides these episodes, so ten would be mostly luck.
        is_uneven = any(name in overrides for name in ("finger-turn", "reacher-", "quadruped"))
        episodes = 10 if slow and not is_uneven else 100
        # On other episodes than those that the run was evaluated on.
        output = rlrun("eval", folder, f"episodes={episodes}", "seed=1000")
        result.write_text(output.splitlines()[-1])
    return json.loads(result.read_text()) | {"seconds": list(read_metrics(folder))[-1]["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("rows", nargs="*", help="all by default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side")
    options = parser.parse_args()
    table, home = TABLES[options.table], ROOT / "outputs" / "scores" / options.table
    with ThreadPoolExecutor(options.jobs) as pool:
        rows: dict[str, list[Any]] = {row: [] for row in options.rows or table}
        for seed in options.seeds:  # Seed by seed, so that no two runs compile the same update.
            for row, futures in rows.items():
                folder = home / row / str(seed)
                overrides = f"{table[row]['settings']} {table[row].get('change', '')}"
                futures.append(pool.submit(score, folder, overrides, seed))
        for row, futures in rows.items():
            results = [future.result() for future in futures]
            measured = {
                "seeds": options.seeds,
                "returns": [result["mean_return"] for result in results],
                "success": [result.get("success_rate") for result in results],
                "seconds": statistics.median(result["seconds"] for result in results),
            }
            if "mean_cost" in results[0]:
                measured["costs"] = [result["mean_cost"] for result in results]
            record(options.table, row, measured)
    rlrun("plot", home, f"out={home / 'curves.png'}")


if __name__ == "__main__":
    main()
