import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    TASKS,
    last_checkpoint,
    metrics,
    plan_for,
    policy_bytes,
    same_arrays,
    tiny,
    train,
    weights,
    write,
)
from torch import nn

import rlrun
from rlrun.compile import cache
from rlrun.compile.agreement import difference
from rlrun.compile.library import Library
from rlrun.compile.native import formulas
from rlrun.compile.recording import Unrecordable
from rlrun.compile.rehearsal import Rehearsal, UpdateModule
from rlrun.compile.updater import Updater
from rlrun.config.compare import retunable
from rlrun.config.schedule import Schedule
from rlrun.replay.rings import Window
from rlrun.run.setup.start import start_fresh
from rlrun.system.heartbeat import Heartbeat
from rlrun.workers.actor import Actor
from rlrun.workers.learner import Learner

KERNEL = ["  *(float*)p[0] = 1;"]
LONG = {"actors__steps": 600, "algo__batch_size": 256}  # Enough rows for compiled stacks.


class Masking(nn.Module):
    """Its hook is there only during a call, so no earlier look at its layers would find it."""

    def __init__(self, spec):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(spec.vector_size, 16), nn.Tanh(), nn.Linear(16, 8))

    def forward(self, observation):
        with self.layers[1].register_forward_hook(lambda _, __, output: output.relu()):
            return self.layers(observation["vector"])


CASES = {
    "sac": tiny("sac", algo__hidden=[256, 256], algo__batch_size=128, threads=2),
    "td3": tiny("td3", algo__residual=True, algo__weight_decay=0.1, replay__prioritized=True),
    "ddpg": tiny("ddpg"),
    "drq": tiny("drq", env=f"{TASKS}:Spot", env_args={"discrete": False}),
    "dqn": tiny("dqn", env="Taxi-v4", algo__target_every=2, replay__n_step=3),
    "ppo": tiny("ppo"),
    "images": tiny("ppo", env=f"{TASKS}:Spot", obs__frame_stack=2),
    "pqn": tiny("pqn", env="MinAtar/Breakout-v1"),
    "gru": tiny("ppo", algo__recurrent="gru", env="Pendulum-v1", actors__envs=2),
    "lstm": tiny("ppo", algo__recurrent="lstm", actors__envs=2),
    "stacks": tiny("ppo", **LONG),
    "stacks of pqn": tiny("pqn", **LONG),
    "own": tiny(f"{ROOT}/examples/tqc.py:TQC"),
}


@pytest.mark.parametrize("name", CASES)
def test_compiled_and_uncompiled_updates_agree(name):
    plan = plan_for(CASES[name])
    (state, exchange), schedule = start_fresh(plan), Schedule.of(plan.config)
    plain, compiled = (
        Learner(Heartbeat(), exchange, plan.task, schedule, state.learner) for _ in range(2)
    )
    compiled.begin_compiling()
    assert bool(compiled.finish_compiling()) == (name in ("drq", "own"))  # They gather and sort.
    before = {key: values.copy() for key, values in state.learner.items()}
    actor, heads = (
        Actor(Heartbeat(), exchange, plan.task, schedule, 0, state.actors[0]),
        state.heads,
    )
    for round_ in range(3):
        collected = actor.step(round_).state
        new = Window(heads, heads := np.array(collected.heads))
        version, turns = schedule.version(round_), []
        behaviour = {name: values.copy() for name, values in exchange.weights(version).items()}
        for learner in (plain, compiled):
            exchange.publish(version, behaviour)  # A turn's new weights take their place.
            turns.append(learner.step(round_, new, collected.carry))
        assert turns[1].totals == pytest.approx(turns[0].totals, rel=1e-3, abs=1e-4)
    assert turns[0].updates >= 4
    after = plain.state(3)
    for key, _ in plan.algorithms[0].named_parameters():  # Targets too, and no Adam's buffer.
        assert (after[f"algorithm/{key}"] != before[f"algorithm/{key}"]).any(), key
    for key, values in compiled.state(3).items():
        # Adam magnifies rounding in the few gradients that are nearly zero.
        assert np.isclose(values, after[key], rtol=1e-3, atol=2e-5).mean() > 0.99, key


def test_what_an_encoder_does_around_its_layers_counts_in_a_compiled_run():
    settings = LONG | {"algo__encoder": f"{__file__}:Masking", "steps": 600}
    plain, compiled = (weights(train("ppo", **settings, compile=each)) for each in (False, True))
    for name, values in plain.items():
        assert np.isclose(compiled[name], values, atol=2e-5).mean() > 0.99, name


def test_compiled_runs_repeat_across_runtimes():
    runs = [train("ppo", compile=True, runtime=runtime) for runtime in ("processes", "inline")]
    assert "compile: true" in (runs[0].path / "config.yaml").read_text()
    assert policy_bytes(runs[0]) == policy_bytes(runs[1])


@pytest.fixture
def empty_cache(monkeypatch):
    monkeypatch.setenv("RLRUN_CACHE", str(folder := Path("cache").resolve()))
    return folder


def test_without_a_compiler_it_runs_uncompiled_and_says_so(empty_cache, monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    run = train(compile=True)
    assert capsys.readouterr().out.count("uncompiled") == 1
    assert "compile: false" in (run.path / "config.yaml").read_text()


def test_an_update_that_cannot_be_traced_runs_uncompiled(tmp_path, capsys):
    source = (ROOT / "examples" / "tqc.py").read_text()
    branching = "if critic_loss.item() > 0:\n            self.critic_optimizer.step"
    (tmp_path / "mine.py").write_text(source.replace("self.critic_optimizer.step", branching))
    run = train("mine.py:TQC", compile=True)
    assert "runs uncompiled" in capsys.readouterr().out
    assert rlrun.load_policy(run).step == 160


@pytest.mark.parametrize("name", ["sac", "td3", "drq", "dqn", "pqn", "ppo", "own"])
def test_no_rate_coefficient_or_schedule_needs_a_new_library(name, empty_cache):
    def builds(settings):
        plan = plan_for(settings)
        state, exchange = start_fresh(plan)
        learner = Learner(Heartbeat(), exchange, plan.task, Schedule.of(plan.config), state.learner)
        built = learner.begin_compiling()
        assert isinstance(learner.finish_compiling(), list)
        return built

    settings = CASES[name]
    algo, changed = plan_for(settings).config.algo, {}
    for key in (key.removeprefix("algo.") for key in retunable(algo)):
        if key == "lr_schedule":
            changed[key] = "linear" if algo.lr_schedule == "constant" else "constant"
        elif (value := getattr(algo, key)) is not None:
            changed[key] = {bool: not value, int: value + 1, float: value * 0.7 + 0.01}[type(value)]
    assert {"lr", "gamma"} < changed.keys() and builds(settings)
    assert not builds(settings | {"algo": settings["algo"] | changed, "seed": 5, "steps": 999})
    assert builds(settings | {"algo": settings["algo"] | {"batch_size": 10}})


def test_a_library_is_never_stale_whatever_the_update_reads(empty_cache):
    class Mine(rlrun.algos.PPO):
        power = 2

        def update(self, batch, noise, progress):
            epochs = torch.tensor(float(self.config.epochs))
            return super().update(batch, noise, progress) | {"e": epochs, "p": epochs**self.power}

    for epochs, Mine.power, libraries in [(2, 2, 1), (3, 2, 1), (3, 3, 2)]:
        run = train("ppo", algo__name=Mine, algo__epochs=epochs, compile=True, steps=40)
        row = metrics(run, "train/p")[-1]
        assert (row["train/e"], row["train/p"]) == (epochs, epochs**Mine.power)
        assert len(list(empty_cache.glob("*.so"))) == 1 + libraries  # And the actor's.


@pytest.mark.parametrize(
    ("update", "reason"),
    [
        (lambda module: setattr(module, "calls", module.calls + 1), "self.calls"),
        (lambda module: setattr(module, "total", module.total + 1), "self.total"),
        (lambda module: module.nested["counts"].append(1), r"self.nested\['counts'\]"),
        (lambda module: module.weight.backward(), "self.weight.grad"),
        (lambda module: np.random.rand(), "generator"),
        (lambda module: random.random(), "generator"),
    ],
)
def test_an_update_that_a_trace_would_freeze_is_not_compiled(update, reason):
    class Changes(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.total = 0, nn.Buffer(torch.zeros(()))
            self.nested, self.weight = {"counts": []}, nn.Parameter(torch.zeros(()))

        def update(self, batch, noise, progress):
            update(self)

    real, twin = (UpdateModule(Changes(), None) for _ in range(2))
    with pytest.raises(Unrecordable, match=reason):
        Updater(real, Rehearsal(twin, lambda _: torch.ones(2))).begin_compiling()


@pytest.mark.parametrize(
    ("operation", "formula"),
    [("tanh_backward", "{grad_output} * (1 - {output})"), ("lerp", "{end} + 0 * {weight}")],
)
def test_a_library_that_disagrees_with_torch_is_not_used(
    operation, formula, empty_cache, monkeypatch
):
    monkeypatch.setitem(formulas._FORMULAS, operation, formula)
    run = train("ppo", compile=True, runtime="inline", steps=40)
    assert "its library differs in" in (run.path / "train.log").read_text()
    assert policy_bytes(run) == policy_bytes(train("ppo", runtime="inline", steps=40))
    assert not list(empty_cache.glob("*.ok"))


def test_a_cached_verdict_serves_other_seeds_and_no_other_settings(empty_cache, monkeypatch):
    def checks(**changes):
        check = mock.Mock(wraps=difference)
        monkeypatch.setattr("rlrun.compile.updater.difference", check)
        train("ppo", compile=True, runtime="inline", steps=20, **changes)
        return check.call_count

    assert [checks(), checks(seed=1), checks(algo__lr=0.1)] == [1, 0, 1]


def logging_compiler(monkeypatch, version):
    write(
        "compiler",
        f'#!/bin/sh\n[ "$1" = --version ] && echo {version} && exit\n'
        f'echo "$@" >> {Path("calls").resolve()}\nexec g++ "$@"',
    )
    os.chmod("compiler", 0o755)
    monkeypatch.setenv("CXX", str(Path("compiler").resolve()))
    return lambda: Path("calls").read_text().count("-shared")


def test_those_that_need_one_library_build_it_once(empty_cache, monkeypatch):
    links = logging_compiler(monkeypatch, "one")
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda _: Library(KERNEL).build().kernel_0, range(3)))
    assert links() == 1
    logging_compiler(monkeypatch, "two")
    assert not Library(KERNEL).load()
    logging_compiler(monkeypatch, "one")
    assert Library(KERNEL).load()
    monkeypatch.setattr("rlrun.system.machine.instruction_sets", lambda: "sse2")
    assert not Library(KERNEL).load()


def test_a_damaged_library_is_built_again_and_old_ones_make_room(empty_cache, monkeypatch):
    Library(KERNEL).build()
    (library,) = empty_cache.glob("*.so")
    content, old = library.read_bytes(), [f"{'a' * 32}.pt2", f"{'b' * 32}-{'b' * 8}.so", "my.so"]
    library.unlink()
    library.write_bytes(content[:5000])
    for age, name in enumerate(old):
        write(empty_cache / name, content)
        os.utime(empty_cache / name, (age, age))
    monkeypatch.setattr(
        cache, "MOST_BYTES", 2.5 * len(content) + next(empty_cache.glob("*.o")).stat().st_size
    )
    assert not Library(KERNEL).load() and Library(KERNEL).build()
    assert {path.name for path in empty_cache.glob("*.[sp]*")} == {library.name, *old[1:]}


def test_a_slow_build_goes_on_beside_the_warm_up_and_shows_its_progress(empty_cache, monkeypatch):
    gate = Path("run/checkpoints/20").resolve()
    wait = f'[ "$1" = --version ] || until [ -e {gate} ]; do sleep 0.1; done'
    slow = 'case "$*" in *-shared*) sleep 3; esac'
    write("compiler", f'#!/bin/sh\n{wait}\n{slow}\nexec g++ "$@"')
    os.chmod("compiler", 0o755)
    monkeypatch.setenv("CXX", str(Path("compiler").resolve()))
    run = train(compile=True, checkpoint__every=20, checkpoint__keep=99, run_dir="run")
    assert "Waiting for the compiler: " in (run.path / "train.log").read_text()
    assert policy_bytes(run) == policy_bytes(train(compile=True))


def test_resume_changes_a_rate_from_its_step_on_and_records_it():
    run = train(compile=True, checkpoint__every=40, checkpoint__keep=9, run_dir="run")
    at_80 = weights(run.path / "checkpoints/80")
    rlrun.resume(run.path / "checkpoints/80", algo={"lr": 1e-30, "tau": 0.5})
    assert same_arrays(
        *({k: v for k, v in w.items() if "actor" in k} for w in (at_80, weights(run)))
    )
    changes = [
        {"step": 80, "key": "algo.lr", "was": 3e-4, "now": 1e-30},
        {"step": 80, "key": "algo.tau", "was": 0.005, "now": 0.5},
    ]
    assert json.loads((run.path / "changes.json").read_text()) == changes
    learned = last_checkpoint(run).learner
    for step in (120, 160):  # As if it had been killed before those.
        shutil.rmtree(run.path / f"checkpoints/{step}")
    again = last_checkpoint(rlrun.resume(run))
    assert same_arrays(again.learner, learned) and again.changes == changes and again.progress.exact
    earlier = last_checkpoint(rlrun.resume(run.path / "checkpoints/40"))
    assert [change["step"] for change in earlier.changes] == [40, 40]


def test_resume_changes_td3s_noise_though_a_buffer_holds_it():
    run = rlrun.resume(train("td3", runtime="inline"), steps=200, algo={"noise_std": 0.7})
    assert weights(run)["actor.noise_std"] == np.float32(0.7)


def test_resume_refuses_a_value_that_would_have_no_effect():
    run = train(runtime="inline")
    before = (run.path / "config.yaml").read_bytes()
    with pytest.raises(rlrun.InputError, match=r"algo.temperature cannot change"):
        rlrun.resume(run, steps=200, algo={"temperature": 0.5})
    assert (run.path / "config.yaml").read_bytes() == before
