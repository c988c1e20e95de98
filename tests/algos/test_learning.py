"""Each ability solves a task that needs it. Published scores are for benchmarks/."""

import pytest
from helpers import ROOT, TASKS, metrics

import rlrun

QUICK = {"gif.enabled": False, "threads": 1, "compile": False, "eval.every": 0, "eval.episodes": 50}
SMALL = {"algo.hidden": [64, 64], "algo.batch_size": 64, "algo.lr": 2e-3, "algo.gamma": 0.9}


@pytest.mark.parametrize(
    ("algo", "steps"),
    [("sac", 3000), ("td3", 3000), ("dqn", 5000), ("pqn", 15_000), ("ppo", 25_000)],
)
def test_scale_and_offset_do_not_matter(algo, steps):
    disguise = {"scale": 1e-3, "offset": 1e4, "discrete": algo in ("dqn", "pqn")}
    run = rlrun.train(
        env=f"{TASKS}:Reach", env_args=disguise, algo=algo, steps=steps, **QUICK, **SMALL
    )
    assert run.score > -4.5  # Standing still scores about -10.5.


def test_memory_solves_the_cue():
    settings = {"algo.recurrent": True, "algo.lr": 3e-3, "algo.epochs": 4, "actors.steps": 16}
    assert rlrun.train(env=f"{TASKS}:Cue", steps=15_000, **QUICK, **settings).score == 1


def test_pixels_solve_the_spot():
    assert rlrun.train(env=f"{TASKS}:Spot", algo="dqn", steps=2000, **QUICK, **SMALL).score > 9


def test_hindsight_solves_bit_flipping():
    run = rlrun.train(
        env="rlrun/BitFlip-v0", env_args={"bits": 12}, algo="dqn", steps=16_000, **QUICK
    )
    assert metrics(run, "eval/success_rate")[-1]["eval/success_rate"] > 0.9


def test_the_example_algorithm_learns_pendulum():
    settings = {"algo.lr": 3e-3, "algo.gamma": 0.98, "algo.tau": 0.02, "replay.n_step": 2}
    run = rlrun.train(
        env="Pendulum-v1", algo=f"{ROOT}/examples/tqc.py:TQC", steps=5000, **QUICK, **settings
    )
    assert run.score > -250
