"""Check a GPU: does each algorithm agree with the CPU, learn, repeat and resume, and how fast?

Usage: gpu.py [device=cuda:N]. device=cpu goes through it all without one. It uses no network, and
its exit status is 1 if a check fails. Without Stable-Baselines3, that column stays empty.
"""

import contextlib
import importlib.util
import io
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from gpu_rates import WORKS, rate_of_rlrun, rate_of_sb3

from rlrun.store.metrics import read_metrics
from rlrun.system.machine import cpu_allowance, processor

ROOT = Path(__file__).resolve().parents[1]
SPOT = f"env={ROOT}/examples/tasks.py:Spot"
QUIET = "gif.enabled=false trackers=[] eval.every=0 threads=1 compile=true checkpoint.keep=9"
OFFLINE = "env=Pendulum-v1 offline=true algo.hidden=[64,64] algo.lr=3e-3"


class Lesson(NamedTuple):
    settings: str
    steps: int
    enough: float  # Random actions score −1,200 on Pendulum, 22 on CartPole and 2.5 on Spot.


LESSONS = {
    "sac": Lesson("env=Pendulum-v1", 6000, -500),
    "td3": Lesson("env=Pendulum-v1", 8000, -500),
    "ddpg": Lesson("env=Pendulum-v1", 8000, -500),
    "dqn": Lesson(f"{SPOT} algo.batch_size=32", 2400, 6),
    # Ten seeds scored from 5.3 to 10, and a GPU's rounding acts as another seed.
    "drq": Lesson(f"{SPOT} env_args.discrete=false algo.batch_size=32", 4000, 4),
    "ppo": Lesson("env=CartPole-v1", 20_480, 100),
    "pqn": Lesson("env=CartPole-v1", 51_200, 60),
    "bc": Lesson(OFFLINE, 2000, -500),
    "iql": Lesson(OFFLINE, 2000, -500),
}


def rlrun(*arguments: object) -> str:
    command = [sys.executable, "-m", "rlrun", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return done.stdout


def check(algo: str, device: str, home: Path) -> dict[str, bool | None]:
    """None stands for a check that does not apply."""
    lesson, run, again = LESSONS[algo], home / algo, home / f"{algo}-again"
    asked = [*lesson.settings.split(), *QUIET.split(), f"algo={algo}", f"device={device}"]
    asked += [f"steps={lesson.steps}", f"checkpoint.every={lesson.steps // 2}"]
    asked += [f"replay.load={home / 'played'}"] * (lesson.settings == OFFLINE)
    # A run on a GPU is refused unless an update there agrees with the CPU's.
    said = rlrun("train", *asked, f"run_dir={run}")
    (score,) = (row["eval/return"] for row in read_metrics(run) if "eval/return" in row)
    policy = (run / "policy.safetensors").read_bytes()
    rlrun("train", *asked, f"run_dir={again}")
    steps = sorted(int(path.name) for path in run.glob("checkpoints/*"))
    rlrun("resume", run / "checkpoints" / str(steps[1]))
    print(f"{algo} scored {score:.4g}, and needs {lesson.enough:g}.", flush=True)
    return {
        "agrees": None if device == "cpu" else "The learner runs on cuda" in said,
        "compiled": "uncompiled" not in said and "without a CUDA graph" not in said,
        "learns": score >= lesson.enough,
        "repeats": (again / "policy.safetensors").read_bytes() == policy,
        "resumes": (run / "policy.safetensors").read_bytes() == policy,
    }


def check_all(device: str, home: Path) -> bool:
    """Side by side, as nothing here is timed."""

    def attempt(algo: str) -> tuple[bool, str]:
        try:
            found = check(algo, device, home)
        except RuntimeError as error:
            return False, f"FAILED: {error}"
        words = {True: "yes", False: "NO", None: "–"}
        return False not in found.values(), ", ".join(f"{k} {words[v]}" for k, v in found.items())

    teacher = ["env=Pendulum-v1", "steps=8000", "device=cpu", *QUIET.split()]
    rlrun("train", *teacher, f"run_dir={home / 'teacher'}")
    rlrun("eval", home / "teacher", "episodes=50", "sample=true", f"save={home / 'played'}")
    with ThreadPoolExecutor(max(2, cpu_allowance() // 2)) as pool:
        results = dict(zip(LESSONS, pool.map(attempt, LESSONS), strict=True))
    print("\n".join(f"{algo:6}{text}" for algo, (_, text) in results.items()), flush=True)
    return all(passed for passed, _ in results.values())


def show_rates(device: str, home: Path) -> None:
    has_sb3 = importlib.util.find_spec("stable_baselines3")
    print(f"\n{'Steps a second':16}{device:>9}{'cpu':>9}{'SB3':>9}{'Over SB3':>10}")
    for name, work in WORKS.items():
        with contextlib.redirect_stdout(io.StringIO()):
            rates = {each: rate_of_rlrun(work, each, home) for each in {device, "cpu"}}
            peer = rate_of_sb3(work, device) if has_sb3 and work.sb3 is not None else None
        beside = f"{peer:9,.0f}{rates[device] / peer:9.1f}×" if peer else f"{'–':>9}"
        print(f"{name:16}{rates[device]:9,.0f}{rates['cpu']:9,.0f}{beside}", flush=True)


def main(argument: str = "device=cuda") -> None:
    key, _, device = argument.partition("=")
    if key != "device" or not (device == "cpu" or device.startswith("cuda")):
        sys.exit(__doc__)
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("torch sees no GPU. Try device=cpu.")
    where = processor() if device == "cpu" else torch.cuda.get_device_name(device)
    print(f"{where}, {cpu_allowance()} CPUs, torch {torch.__version__}", flush=True)
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as home:
        passed = check_all(device, Path(home))
        show_rates(device, Path(home))
    print(f"{'All' if passed else 'NOT all'} checks passed, in {time.monotonic() - started:.0f} s.")
    sys.exit(not passed)


if __name__ == "__main__":
    main(*sys.argv[1:])
