"""Grouping runs, and summing them up."""

import csv
from pathlib import Path
from unittest import mock

import hooks
import pytest
from helpers import (
    train,
)
from PIL import Image

import rlrun
from rlrun.cli import plot
from rlrun.cli import plot as plot_command
from rlrun.reporting import labels
from rlrun.reporting.curves import Record, group_runs
from rlrun.reporting.labels import label, title
from rlrun.reporting.text import rounded


def plotted(*arguments):
    plot.run(["runs", "csv=table.csv", *arguments])
    return list(csv.DictReader(Path("table.csv").read_text().splitlines()))


def test_plot_pools_runs_that_were_extended_or_are_still_going():
    quick = {"steps": 80, "eval__every": 40, "runtime": "inline"}
    short = train(run_dir="runs/0", **quick)
    extended = rlrun.resume(train(run_dir="runs/1", seed=1, **quick), steps=160)
    other = train(run_dir="runs/deep/other", algo__lr=0.01, **quick)
    with (other.path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 2')
    rows = plotted("x=seconds")
    assert [(row["settings"], row["runs"]) for row in rows] == [
        ("sac algo.lr=0.0003", "2"),
        ("sac algo.lr=0.01", "1"),
    ]
    assert float(rows[0]["iqm"]) == pytest.approx((short.score + extended.score) / 2, rel=1e-4)
    assert Image.open("curves.png").width > 400


def test_plot_keeps_other_lengths_apart_unless_a_run_was_only_cut_short():
    quick = {"runtime": "inline", "checkpoint__every": 80}
    train(run_dir="runs/0", steps=80, **quick)
    train(run_dir="runs/1", seed=1, **quick)
    rlrun.resume(train(run_dir="runs/2", seed=2, **quick).path / "checkpoints/80", steps=100)
    found = [(row["settings"], row["runs"], row["least steps"]) for row in plotted()]
    assert found == [("sac steps=160", "2", "100"), ("sac steps=80", "1", "80")]


def test_plot_shows_what_makes_two_algorithms_tasks_unequal():
    train("sac", run_dir="runs/0", runtime="inline", action_repeat=2)
    train("td3", run_dir="runs/1", runtime="inline", obs__frame_stack=2)
    assert [row["settings"] for row in plotted()] == [
        "sac action_repeat=2 obs.frame_stack=1",
        "td3 action_repeat=1 obs.frame_stack=2",
    ]


def test_a_run_whose_rate_was_changed_is_no_seed_of_one_that_had_it_all_along():
    changed = rlrun.resume(train(steps=80, runtime="inline"), steps=100, algo={"lr": 0.01})
    steady = train(steps=80, runtime="inline", algo__lr=0.01, seed=1)
    groups = group_runs([Record.read(run.path, "step", "eval/return") for run in (changed, steady)])
    labels = ["sac algo.lr=0.0003, then 0.01 from 80", "sac algo.lr=0.01"]
    assert [group.label for group in groups] == labels


def test_labels_and_titles_are_short_and_still_tell_runs_apart():
    rates = [0.000312345, 0.00123456, 0.00123499]
    runs = [{"env": "e", "algo.name": "sac", "algo.lr": lr} for lr in rates]
    assert label(runs[:2]) == ["sac algo.lr=0.000312", "sac algo.lr=0.00123"]
    assert len(set(label(runs))) == 3
    assert [*map(rounded, (-1234.5, 99.96, 2e-5))] == ["-1230", "100", "2e-05"]
    envs = {"/a/arm.py:make": "arm", "lab.maze:make_env": "maze", "/a/b.py:Walk": "Walk"}
    assert title(set(envs)) == envs


def test_top_and_title_and_a_legend_that_covers_no_curve(monkeypatch):
    from matplotlib.figure import Figure

    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    for pay in (1, 3, 2):
        train(env=hooks.Levels, env_args={"pay": pay}, steps=20, runtime="inline")
    plot_command.run(["outputs", "top=2", "title=Pay, in $"])
    (figure,), draw = figures, Figure.draw_without_rendering
    draw(figure)
    curves, legend = figure.axes[0], figure.axes[1].get_legend()
    assert curves.get_title() == "Pay, in $"
    assert [text.get_text() for text in legend.texts] == [
        f"sac env_args.pay={n} (n=1)" for n in (3, 2)
    ]
    box = legend.get_window_extent()
    assert not box.overlaps(curves.get_tightbbox()) and figure.bbox.contains(*box.min)


def test_labels_take_work_in_proportion_to_the_number_of_settings(monkeypatch):
    monkeypatch.setattr(labels, "differences", compared := mock.Mock(wraps=labels.differences))
    everyone = [{"env": "e", "algo.name": "sac", "algo.lr": 1 + n / 1000} for n in range(200)]
    assert labels.label(everyone)[1] == "sac algo.lr=1.001" and compared.call_count <= 400
