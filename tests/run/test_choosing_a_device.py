"""What rlrun does around a GPU, with stand-ins for its calls. None of this runs CUDA."""

import itertools
import os
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
import stand_in_gpu
import torch
from helpers import TASKS, cli, config_of, last_checkpoint, overrides, policy_bytes, tiny, train

import rlrun
from rlrun.algos import SAC
from rlrun.cli.job import Job
from rlrun.cli.job_pool import JobPool
from rlrun.compile.gpu import repeatable_arithmetic
from rlrun.config.request import Request
from rlrun.run import launch
from rlrun.run.setup.plan import compose_run

SPOT = {"env": f"{TASKS}:Spot", "steps": 80}


@pytest.fixture
def use(monkeypatch):
    def use(kind=stand_in_gpu.StandIn):
        for module in ("device", "plan"):
            monkeypatch.setattr(f"rlrun.run.setup.{module}.Gpu", kind)

    monkeypatch.setattr("rlrun.run.phases.compilation.compiler", lambda: None)  # For actors.
    use()
    return use


def events(index=0):
    return Path(f"gpu{index}.log").read_text().splitlines()


def settled(run):
    settings = last_checkpoint(run).made_with["settings"]
    return settings["device"], settings["compile"]


def test_auto_keeps_small_networks_on_the_cpu_and_always_says_where(use, capsys):
    assert config_of("env=Pendulum-v1").device == config_of("algo=dqn").device == "cpu"
    assert config_of("env=Pendulum-v1", "preset=none").device == "cuda"
    train(steps=20)
    assert "runs on the CPU, which suits such small networks" in capsys.readouterr().out
    assert settled(train("dqn", **SPOT)) == ("cuda", False)
    assert "The learner runs on cuda:0, Stand-in." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ("Dropped", "no kernel image"),
        ("Crashing", "139"),
        ("Miscalculating", r"an update differs in \d+% of what it changes"),
    ],
)
def test_a_gpu_that_fails_its_check_is_left_by_auto_and_refused_otherwise(kind, said, use, capsys):
    use(getattr(stand_in_gpu, kind))
    run = train("dqn", **SPOT)
    assert re.search(f"cuda:0 failed its check: .*{said}.*\n.*on the CPU", capsys.readouterr().out)
    assert policy_bytes(run) == policy_bytes(train("dqn", **SPOT, device="cpu"))
    with pytest.raises(rlrun.InputError, match=f"cannot be used: .*{said}.* Use device=cpu"):
        train("dqn", **SPOT, device="cuda", run_dir="refused")
    assert not Path("refused").exists()


@pytest.mark.parametrize(
    "settings",
    [
        tiny("sac", replay__prioritized=True),
        tiny("drq", **SPOT, env_args={"discrete": False}),
        tiny("dqn", env="Taxi-v4"),
        tiny("ppo", algo__recurrent="lstm"),
        tiny("pqn"),
        tiny("iql"),
    ],
    ids=lambda settings: settings["algo"]["name"],
)
def test_the_checks_leave_no_trace_and_a_graph_gets_each_batch_in_turn(settings, use):
    settings = settings | {"runtime": "inline", "checkpoint": {"every": 60}}
    run = rlrun.train(**settings | {"device": "cuda:1", "compile": True})
    assert settled(run) == ("cuda:1", True) and not Path("gpu0.log").exists()
    assert (
        events(1).count("replay") == last_checkpoint(run).progress.updates + 2 * 3
    )  # And two checks.
    expected = policy_bytes(rlrun.train(**settings, device="cpu"))
    assert policy_bytes(run) == expected
    assert policy_bytes(rlrun.resume(min(run.path.glob("checkpoints/*0"), key=_step))) == expected


def _step(path):
    return int(path.name)


@pytest.mark.parametrize(
    ("kind", "said"), [("Uncapturing", "not permitted"), ("Stale", "its CUDA")]
)
def test_a_graph_that_fails_gives_way_to_the_plain_update(kind, said, use, capsys):
    use(getattr(stand_in_gpu, kind))
    run = train(device="cuda", compile=True)
    assert re.search(f"runs without a CUDA graph: .*{said}", capsys.readouterr().out)
    assert settled(run) == ("cuda", False)
    assert policy_bytes(run) == policy_bytes(train(device="cpu"))


class Tossing(SAC):
    def update(self, batch, noise, progress):
        return super().update(batch, noise, progress) | {
            "heads": progress + int(torch.rand(()) < 2)
        }


def test_a_draw_on_the_cpu_is_not_built_into_a_graph(use, capsys):
    train(f"{__file__}:Tossing", device="cuda", compile=True, runtime="inline")
    assert "without a CUDA graph: it draws on the CPU's generator" in capsys.readouterr().out


def test_a_block_is_sent_while_the_last_runs_and_results_are_read_once_a_turn(use, monkeypatch):
    read = torch.Tensor.numpy

    def noting(tensor, **options):
        if tensor.shape == (1, 5):  # The five metrics of a block's one update.
            stand_in_gpu.StandIn(0).note("read")
        return read(tensor, **options)

    monkeypatch.setattr("rlrun.workers.replay_feed.BLOCK_BYTES", 1)  # A block for each update.
    monkeypatch.setattr(torch.Tensor, "numpy", noting)
    train(device="cuda", compile=True, runtime="inline", steps=60)
    turn = "\n".join(events()).rpartition("seed ")[2].splitlines()[1:]
    kinds = [kind for kind, _ in itertools.groupby(event.split()[0] for event in turn)]
    assert kinds == ["mark", "upload", "replay", *["wait", "mark", "upload", "replay"] * 4, "read"]
    # Each wait is for a mark that came before the last block, which can thus still be running.
    text = Path("gpu0.log").read_text()
    for wait in re.finditer(r"wait (\d+)", text):
        assert text[int(wait[1]) : wait.start()].count("replay") == 1


def test_a_run_that_is_requeued_without_a_gpu_goes_on_compiled_as_it_is_told(use):
    settings = tiny("dqn", **SPOT, run_dir="my run", compile="auto", algo__updates_per_step=13)
    run = rlrun.train(**settings)
    assert settled(run) == ("cuda", True)
    hidden = {"env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}}
    said = cli("train", *overrides(settings), status=2, **hidden).stderr
    cli(*shlex.split(said.rpartition("CPU: rlrun ")[2]), "steps=100", **hidden)
    assert settled(run) == ("cpu", True) and last_checkpoint(run).progress.step == 100


def test_a_gpu_that_is_not_there_is_refused(use):
    with pytest.raises(rlrun.InputError, match="the last GPU here is cuda:1"):
        train(device="cuda:2")
    with pytest.raises(rlrun.InputError, match="auto, cpu, cuda or cuda:N"):
        train(device="gpu")


def test_a_pool_spreads_its_jobs_and_each_takes_the_gpu_that_it_is_given(use):
    pool, given = JobPool(), []
    pool._cpus = 9
    for name, gpus in enumerate([[0, 1], [0, 1], [], [0], [0, 1], [0, 1]]):
        job = pool.jobs[name] = Job.__new__(Job)
        vars(job).update(cpus=1, gpus=gpus, is_admitted=False)
        job._pipe = SimpleNamespace(send=given.append)
        assert pool.admit() == name
    assert given == [0, 1, None, 0, 1, 0]
    launch.train(compose_run(Request.from_python(tiny(device="cuda"))), lambda _: 1)
    assert events(1) and not Path("gpu0.log").exists()


def test_the_deterministic_flags_are_set_and_put_back(monkeypatch, request):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul

    def flags():
        precisions = {each.fp32_precision for each in (cudnn.conv, cudnn.rnn, matmul)}
        return torch.are_deterministic_algorithms_enabled(), cudnn.deterministic, precisions

    monkeypatch.setattr(os, "environ", {})
    request.addfinalizer(lambda: setattr(matmul, "fp32_precision", "none"))
    matmul.fp32_precision = "tf32"
    with repeatable_arithmetic():
        assert flags() == (True, True, {"ieee"}) and os.environ["CUBLAS_WORKSPACE_CONFIG"]
    assert flags() == (False, False, {"tf32"})


@pytest.mark.parametrize("method", ["update", "prepare"])
def test_uncompiled_code_that_fails_on_the_gpu_is_refused_before_the_run(use, method):
    with pytest.raises(rlrun.InputError, match=f"an update fails.*{method} needs the CPU"):
        train("ppo", algo__name=needing_the_cpu(method), device="cuda", runtime="inline")


def needing_the_cpu(method):
    class Picky(rlrun.algos.PPO):
        def to(self, device):  # Only the learner's own instance is moved.
            self.is_moved = True
            return self

        def check(self, name):
            self.calls = getattr(self, "calls", 0) + 1
            assert name != method or not hasattr(self, "is_moved"), f"{name} needs the CPU"

        def prepare(self, *arguments):
            self.check("prepare")
            return super().prepare(*arguments)

        def update(self, *arguments):
            self.check("update")
            return super().update(*arguments)

    return Picky
