"""Steps a second of RLtools, which steps gymnasium's environments from C++ on one thread.

Usage: time_rltools.py WORK SECONDS mkl|openblas
"""

import os
import sys
import time

import gymnasium as gym
import numpy as np
import rltools
import rltools.src.training
import scipy_openblas32 as openblas
from work import WORK, Work


def use_openblas() -> None:
    """The wheel's, which is newer than a system's, and has a prefix on its names."""
    folder = openblas.get_lib_dir()
    flags = [f"-I{openblas.get_include_dir()}", f"-L{folder}", f"-Wl,-rpath,{folder}"]
    flags += [f"-l{openblas.get_library()}", "-DRL_TOOLS_BACKEND_ENABLE_OPENBLAS"]
    flags += [f"-Dcblas_{kind}gemm=scipy_cblas_{kind}gemm" for kind in "sd"]
    flags += ["-DRL_TOOLS_DISABLE_UNALIGNED_MEMORY_ALLOCATIONS"]
    rltools.src.training.acceleration_flags = lambda _: flags


def parameters(work: Work) -> dict[str, object]:
    both = {f"{part}_HIDDEN_DIM": work.width for part in ("ACTOR", "CRITIC")}
    both |= {"OPTIMIZER_ALPHA": 3e-4}
    if work.algo == "sac":
        batches = {f"{part}_BATCH_SIZE": work.batch for part in ("ACTOR", "CRITIC")}
        return both | batches | {"N_WARMUP_STEPS": work.warmup, "STEP_LIMIT": 200_000}
    tanh = {f"{part}_ACTIVATION_FUNCTION": "FAST_TANH" for part in ("ACTOR", "CRITIC")}
    rounds = {"N_ENVIRONMENTS": work.envs, "ON_POLICY_RUNNER_STEPS_PER_ENV": work.rollout}
    passes = {"BATCH_SIZE": work.batch, "N_EPOCHS": work.epochs, "TOTAL_STEP_LIMIT": 10_000_000}
    return both | tanh | rounds | passes


def main(name: str, seconds: str, blas: str) -> None:
    def make() -> gym.Env:
        env = gym.make(work.env)
        if (env.action_space.high != 1).any():  # RLtools acts in [-1, 1].
            env = gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))
        env.reset(seed=0)
        return env

    work = WORK[name]
    if blas == "openblas":
        use_openblas()
    build, interface = getattr(rltools, work.algo.upper()), f"{name}_{blas}".replace("-", "_")
    module = build(make, enable_evaluation=False, interface_name=interface, **parameters(work))
    state, calls = module.State(0), 0
    for _ in range(work.untimed_steps // work.cycle_steps):
        state.step()
    started = time.perf_counter()
    while (elapsed := time.perf_counter() - started) < float(seconds):
        assert not state.step(), "It has reached its limit of steps."
        calls += 1
    print(f"\n{calls * work.cycle_steps / elapsed}", flush=True)
    os._exit(0)  # Before C++ prints what it has buffered.


if __name__ == "__main__":
    main(*sys.argv[1:])
