"""What evaluations score and pick, values that callbacks set, and advice after a failure."""

import errno
import fcntl
import json
import os
import shutil
from pathlib import Path

import hooks
import numpy as np
import psutil
import pytest
from helpers import ROOT, last_checkpoint, metrics, policy_bytes, train, weights

import rlrun
from rlrun.cli import eval as eval_command
from rlrun.data.values import thaw

INLINE = {"runtime": "inline"}


def test_evaluations_can_sample_and_a_run_says_when_they_should(capsys):
    settings = {"env": f"{ROOT}/tests/awkward_envs.py:Aliased", "steps": 400, **INLINE}
    settings |= {"eval__episodes": 10, "eval__max_steps": 200}
    assert train("ppo", **settings).score == -100
    assert "eval.sample=true samples" in capsys.readouterr().out
    run = train("ppo", **settings, eval__sample=True)
    assert run.score > -30 and "eval.sample=true" not in capsys.readouterr().out
    for more, score in (([], run.score), (["sample=false"], -100)):
        eval_command.run([str(run.path), "episodes=10", *more])
        assert json.loads(capsys.readouterr().out)["mean_return"] == score


@pytest.mark.parametrize("pick", [min, max])
def test_any_result_can_pick_the_best_policy(pick):
    own = {"eval__metric": "eval/heavy/return", "eval__minimize": pick is min, "algo__lr": 0.03}
    run = train(**own, eval__every=40, eval__variants={"heavy": {"g": 20.0}}, **INLINE)
    rows = metrics(run, "eval/heavy/return")
    best = pick(reversed(rows), key=lambda row: row["eval/heavy/return"])
    assert len({row["eval/heavy/return"] for row in rows}) == 4
    assert run.best_score == best["eval/heavy/return"]
    assert rlrun.load_policy(run, "best").step == best["step"]


def test_a_metric_that_no_evaluation_gives_is_named(capsys):
    with pytest.raises(rlrun.InputError, match="begin with eval/"):
        train(eval__metric="return")
    assert train(eval__metric="eval/lenght", steps=20, **INLINE).best_score is None
    assert "Did you mean eval/length?" in capsys.readouterr().out


def test_many_variants_take_few_processes():
    class Census(rlrun.Callback):
        def on_evaluation(self, run, results):
            self.processes = len(psutil.Process().children(recursive=True)) - others

    train(steps=20)  # It starts the server that workers come from.
    others, variants = len(psutil.Process().children(recursive=True)), range(12)
    own = {"eval__variants": {f"v{pay}": {"pay": pay} for pay in variants}}
    run = train(env=hooks.Levels, steps=20, callbacks=[census := Census()], **own)
    (row,) = metrics(run, "eval/return")
    assert [row[f"eval/v{pay}/return"] for pay in variants] == [7 * pay for pay in variants]
    assert census.processes <= 6


class Cooling(rlrun.Callback):
    def on_episodes(self, run, episodes):
        if run.step == 80:
            run.set("algo.ou_theta", np.float64(0.9))  # The actors hold this one.
        if run.step == 120:
            run.set("algo.lr", 1e-30)
            assert run.config.algo.lr == 1e-30


def test_a_callback_sets_a_value_which_is_recorded_and_survives_a_kill():
    settings = {
        "algo__noise": "ou",
        "checkpoint__every": 40,
        "checkpoint__keep": 9,
        "compile": True,
    }
    run = train("td3", callbacks=[Cooling], run_dir="run", **settings)
    whole, head = policy_bytes(run), "actor.head.0.weight"
    at_80, at_120, at_160 = (weights(run.path / f"checkpoints/{n}")[head] for n in (80, 120, 160))
    assert (at_80 != at_120).any() and (at_120 == at_160).all()
    assert json.loads(Path("run/changes.json").read_text()) == [
        {"step": 80, "key": "algo.ou_theta", "was": 0.15, "now": 0.9, "callback": "Cooling"},
        {"step": 120, "key": "algo.lr", "was": 3e-4, "now": 1e-30, "callback": "Cooling"},
    ]
    assert (weights(train("td3", **settings, steps=120, **INLINE))[head] != at_120).any()
    for lost in ([160, 120], [160, 120, 80]):
        for step in lost:
            shutil.rmtree(f"run/checkpoints/{step}")
        assert policy_bytes(train("td3", callbacks=[Cooling], run_dir="run", **settings)) == whole
    later = rlrun.resume(run, steps=200, algo={"lr": 3e-4}, **INLINE)  # As config.yaml has it.
    assert (weights(later)[head] != at_160).any()


@pytest.mark.parametrize(
    ("act", "said"),
    [
        (lambda run: run.set("algo.batch_size", 8), "cannot change algo.batch_size. It can change"),
        (lambda run: run.set("algo.lr", -1), "algo.lr=-1.0 is out of range"),
        (lambda run: run.set("algo.temperature", 1), "algo.temperature cannot change"),
        (lambda run: setattr(run.config.algo, "lr", 1), r'call run.set\("algo.lr"'),
        (lambda run: setattr(run, "config", None), "call run.set"),
    ],
)
def test_what_a_callback_cannot_set_is_refused_with_advice_that_can_work(act, said):
    class Mine(rlrun.Callback):
        def on_episodes(self, run, episodes):
            run.set("algo.tau", 0.5)
            act(run)

    with pytest.raises(rlrun.RunError, match=said) as failure:
        train(callbacks=[Mine], run_dir="run", **INLINE)
    assert "until the cause is mended" in str(failure.value)
    assert "in Python, with the same callbacks" in str(failure.value)
    assert last_checkpoint("run").changes == []


def test_a_callback_may_keep_more_than_a_files_header_holds():
    class Large(rlrun.Callback):
        def state_dict(self):
            return {"table": np.ones(80_000_000, "uint8")}

        def load_state_dict(self, state):
            pass

    run = train(callbacks=[Large], steps=20, checkpoint__keep=1, **INLINE)
    assert thaw(last_checkpoint(run).callbacks.states["Large"])["table"].sum() == 80_000_000


def test_a_file_system_without_locks_gets_a_notice(monkeypatch, capsys):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert train(steps=20, **INLINE).steps == 20
    assert "has no locks" in capsys.readouterr().err


def test_a_processor_of_the_same_name_with_other_instructions_is_noticed(monkeypatch, capsys):
    monkeypatch.setattr("rlrun.system.machine.instruction_sets", lambda: "avx2 md_clear")
    run = train(steps=20, **INLINE)
    for steps, flags, is_exact in [(40, "avx2 flush_l1d", True), (60, "avx2 avx512f", False)]:
        monkeypatch.setattr("rlrun.system.machine.instruction_sets", lambda flags=flags: flags)
        assert last_checkpoint(rlrun.resume(run, steps=steps)).progress.exact == is_exact
    assert "instruction sets differ (avx512f)" in capsys.readouterr().out
