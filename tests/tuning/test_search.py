"""Ranges, and what Optuna makes of results, with no runs."""

import json
from pathlib import Path

import pytest
from helpers import ROOT, config_of

from rlrun import InputError, RunError, algos
from rlrun.config.command_line import CommandLine
from rlrun.config.compare import retunable
from rlrun.config.ranges import default_ranges, parse_range
from rlrun.run.setup.plan import ALGORITHMS
from rlrun.tuning.scores import final_curve, read_curve
from rlrun.tuning.search import Search
from rlrun.tuning.setup import Options, Setup
from rlrun.tuning.study import Study, Trial


def search_over(*ranges, minimize=False):
    study = Study({"seed": 0, "steps": 100}, {"minimize": minimize}, list(ranges))
    return study, Search(study, [parse_range(text) for text in ranges])


def fill(study, search, trials, score):
    while len(study.trials) < trials and (trial := search.draw(len(study.trials))):
        value = score({key: json.loads(text) for key, text in trial.values.items()})
        trial.state, trial.curves = (
            ("failed", []) if value is None else ("complete", [[(100, value)]])
        )
        study.trials.append(trial)
    return [float(trial.values["x"]) for trial in study.trials]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("5,1,3", {"choices": ("1", "3", "5"), "is_ordered": True}),
        ("choice(tanh,relu)", {"choices": ("tanh", "relu"), "is_ordered": False}),
        ("[8,8],[16]", {"choices": ("[8,8]", "[16]")}),
        ("range(2,9,3)", {"choices": ("2", "5", "8")}),
        ("interval(0,1)", {"low": 0, "high": 1, "is_whole": False, "is_log": False}),
        ("int(interval(1,9))", {"low": 1, "high": 9, "is_whole": True}),
        ("tag(log,interval(1e-4,1e-2))", {"low": 1e-4, "is_log": True}),
        ("tag(log,range(1,101))", {"low": 1, "high": 100, "is_log": True, "is_whole": True}),
    ],
)
def test_hydras_syntax(text, expected):
    span = parse_range(f"x={text}")
    assert {name: getattr(span, name) for name in expected} == expected


@pytest.mark.parametrize(
    "text",
    ["interval(1,0)", "tag(log,interval(0,1))", "range(3,3)", "tag(lgo,interval(1,2))", "glob(*)"],
)
def test_a_range_that_is_none(text):
    with pytest.raises(InputError, match="x="):
        parse_range(f"x={text}")


def test_rounding_stays_inside_a_narrow_interval():
    assert parse_range("x=interval(0,1)").spell(0.123456) == "0.123"
    assert parse_range("x=interval(0.999,1)").spell(0.99996123) == "0.99996"
    assert parse_range("x=interval(0,1)").spell(0.99996) == "0.99996"


@pytest.mark.parametrize("minimize", [False, True])
def test_draws_gather_at_the_best_and_that_key_matters_most(minimize):
    study, search = search_over("x=interval(0,1)", "y=interval(0,1)", minimize=minimize)
    xs = fill(study, search, 80, lambda v: abs(v["x"] - 0.7) * (1 if minimize else -1))
    assert sum(abs(x - 0.7) < 0.15 for x in xs[40:]) >= 22  # By chance, 12.
    assert abs(float(study.ranked()[0].values["x"]) - 0.7) < 0.02
    assert search.importances()["x"] > 0.7


def test_draws_avoid_where_trials_failed():
    xs = fill(*search_over("x=interval(0,1)"), 40, lambda v: None if v["x"] > 0.3 else 1.0)
    assert sum(x <= 0.3 for x in xs[20:]) >= 14


def test_no_values_are_tried_twice():
    assert sorted(fill(*search_over("x=range(15)"), 99, lambda v: v["x"])) == list(range(15))


def test_pruning_is_by_the_median_of_the_trials_seen_and_spares_a_slow_start():
    study, search = search_over("x=interval(0,1)")
    for number, level in enumerate([1, 2, 3, 4, 100, 100, 100]):
        curve = [(step, level * step) for step in (20, 40, 60)]
        study.trials.append(Trial(number, {"x": "0.5"}, 0, "complete", [curve]))
    slow, poor = (
        [(20, -9.0), (40, 101.0), (60, 151.0)],
        [(20, 0.0), (40, 101.0), (60, 149.0), (80, 9e9)],
    )
    assert search.prune(Trial(7, {}, sees=4), slow) is None
    assert search.prune(Trial(7, {}, sees=4), poor) == poor[:3]
    assert search.prune(Trial(7, {}, sees=7), slow) == slow[:2]
    assert search.prune(Trial(7, {}, sees=3), poor) is None


def test_a_metric_between_evaluations_is_its_mean_there():
    rows = [(5, "a", 1), (10, "eval/return", 7), (10, "a", 3), (15, "a", 8), (20, "eval/return", 9)]
    lines = (json.dumps({"step": step, key: value}) + "\n" for step, key, value in rows)
    Path("metrics.jsonl").write_text("".join(lines))
    assert read_curve(Path(), "a", is_finished=False) == [(10, 2)]
    assert read_curve(Path(), "a", is_finished=True) == [(10, 2), (20, 8)]
    assert read_curve(Path(), "eval/return", is_finished=False) == [(10, 7), (20, 9)]


@pytest.mark.parametrize("algo", algos.BUILT_IN)
def test_each_default_space_is_valid_and_changes_no_compiled_update(algo):
    env = "CartPole-v1" if algos.find(algo).actions == "discrete" else "Pendulum-v1"
    ranges = [parse_range(text) for text in default_ranges(algo, env == "Pendulum-v1")]
    data = ["offline=true", f"replay.load={ROOT}/tests/stored/v6/swings-v0"] * (algo == "bc")
    data += [f"algo.teacher={ROOT}/tests/stored/v6/sac"] * (algo == "distill")
    for end in (0, -1):
        values = [
            each.set_to(each.extremes[end]) for each in ranges if "target_every" not in each.key
        ]
        config = config_of(f"env={env}", f"algo={algo}", *data, *values)
    outside_it = {"replay.n_step", "algo.epochs"}
    assert len(ranges) >= 3 and {each.key for each in ranges} <= {
        *retunable(config.algo),
        *outside_it,
    }


def test_a_score_is_never_that_of_an_earlier_evaluation():
    rows = [{"step": 10, "eval/return": 1, "eval/hard/return": 5}, {"step": 20, "eval/return": 2}]
    Path("metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with pytest.raises(RunError, match="last evaluation has no finite eval/hard/return"):
        final_curve(Path(), "eval/hard/return", 2.0)


def set_up(*arguments):
    return Setup(CommandLine(list(arguments), ALGORITHMS, is_study=True).request, Options())


def test_trials_have_one_budget_whatever_their_presets():
    setup = set_up("env=Pendulum-v1", "algo=sac,ppo")
    assert [setup.compose({"algo": name}).config.steps for name in ("sac", "ppo")] == [20_000] * 2


@pytest.mark.parametrize(
    ("arguments", "spared"),
    [
        (["env=CartPole-v1", "algo=dqn", "algo.lr_schedule=constant"], "algo.lr_schedule"),
        (["env=Pendulum-v1", "algo=sac", "algo.learn_temperature=false"], "algo.target_entropy"),
    ],
)
def test_the_default_space_spares_what_another_key_decides(arguments, spared):
    whole, less = ({each.key for each in set_up(*a).ranges} for a in (arguments[:2], arguments))
    assert whole - less == {spared}
