"""Runs on a real GPU. Without one, tests/run/test_choosing_a_device.py covers rlrun's choices."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TASKS, cli, overrides, policy_bytes, tiny, train

import rlrun

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
ON_GPU = {"device": "cuda", "compile": True, "checkpoint__every": 80, "checkpoint__keep": 9}
SPOT = {"env": f"{TASKS}:Spot"}
TANK = {"env": f"{ROOT}/tests/viewed_envs.py:Tank"}
STATEFUL, RESEARCH = ROOT / "tests" / "stateful_code.py", ROOT / "tests" / "research_code.py"


def users(name, base="sac", file=STATEFUL, key="name"):
    return {"algo": base, f"algo__{key}": f"{file}:{name}"}


CAPTURED = {
    **{name: {"algo": name} for name in ("sac", "td3", "ddpg", "dqn", "pqn", "ppo")},
    "drq": {"algo": "drq", **SPOT, "env_args": {"discrete": False}},
    "dqn on images": {"algo": "dqn", **SPOT},
    "ppo on images": {"algo": "ppo", **SPOT, "obs__normalize_images": True},
    "masks": {"algo": "dqn", "env": "Taxi-v4"},
    "ppo with masks": {"algo": "ppo", "env": "Taxi-v4"},
    "continuous ppo": {"algo": "ppo", "env": "Pendulum-v1"},
    "gru": {"algo": "ppo", "algo__recurrent": "gru"},
    "lstm": {"algo": "ppo", "algo__recurrent": "lstm"},
    "priorities": {"algo": "dqn", "replay__prioritized": True, "replay__n_step": 3},
    "residual": {"algo": "sac", "algo__residual": True, "algo__scale_rewards": True},
    "hindsight": {"algo": "dqn", "env": "rlrun/BitFlip-v0", "replay__her": "future"},
    "sac with all": {"algo": "sac", **TANK, "algo__recurrent": "gru", "cost__limit": 3},
    "ppo with all": {"algo": "ppo", **TANK, "algo__recurrent": "gru", "cost__limit": 3},
    "dqn with memory": {"algo": "dqn", "algo__recurrent": "lstm", "replay__n_step": 3},
    "inline": {"algo": "sac", "runtime": "inline"},
    "TQC": users("TQC", file=ROOT / "examples" / "tqc.py"),
    "Attention": users("Attention", "dqn", RESEARCH, "encoder"),
    "LooseTensor": users("LooseTensor"),
    "Pretrained": users("Pretrained", "ppo", RESEARCH, "encoder"),
    "Restless": users("Restless", key="encoder"),
    "ScaledValues": users("ScaledValues", "ppo"),
}
PLAIN = {
    "CrossQ": users("CrossQ", file=RESEARCH),
    "C51": users("C51", "dqn", RESEARCH),
    "KeepsViews": users("KeepsViews", file=ROOT / "tests" / "changing_networks.py"),
    "Counter": users("Counter"),
    "Resets": users("Resets"),
}
# These call `numpy()` on a tensor.
FOR_THE_CPU = {
    "RND": users("RND", "ppo", RESEARCH),
    "Containers": users("Containers"),
}


@pytest.mark.parametrize("name", CAPTURED | PLAIN)
def test_it_trains_there_and_resumes_to_the_same_bits(name):
    run = train(**(CAPTURED | PLAIN)[name], **ON_GPU)
    log = (run.path / "train.log").read_text()
    assert "The learner runs on cuda" in log
    assert ("without a CUDA graph" in log or "uncompiled" in log) == (name in PLAIN), log
    copy = shutil.copytree(run.path, Path("resumed"))
    assert policy_bytes(rlrun.resume(copy / "checkpoints" / "80")) == policy_bytes(run)


@pytest.mark.parametrize("settings", [{"algo": "sac"}, {"algo": "ppo"}, PLAIN["CrossQ"]], ids=str)
def test_a_run_moves_between_devices(settings):
    run = rlrun.resume(train(**settings, device="cuda"), steps=240, device="cpu")
    assert rlrun.resume(run, steps=320, device="cuda").steps == 320


@pytest.mark.parametrize("name", FOR_THE_CPU)
def test_code_that_needs_the_cpu_is_found_before_the_run_begins(name):
    with pytest.raises(rlrun.InputError, match=r"(?s)an update fails.*_code\.py"):
        train(**FOR_THE_CPU[name], device="cuda", run_dir="run")
    assert not Path("run").exists()


def test_what_it_saves_is_used_without_a_gpu(monkeypatch):
    run = train(**PLAIN["CrossQ"], **ON_GPU)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "mean_return" in cli("eval", run.path, "episodes=1").stdout
    cli("resume", run.path, "steps=200", "device=cpu", "compile=false")


def test_an_agent_from_it_gives_values():
    agent = rlrun.load_agent(train(**ON_GPU))
    assert np.isfinite(agent.value(np.ones(3, "float32")))


class Slows(rlrun.Callback):
    def on_episodes(self, run, episodes):
        if run.step == 80:
            run.set("algo.lr", 1e-5)


def test_a_callback_changes_a_captured_update():
    run = train("dqn", **ON_GPU, callbacks=[f"{__file__}:Slows"])
    assert "without a CUDA graph" not in (run.path / "train.log").read_text()
    copy = shutil.copytree(run.path, Path("resumed"))
    assert policy_bytes(rlrun.resume(copy / "checkpoints" / "80")) == policy_bytes(run)


def test_a_sweeps_job_has_the_bits_of_the_same_run_alone():
    settings = tiny(device="cuda", compile=True)
    cli("train", "-m", *overrides(settings), "seed=0,1", "hydra.sweep.dir=sweep")
    alone = policy_bytes(rlrun.train(**settings, seed=1))
    assert alone in [path.read_bytes() for path in Path("sweep").glob("*/policy.safetensors")]


def test_a_script_that_has_started_cuda_can_train():
    torch.ones(1, device="cuda").item()
    assert train(**ON_GPU).steps == 160
