"""The walking Go1: the whole command, a race with rsl_rl, a student, and the policy in C.

Needs the `robots` extra, install-peers.sh, a C compiler, and an otherwise idle machine.
"""

import argparse
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from results import record

import rlrun
from rlrun.envs.bundled import go1

import mujoco  # isort: skip

ROOT = Path(__file__).resolve().parents[1]
PEER = Path(os.environ.get("RLRUN_PEERS") or ROOT / ".venv/peers") / "rsl_rl"
RUNS = ROOT / "outputs" / "walking"
GOAL, STEPS, EVERY = 0.2, 1_500_000, 49_152
Act = Callable[
    [dict[str, np.ndarray], bool], np.ndarray
]  # Of observations, and whether they are first.


def score(act: Act, episodes: int = 100) -> dict[str, float]:
    """Play one episode in each of so many environments, which are the same for every policy."""
    env = go1.Go1Walk(episodes)
    (observation, _), errors, falls = env.reset(seed=999), np.full(episodes, np.nan), 0
    while (is_playing := np.isnan(errors)).any():
        observation, _, fell, is_over, info = env.step(act(observation, not env.steps.any()))
        errors = np.where(is_playing & (fell | is_over), info["velocity_error"], errors)
        falls += int((is_playing & fell).sum())
    return {"error": round(float(errors.mean()), 4), "falls": falls}


def ours(run: Path) -> Act:
    policy = rlrun.load_policy(run)
    return lambda observation, is_first: policy.act_batch(observation, starts=is_first)


def theirs(file: Path) -> Act:
    actor = torch.jit.load(file)

    @torch.no_grad()
    def act(observation: dict[str, np.ndarray], _: bool) -> np.ndarray:
        seen = np.hstack([observation["sensors"], observation["command"]])
        return actor(torch.from_numpy(seen)).clamp(-1, 1).numpy()

    return act


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "rlrun", *map(str, arguments)]


def train(name: str, *settings: str) -> tuple[Path, float, float]:
    """Return the run, when its command began, and how long that took."""
    run, started = RUNS / name, time.time()
    assert not run.exists(), f"Delete {run} first."
    line = command("train", "env=rlrun/Go1Walk-v0", *settings, f"run_dir={run}")
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
    return run, started, round(time.time() - started, 1)


def first_to_reach(files: list[Path], started: float, load: Callable[[Path], Act]) -> list[Any]:
    """Return the seconds and the step of the first saved policy that reaches the goal."""
    for file in sorted(files, key=lambda file: file.stat().st_mtime):
        if score(load(file), 30)["error"] <= GOAL:
            step = file.stem if file.suffix == ".pt" else file.parent.name
            return [round(file.stat().st_mtime - started, 1), int(step)]
    return [None, None]


def race_rsl_rl(seed: int, kind: str, threads: int, steps: int = STEPS) -> dict[str, Any]:
    (folder := RUNS / f"rsl_rl-{kind}-{threads}-{seed}").mkdir(parents=True)
    line = [sys.executable, ROOT / "benchmarks/peers/rsl_rl_go1.py", folder, seed, kind, threads]
    variables, started = os.environ | {"PYTHONPATH": f"{PEER}{os.pathsep}{ROOT}"}, time.time()
    subprocess.run([*map(str, [*line, steps, EVERY])], check=True, env=variables)
    seconds, files = round(time.time() - started, 1), [*folder.glob("*.pt")]
    last = score(theirs(max(files, key=lambda file: int(file.stem))))
    return last | {"seconds": seconds, "goal": first_to_reach(files, started, theirs)}


def race(seed: int) -> None:
    saved = (f"checkpoint.every={EVERY}", "checkpoint.keep=99")
    run, started, seconds = train(f"ppo-{seed}", f"seed={seed}", *saved)
    goal = first_to_reach([*run.glob("checkpoints/[1-9]*/policy.safetensors")], started, ours)
    own = score(ours(run)) | {"seconds": seconds, "goal": goal}
    record("walking", str(seed), {"rlrun": own, "rsl_rl": race_rsl_rl(seed, "preset", 1)})


def student(seed: int) -> None:
    quiet = (f"seed={seed}", "gif.enabled=false")
    teacher, _, taught = train(f"teacher-{seed}", "obs.actor=all", *quiet)
    settings = ("algo=distill", f"algo.teacher={teacher}", "algo.recurrent=gru")
    run, _, learned = train(f"student-{seed}", *settings, *quiet)
    rows = {"teacher": score(ours(teacher)) | {"seconds": taught}}
    record("students", str(seed), rows | {"student": score(ours(run)) | {"seconds": learned}})


def in_c(seed: int) -> None:
    """Play the exported header on one `MjData`, with none of rlrun's task but its constants."""
    run = RUNS / f"ppo-{seed}"
    subprocess.run(command("export", run, f"out={run}/policy.h"), check=True, capture_output=True)
    source = '#include "policy.h"\nvoid act(const float *x, float *a) { policy_act(x, 0, a); }\n'
    build = [
        "cc",
        "-O2",
        "-shared",
        "-fPIC",
        f"-I{run}",
        "-xc",
        "-",
        "-o",
        f"{run}/policy.so",
        "-lm",
    ]
    subprocess.run(build, input=source.encode(), check=True)
    act, rng = ctypes.CDLL(f"{run}/policy.so").act, np.random.default_rng(seed)
    errors, falls = zip(*(plain_episode(act, rng) for _ in range(20)), strict=True)
    record(
        "walking_in_c", str(seed), {"error": round(float(np.mean(errors)), 4), "falls": sum(falls)}
    )


def plain_episode(act: Any, rng: np.random.Generator) -> tuple[float, bool]:
    model = go1.load_model()
    model.geom("floor").friction[0] = rng.uniform(0.4, 1.2)
    model.body("trunk").mass *= rng.uniform(0.85, 1.15)
    mujoco.mj_setConst(model, data := mujoco.MjData(model))
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    pose, action, errors, push = data.qpos[7:].copy(), np.zeros(12, "f"), [], rng.integers(250)
    data.qpos[7:] += rng.uniform(-0.1, 0.1, 12)
    mujoco.mj_forward(model, data)
    axes, eased = data.body("trunk").xmat.reshape(3, 3), np.zeros(3)
    for step in range(1000):
        if step % 250 == 0:
            wanted = go1.TOP_COMMAND * rng.uniform(-1, 1, 3)
        eased += np.clip(wanted - eased, -0.02 * go1.TOP_CHANGE, 0.02 * go1.TOP_CHANGE) * (step > 0)
        true = (data.qvel[3:6], -axes[2], data.qpos[7:] - pose, data.qvel[6:])
        noise = go1.NOISE.values()
        sensed = [
            x + most * rng.uniform(-1, 1, len(x)) for x, most in zip(true, noise, strict=True)
        ]
        clock = 2 * np.pi * step * 0.02 / go1.STRIDE_SECONDS
        seen = np.hstack([*sensed, action, eased, np.sin(clock), np.cos(clock)], dtype="f")
        act(seen.ctypes, action.ctypes)
        data.ctrl = pose + go1.ACTION_RADIANS * action
        if step % 250 == push:
            angle = rng.uniform(0, 2 * np.pi)
            data.qvel[:2] += rng.uniform(0, 0.5) * np.array([np.cos(angle), np.sin(angle)])
        mujoco.mj_step(model, data, 4)
        mujoco.mj_kinematics(model, data)
        errors.append(np.linalg.norm(wanted[:2] - (data.qvel[:3] @ axes)[:2]))
        if axes[2, 2] < 0.5 or data.qpos[2] < 0.15:
            return float(np.mean(errors)), True
    return float(np.mean(errors)), False


def resuming(seed: int) -> None:
    """Kill the run of `race` after resuming it, and time the next resume to its first new step."""
    run, copy = RUNS / f"ppo-{seed}", RUNS / f"killed-{seed}"
    subprocess.run(["cp", "-r", run, copy], check=True)
    checkpoints = sorted(copy.glob("checkpoints/*"), key=lambda path: int(path.name))

    metrics = copy / "metrics.jsonl"

    def last_step() -> int:
        return json.loads(metrics.read_bytes().rsplit(b"\n", 2)[-2])["step"]

    def resume(path: Path) -> tuple[subprocess.Popen[str], float]:
        started, line = time.time(), command("resume", path, "gif.enabled=false")
        process = subprocess.Popen(line, stdout=subprocess.PIPE, text=True, start_new_session=True)
        assert process.stdout is not None
        said = next(each for each in process.stdout if each.startswith("Resuming"))
        step = int(said.split()[-1].strip(".").replace(",", ""))
        # The rows after that step are dropped first.
        while not (metrics.stat().st_mtime > started and last_step() > step):
            time.sleep(0.05)
        return process, round(time.time() - started, 1)

    first, _ = resume(checkpoints[-4])
    time.sleep(3)
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    second, seconds = resume(copy)
    second.communicate()
    is_same = (run / "policy.safetensors").read_bytes() == (
        copy / "policy.safetensors"
    ).read_bytes()
    record("walking_resumed", str(seed), {"seconds": seconds, "same": is_same})


def standing() -> None:
    record(
        "walking_standing", "standing", score(lambda seen, _: np.zeros((len(seen["sensors"]), 12)))
    )


def main() -> None:
    parts = {each.__name__: each for each in (race, in_c, resuming, student)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    options = parser.parse_args()
    standing()
    for part in options.parts:
        for seed in options.seeds:
            parts[part](seed)


if __name__ == "__main__":
    main()
