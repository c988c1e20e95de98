"""Send signals at random to training runs, and check that each ends as an undisturbed one does."""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from rlrun.store.metrics import read_metrics

TASKS = Path(__file__).resolve().parents[2] / "examples" / "tasks.py"
COMMON = "preset=none compile=false threads=1 algo.hidden=[32] algo.batch_size=32 steps=10000"
COMMON += " actors.count=2 actors.envs=2 actors.steps=10"
COMMON += " checkpoint.every=120 eval.every=1000 eval.episodes=1 gif.enabled=false"
OFF_POLICY = "algo.warmup_steps=200 algo.updates_per_step=0.25 replay.capacity=3000"
VECTOR = f"env={TASKS.with_name('batched.py')}:Docking actors.count=1 actors.envs=256 steps=1e5"
VECTOR += " actors.reset_every=70 checkpoint.every=1500 eval.every=5000 eval.episodes=10"
VECTOR_REPLAY = "actors.steps=1 algo.updates_per_step=0.01 replay.capacity=3e4"
TANK = Path(__file__).resolve().parents[1] / "viewed_envs.py"
TEAMS = TANK.with_name("teams.py")
VIEWS = f"env={TANK}:Tank env_args.length=13 algo.recurrent=gru cost.limit=100 steps=4000"
CASES = {
    "sac": f"env=Pendulum-v1 algo=sac {OFF_POLICY}",
    "dqn": f"env=rlrun/BitFlip-v0 algo=dqn replay.her=future replay.prioritized=true {OFF_POLICY}",
    "ppo": f"env={TASKS}:blind_cartpole algo=ppo algo.recurrent=lstm algo.epochs=2 actors.lag=1",
    "dmc": f"env=dmc/walker-walk algo=td3 action_repeat=2 {OFF_POLICY}",
    "views-sac": f"{VIEWS} algo=sac replay.sequence=4 replay.prioritized=true {OFF_POLICY}",
    "views-ppo": f"{VIEWS} algo=ppo algo.epochs=2",
    "vector-ppo": f"{VECTOR} algo=ppo actors.steps=4 algo.epochs=1 algo.batch_size=256",
    "vector-sac": f"{VECTOR} algo=sac {VECTOR_REPLAY}",
    "vector-dqn": f"{VECTOR} algo=dqn env_args.discrete=true {VECTOR_REPLAY}",
    "team": f"env={TEAMS}:Shift env_args.mixed=true algo.recurrent=gru algo.epochs=2 actors.lag=1"
    " steps=4000",
    "self-play": "env=pettingzoo.classic.connect_four_v3:env algo.epochs=2 self_play.share=0.5"
    " self_play.every=200 self_play.size=4 steps=6000",
    "explore": f"env=MountainCar-v0 algo=dqn explore.noise=pink explore.bonus=1 {OFF_POLICY}",
    "target": "env=CartPole-v1 algo=ppo algo.epochs=2 algo.lr=3e-3 eval.every=200 eval.episodes=20"
    " eval.stop_at=300",
}
SIGNALS = [signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGSTOP]


def launch(case: str, folder: Path) -> subprocess.Popen[bytes]:
    """The same command starts a run and carries it on."""
    command = [
        sys.executable,
        "-m",
        "rlrun",
        "train",
        *f"{COMMON} {CASES[case]}".split(),
        f"run_dir={folder}",
    ]
    with folder.with_suffix(".log").open("ab") as log:
        return subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)


def members(run: subprocess.Popen[bytes]) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(process.pid) == run.pid and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def is_saving(folder: Path) -> bool:
    return any(folder.glob("checkpoints/.partial-*"))


def lock_holder(workers: list[psutil.Process], patience: float) -> psutil.Process | None:
    """Freeze each worker again and again, until one is caught holding the replay's lock."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.suspend()
                while worker.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
                    time.sleep(0)
                held = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
                if any(fields[1] == "POSIX" and fields[4] == str(worker.pid) for fields in held):
                    return worker
                worker.resume()
    return None


def strike(
    run: subprocess.Popen[bytes], folder: Path, rng: random.Random, tally: Counter[str]
) -> None:
    number, moment, everyone = (
        rng.choice(SIGNALS),
        rng.choice(["any", "any", "save", "lock"]),
        members(run),
    )
    time.sleep(rng.uniform(0, 0.1))
    targets = everyone if rng.random() < 0.2 else rng.sample(everyone, min(1, len(everyone)))
    if moment == "save":
        deadline = time.monotonic() + 1
        while not (caught := is_saving(folder)) and time.monotonic() < deadline:
            time.sleep(0.0005)
        tally["during a save"] += caught
    holder = (
        lock_holder([p for p in everyone if p.pid != run.pid], 0.5) if moment == "lock" else None
    )
    if holder:
        targets = [holder]
        tally["at a held lock"] += 1
    for sent in [number] + [signal.SIGCONT] * (number == signal.SIGSTOP or holder is not None):
        time.sleep(rng.uniform(0, 0.3) * (sent == signal.SIGCONT))
        for target in targets:
            with suppress(psutil.NoSuchProcess):
                target.send_signal(sent)
    tally[number.name] += 1
    tally["to the group"] += targets is everyone


def check_nothing_is_left(run: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 10
    while left := members(run):
        if time.monotonic() > deadline:
            sys.exit(f"Processes were left: {left}")
        time.sleep(0.05)
    if memory := list(Path("/dev/shm").glob(f"torch_{run.pid}_*")):
        sys.exit(f"Shared memory was left: {memory}")


def disturb(case: str, folder: Path, signals: int, rng: random.Random, tally: Counter[str]) -> int:
    """Take a run to its end under at most this many signals, and return how many were sent."""
    sent = 0
    while True:
        run, before = launch(case, folder), sent
        newest, patience = (
            set(folder.glob("checkpoints/*")),
            time.monotonic() + rng.choice([2, 60, 60, 60]),
        )
        while run.poll() is None:
            # Most signals wait for a new checkpoint, so that they do not all land on start-up.
            if sent < signals and (
                time.monotonic() > patience or set(folder.glob("checkpoints/*")) != newest
            ):
                strike(run, folder, rng, tally)
                sent += 1
                newest, patience = (
                    set(folder.glob("checkpoints/*")),
                    time.monotonic() + rng.choice([0.2, 60]),
                )
            time.sleep(0.01)
        check_nothing_is_left(run)
        if run.returncode == 0:
            return sent
        if sent == before or run.returncode == 2:
            sys.exit(f"The run failed by itself:\n{folder.with_suffix('.log').read_text()[-3000:]}")
        tally["relaunches"] += 1


def outcome(folder: Path) -> tuple[list[bytes], list[tuple[float, str, float]]]:
    returns = [
        (row["step"], key, row[key])
        for row in read_metrics(folder)
        for key in row.keys() & {"episode/return", "eval/return", "self_play/rating"}
    ]
    return [(folder / f"{name}.safetensors").read_bytes() for name in ("policy", "best")], returns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--signals", type=int, default=50, help="for each case")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for case in options.cases:
        rng, tally, remaining = (
            random.Random(f"{options.seed}{case}"),
            Counter[str](),
            options.signals,
        )
        with tempfile.TemporaryDirectory() as scratch:
            disturb(case, Path(scratch, "calm"), 0, rng, tally)
            while remaining:
                tally["runs"] += 1
                folder = Path(scratch, str(tally["runs"]))
                remaining -= disturb(case, folder, remaining, rng, tally)
                if outcome(folder) != outcome(Path(scratch, "calm")):
                    sys.exit(f"{case}: the run DIFFERS.\n{folder.with_suffix('.log').read_text()}")
        print(
            f"{case}: identical after {options.signals} signals: {dict(sorted(tally.items()))}",
            flush=True,
        )


if __name__ == "__main__":
    main()
