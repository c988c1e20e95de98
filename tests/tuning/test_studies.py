import csv
import json
import os
import signal
import time
from pathlib import Path

import pytest
import yaml
from helpers import (
    ENVS,
    ROOT,
    background,
    cli,
    group_of,
    metrics,
    overrides,
    same_arrays,
    tiny,
    wait_until,
    weights,
    write,
)

from rlrun import InputError, RunError
from rlrun.cli import tune
from rlrun.config.command_line import CommandLine
from rlrun.envs.task import for_evaluation
from rlrun.run.setup.plan import ALGORITHMS
from rlrun.trees import differences
from rlrun.tuning.budget import Budget
from rlrun.tuning.setup import Options, Setup
from rlrun.tuning.study import Study, Trial

QUICK = {"env": f"{ENVS}:Dial", "steps": 100, "runtime": "inline", "trackers": []}
BASE = [text for text in overrides(tiny("dqn", **QUICK)) if not text.startswith("eval.every")]
# The dial stands in for a setting that changes the score, so each trial is scored on its own.
BASE.append("eval.env_args.dial=${oc.select:env_args.dial,0.0}")
FEW = ["finalists=2", "fresh_seeds=2", "jobs=2"]
DIAL = [*BASE, "env_args.dial=interval(0,1)", "env_args.breaks_above=0.85", "env_args.luck=0.02"]
STUDY = [*DIAL, *FEW, "seeds=2", "trials=12"]


def table(folder):
    with open(f"{folder}/trials.csv", newline="") as file:
        return list(csv.DictReader(file))


def trials(folder):
    file = Path(folder, "study.json")
    return json.loads(file.read_text())["trials"] if file.exists() else []


def findings(folder):
    return [row | {"problem": bool(row["problem"])} for row in table(folder)]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a study, $1") / "s"
    return folder, cli("tune", *STUDY, f"run_dir={folder}").stdout


def test_a_study_from_end_to_end(study):
    folder, said = study
    rows = table(folder)
    assert len(rows) == 12 and {row["state"] for row in rows} == {"complete", "pruned", "failed"}
    for row in rows:
        dial, runs = (
            float(row["env_args.dial"]),
            sorted(folder.glob(f"trials/trial-{row['trial']}/*")),
        )
        assert (
            (row["state"] == "failed") == (dial > 0.85) == ("the dial came off" in row["problem"])
        )
        assert len(runs) == {"complete": 2, "pruned": 1, "failed": 0}[row["state"]]
        if row["state"] == "complete":
            last = [metrics(run, "eval/return")[-1]["eval/return"] for run in runs]
            assert float(row["score"]) == pytest.approx(sum(last) / 2) and last[0] != last[1]
        elif row["state"] == "pruned":
            assert int(row["step"]) == 40

    fresh = {row["trial"]: float(row["fresh"]) for row in rows if row["fresh"]}
    assert list(fresh) == [row["trial"] for row in rows[:2]]
    winner = max(fresh, key=fresh.get)
    assert f"The winner is trial-{winner}, with eval/return {fresh[winner]:.5g}" in said
    assert float(said.partition("The defaults: ")[2].split()[0]) == pytest.approx(-0.7, abs=0.06)
    assert (folder / "search.png").read_bytes().startswith(b"\x89PNG")

    cli("train", "--config-name", folder / "best.yaml", "seed=1001", "run_dir=again")
    assert same_arrays(weights("again"), weights(folder / f"fresh/trial-{winner}/seed=1001"))
    best = yaml.safe_load((folder / "best.yaml").read_text())
    assert abs(best["env_args"]["dial"] - 0.7) < 0.1
    assert best["eval"]["every"] == 10_000 and best["run_dir"] is None  # Not the trials'.


def test_interruptions_and_more_trials_change_nothing(study):
    arguments = ["tune", *STUDY[:-1], "run_dir=s"]
    cli(*arguments, "trials=2")
    with background(*arguments, "trials=12") as process:
        wait_until(lambda: len(trials("s")) >= 4)
        os.killpg(process.pid, signal.SIGINT)
        assert "carries on" in process.communicate()[0] and process.returncode == 130
    with background(*arguments, "trials=12") as process:
        wait_until(lambda: len(trials("s")) >= 8)
        os.killpg(process.pid, signal.SIGSTOP)  # Or it may finish before the second has started.
        assert "Another process" in cli(*arguments, status=2).stderr
        for member in group_of(process):
            member.kill()
    cli(*arguments, "trials=12", "actors.timeout=999")
    assert findings("s") == findings(study[0])
    best, expected = (yaml.safe_load(Path(f, "best.yaml").read_text()) for f in ("s", study[0]))
    assert differences(expected, best).keys() == {"actors.timeout"}


@pytest.mark.parametrize(
    ("run_seconds", "spent", "finals", "goes_on"),
    [
        (10, 470, (3, 5), True),  # The finals take 100 seconds, and the trial 10.
        (10, 480, (3, 5), False),
        (45, 0, (3, 3), True),
        (90, 0, (1, 3), True),
        (200, 100, (1, 1), True),
        (400, 0, (1, 1), False),
    ],
)
def test_the_finals_are_planned_within_the_minutes(run_seconds, spent, finals, goes_on):
    trial = Trial(0, {}, 0, "complete", [[(1, 1.0)]], seconds=run_seconds)
    study = Study({}, {"minimize": False}, [], [trial], seconds=spent)
    budget = Budget(study, Options(minutes=10), 2, time.monotonic())
    assert (budget.finals, budget.has_time_for_a_trial) == (finals, goes_on)


def test_a_study_ends_when_its_time_is_up_and_carries_on_with_more():
    arguments = [*DIAL, "trials=1", "finalists=1", "fresh_seeds=1", "jobs=1", "run_dir=s"]
    assert "No trial was complete" in cli("tune", *arguments, "minutes=1e-4", status=1).stderr
    assert "1 fresh seed" in cli("tune", *arguments, "minutes=10").stdout
    saved = json.loads(Path("s/study.json").read_text())
    write("s/study.json", json.dumps(saved | {"fresh": {}, "seconds": 600}))
    Path("s/best.yaml").unlink()
    said = cli("tune", *arguments, "minutes=10").stdout
    assert "ran out before the runs on fresh seeds. trial-0 was the best" in said
    assert "trial-0" in Path("s/best.yaml").read_text()


FLAKY = """
from pathlib import Path
from toy_envs import Dial

class Flaky(Dial):
    def __init__(self, dial=0.0, level=0):
        super().__init__(dial)
        self.level, self.steps = level, 0

    def step(self, action):
        self.steps += 1
        if self.steps > 70 and self.level >= int(Path(__file__).with_name("down_from").read_text()):
            raise ConnectionError("the simulator is down")
        return super().step(action)
"""


def test_what_failed_is_tried_again_and_the_user_hears_what_has_changed():
    write("flaky.py", f"import sys; sys.path.append({str(ROOT / 'tests')!r}){FLAKY}")
    write("c.yaml", "env: flaky.py:Flaky\nenv_args: {level: '${seed}'}")
    arguments = ["tune", "-cn", "c.yaml", *(text for text in BASE if not text.startswith("env="))]
    arguments += ["env_args.dial=0.1,0.6", "finalists=1", "fresh_seeds=1", "run_dir=s"]
    for seed, message in [(0, "Every trial failed"), (1000, "Each finalist failed")]:
        write("down_from", str(seed))
        assert message in cli(*arguments, status=1).stderr
    write("down_from", "2000")
    write("flaky.py", Path("flaky.py").read_text() + "# Mended.\n")
    said = cli(*arguments).stdout
    assert "eval/return -0.1 on 1 fresh seed" in said and said.count("file of env has changed") == 2
    assert "env_args.level cannot follow seed" in said


def test_another_study_in_its_folder_is_refused(study):
    before = (study[0] / "study.json").read_bytes()
    for change, named in [("algo.lr=0.5", "algo.lr=0.0005 there"), ("metric=eval/miss", "metric")]:
        with pytest.raises(InputError, match=named):
            tune.run([*STUDY, change, f"run_dir={study[0]}"])
    assert (study[0] / "study.json").read_bytes() == before


def test_the_lucky_are_found_out_and_the_defaults_can_win():
    write("c.yaml", "env_args: {dial: 0.7}\nhydra: {sweeper: {params: {env_args.dial: '0.2,0.5'}}}")
    said = cli("tune", "-cn", "c.yaml", *BASE, *FEW, "run_dir=s").stdout
    assert "Every combination" in said and "No trial beat the defaults" in said
    assert yaml.safe_load(Path("s/best.yaml").read_text())["env_args"] == {"dial": 0.7}


def test_a_named_metric_after_a_misspelt_one():
    arguments = ["tune", *BASE, *FEW, "env_args.dial=0.1,0.6", "minimize=true", "run_dir=s"]
    assert "Did you mean eval/miss?" in cli(*arguments, "metric=eval/mis", status=2).stderr
    assert "eval/miss 0.1 ± 0" in cli(*arguments, "metric=eval/miss").stdout


def test_the_default_space_compiles_once_and_spares_what_was_typed(tmp_path):
    settings = overrides(tiny("dqn", compile=True, algo__gamma=0.5))
    cache = os.environ | {"RLRUN_CACHE": str(tmp_path / "cache")}
    cli("tune", *settings, "trials=3", "fresh_seeds=1", "finalists=1", "run_dir=s", env=cache)
    searched = table("s")[0].keys()
    assert {"algo.lr", "algo.target_every"} <= searched and "algo.gamma" not in searched
    assert len(list(tmp_path.glob("cache/**/*.so"))) == 2  # The update, and the actor.


def test_diverging_in_every_trial_is_a_failure():
    settings = overrides(tiny("sac", runtime="inline"))
    said = cli("tune", *settings, "algo.lr=1e20,1e30", "run_dir=s", status=1)
    assert "Every trial failed" in said.stderr and not Path("s/best.yaml").exists()
    assert all("diverged" in row["problem"] for row in table("s"))


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["algo.lrr=0.1,0.2"], "Did you mean algo.lr"),
        (["algo.gamma=interval(0.9,1.1)"], "out of range"),
        (["algo.activation=relu,tanh,rule"], "rule"),
        (["algo.target_every=interval(0.5,9)"], "whole numbers"),
        (["seed=1,2"], "seeds=N"),
        (["algo.lr=0.1,0.2", "algo.lr=0.3"], "twice"),
        (["eval.enabled=false"], "eval.enabled"),
        (["trials=0"], "at least 1"),
        (["trails=5"], "no setting trails"),
        (["env=Nothing-v0"], "no environment"),
        (["hydra/launcher=joblib"], "its own hydra/launcher"),
        (["hydra.sweep.dir=x"], "run_dir"),
        (["--cfg", "job"], "flags"),
    ],
)
def test_bad_input_leaves_nothing(arguments, message):
    with pytest.raises((InputError, RunError), match=message):
        tune.run([*BASE, *arguments])
    assert not list(Path().iterdir())


def test_hydras_optuna_sweeper_maximizes_or_says_that_it_does_not():
    with_plugin = os.environ | {"PYTHONPATH": str(ROOT / ".venv" / "hydra-optuna")}
    arguments = ["train", "-m", "hydra/sweeper=optuna", *BASE, "env_args.dial=0.1,0.6"]
    arguments += [f"hydra.sweeper.{key}" for key in ("n_trials=6", "n_jobs=3", "sampler.seed=1")]
    arguments += ["hydra.sweep.dir=s"]
    for more, best in [([], 0.6), (["hydra.sweeper.direction=minimize"], 0.1)]:
        said = cli(*arguments, *more, env=with_plugin).stdout
        found = yaml.safe_load(Path("s/optimization_results.yaml").read_text())
        assert found["best_params"] == {"env_args.dial": best}
        assert ("MINIMIZES" in said) == bool(more)
    assert "needs Optuna 5" in cli("tune", env=with_plugin, status=2).stderr


def test_trials_are_scored_on_one_task_and_a_full_disk_is_not_their_fault(capsys):
    own = {"env": f"{ROOT}/tests/awkward_envs.py:FillsTheDisk", "steps": 40, "runtime": "inline"}
    own |= {"env_args": {"flag": str(Path("full").absolute())}, "trackers": [], "run_dir": "study"}
    study = [*overrides(tiny("dqn", **own)), "env_args.bonus=0,50", "finalists=1", "fresh_seeds=1"]
    write("full", "")
    with pytest.raises(RunError, match=r"(?s)No space left.*The study is saved"):
        tune.run(study)
    assert "failed" not in {trial["state"] for trial in trials("study")}
    os.remove("full")
    tune.run(study)
    assert "keep the same env_args in every trial" in capsys.readouterr().out
    first, second = table("study")  # Neither has learned, so both play alike.
    assert first["state"] == second["state"] == "complete" and first["score"] == second["score"]


def test_a_trial_is_scored_behind_its_own_action_wrapper_and_by_the_runs_metric():
    file = ROOT / "tests" / "awkward_envs.py"
    wrappers = f"[{{_target_:{file}:Bonus,size:0}},{{_target_:{file}:Gain,factor:1}}]"
    ranges = ("wrappers.0.size=1,2", "wrappers.1.factor=0.3,0.6")
    given = (*overrides(tiny(eval__metric="eval/length", eval__minimize=True)), *ranges)
    line = CommandLine([*given, f"wrappers={wrappers}"], ALGORITHMS, is_study=True)
    setup = Setup(line.request, Options())
    assert (setup.options.metric, setup.options.minimize) == ("eval/length", True)
    values = {"wrappers.0.size": "2", "wrappers.1.factor": "0.6"}
    bonus, gain = for_evaluation(setup.compose_run(values, 0, Path("trial")).config).wrappers
    assert (bonus["size"], gain["factor"]) == (0, 0.6)
