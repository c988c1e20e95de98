"""`rlrun status` and `rlrun report`, on real runs in every state."""

import csv
import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ENVS, STOP, background, cli, overrides, step_of, tiny, train, wait_until, write
from playwright.sync_api import sync_playwright

import rlrun
from rlrun.cli import report, status
from rlrun.store.metrics import newest_metrics
from rlrun.store.standing import standings

AWKWARD = "=<script>alert(1)</script> & $5_a% \\b{"


def standing(run):
    (found,) = standings([str(run)])
    return found


def contents(folder):
    return {x: (x.stat().st_mtime_ns, x.stat().st_size) for x in Path(folder).rglob("*")}


def test_status_tells_a_live_run_from_a_dead_one():
    with background("train", *overrides(tiny(steps=10**7, run_dir="run"))) as process:
        wait_until(lambda: step_of("run") > 0 and standing("run").seconds_left)
        assert standing("run").state == "running"
        process.send_signal(signal.SIGKILL)
        wait_until(lambda: standing("run").state != "running")
    before = contents("run")
    assert (standing("run").state, standing("run").seconds_left) == ("failed", None)
    assert "killed" in standing("run").why and contents("run") == before


def test_status_follows_a_run_that_is_stopped_and_resumed(capsys):
    write("stop.py", STOP)
    with pytest.raises(rlrun.Stopped):
        train(run_dir="run", callbacks=["stop.py:Stop"], max_episode_steps=10, runtime="inline")
    assert (standing("run").state, standing("run").why) == ("stopped", "It was stopped by SIGTERM.")
    score = rlrun.resume("run").score
    assert (standing("run").state, standing("run").score) == ("finished", score)
    capsys.readouterr()
    status.run(["run"])
    assert capsys.readouterr().out.splitlines()[1].split()[:3] == ["run", "finished", "160/160"]


def test_status_shows_why_jobs_failed_and_those_that_never_had_a_folder():
    settings = tiny(env=f"{ENVS}:Faulty", env_args={"fault": "raise", "at": 30}, runtime="inline")
    swept = ["algo.lr=0.001,-1", "hydra.sweep.dir=sweep"]
    cli("train", "-m", *overrides(settings), *swept, status=1)
    write("sweep/logs/later.log", "")
    failed, refused, waiting = standings(["sweep"])
    assert (refused.state, failed.state, waiting.state) == ("failed", "failed", "waiting")
    assert "algo.lr=-1" in refused.why and "Error" in failed.why


def test_status_imports_nothing_slow():
    code = "import sys, rlrun.cli.main, rlrun.cli.status; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "hydra", "numpy"} & set(modules)


def test_metrics_are_read_backwards_across_pieces_and_past_half_a_row():
    rows = [{"step": n, **({"rare": n} if n % 7 == 0 else {})} for n in range(9000)]
    write("metrics.jsonl", "".join(json.dumps(row) + "\n" for row in rows) + '{"step": 9, "rare"')
    assert [*newest_metrics(Path(), "rare")] == [row for row in rows[::-1] if "rare" in row]


@pytest.fixture(scope="module")
def real_runs(tmp_path_factory):
    """One real run for each of three tasks and two algorithms. One has a GIF."""
    home = tmp_path_factory.mktemp("real")
    for env in ("CartPole-v1", "Acrobot-v1", "MountainCar-v0"):
        for algo in ("ppo", "dqn"):
            gif = {"enabled": (env, algo) == ("CartPole-v1", "ppo"), "seconds": 0.2}
            own = {"env": env, "gif": gif, "eval__every": 80, "runtime": "inline"}
            train(algo, run_dir=str(home / f"{env},{algo}"), **own)
    return home


@pytest.fixture
def sweep(real_runs):
    """Five seeds of each, which end at the seed's number, or 10 higher with PPO."""
    for run in real_runs.iterdir():
        for seed in range(5):
            skipped = shutil.ignore_patterns("checkpoints", "tensorboard")
            copy = shutil.copytree(run, Path("sweep", f"{run.name},{seed}"), ignore=skipped)
            edit(copy / "config.yaml", r"(?m)^seed: 0", f"seed: {seed}")
            score = seed + 10 * run.name.endswith("ppo")
            edit(copy / "metrics.jsonl", r'"eval/return": [^,]+', f'"eval/return": {score}')


def edit(file, pattern, new):
    Path(file).write_text(re.sub(pattern, lambda _: new, Path(file).read_text()))


def page_of(*arguments):
    report.run(["sweep", "csv=runs.csv", *arguments])
    return " ".join(Path("report.html").read_text().split())


def table():
    return {row["run"]: row for row in csv.DictReader(Path("runs.csv").read_text().splitlines())}


def cells(page, name):
    rows = re.findall(r"<tr>(.*?)</tr>", re.search(f'id="{name}".*?<tbody>(.*?)</tbody>', page)[1])
    return [re.findall(r">([^<]*)</td>", row) for row in rows]


def test_a_report_compares_methods_across_tasks(sweep):
    page = page_of("figures=paper", "format=svg")
    assert [row[:2] for row in cells(page, "means")] == [["ppo", "0.8571"], ["dqn", "0.1429"]]
    assert cells(page, "improvements") == [["ppo", "dqn", "1", "1", "1", "ppo is better"]]
    assert "lowest and highest scores seen" in page and 'class="caution"' not in page
    assert len(table()) == 30 and table()["Acrobot-v1,ppo,3"]["eval/return"] == "13.0"
    assert len([*Path("paper").glob("*.svg")]) == 6
    assert r"ppo & 5 of 5 & $12$" in Path("paper/scores.tex").read_text()


def test_a_file_of_scores_gives_the_references(sweep):
    write("scores.yaml", "CartPole-v1: [0, 100]\nAcrobot-v1: {low: 0, high: 1e2}\n")
    with pytest.raises(rlrun.InputError, match="no scores for MountainCar-v0"):
        page_of("scores=scores.yaml")
    write("scores.yaml", Path("scores.yaml").read_text() + "MountainCar-v0: [0, 100]")
    page = page_of("scores=scores.yaml")
    assert cells(page, "means")[0][:2] == ["ppo", "0.12"] and "scores seen" not in page
    write("scores.yaml", Path("scores.yaml").read_text().replace("[0, 100]", "[5, 5]"))
    with pytest.raises(rlrun.InputError, match="two different numbers"):
        page_of("scores=scores.yaml")


def test_runs_that_did_not_finish_are_shown_and_not_counted(sweep):
    edit("sweep/Acrobot-v1,ppo,4/train.log", "Finished .*", "The run failed: Learning diverged.")
    write("sweep/Acrobot-v1,dqn,0/config.yaml", "steps: 160\n{")
    shutil.copytree("sweep/CartPole-v1,dqn,4", "sweep/copy")
    page = page_of()
    assert "Only 29 of the 31 runs finished" in page and "too few seeds for a claim" in page
    assert cells(page, "improvements")[0][-1] == "Too few seeds for a claim"
    scores = [row[:4] for row in cells(page, "scores")]
    assert ["Acrobot-v1", "ppo", "4 of 5", "11.5"] in scores
    assert ["CartPole-v1", "dqn", "5 of 6", "2"] in scores
    assert table()["Acrobot-v1,ppo,4"]["why"] == "Learning diverged."
    assert table()["Acrobot-v1,dqn,0"]["why"].startswith("Unreadable")


def test_other_arguments_make_another_task_and_a_task_without_a_rival_is_left_out(sweep):
    for seed in range(5):
        edit(f"sweep/Acrobot-v1,dqn,{seed}/config.yaml", r"(?m)^env_args: {}", "env_args: {g: 9}")
    page = page_of()
    assert "Across 2 tasks" in page and "Acrobot-v1 g=9; Acrobot-v1 g=None." in page


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_in_a_browser_with_text_that_must_stay_text(sweep, width):
    run = Path("sweep/CartPole-v1,dqn,0").rename("sweep/=1+1 <b>")
    edit(run / "config.yaml", r"(?m)^reset_options: {}", f"reset_options: {{note: '{AWKWARD}'}}")
    page_of(f"title={AWKWARD}", "latex=runs.tex")
    assert table()["'=1+1 <b>"]["reset_options.note"] == f"'{AWKWARD}"
    escaped = r"\textless{}/script\textgreater{} \& \$5\_a\% \textbackslash{}b\{"
    assert escaped in Path("runs.tex").read_text()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, events = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request: events.append(request.url))
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda what: events.append(what))
        page.goto(address := Path("report.html").resolve().as_uri())
        assert page.inner_text("h1") == AWKWARD and AWKWARD in page.inner_text("#runs")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        drawn = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
        assert drawn == [True] * 7  # Three summaries, three tasks, and a GIF.
        for descending in (False, True):
            page.click("#runs th:has-text('eval/return')")
            scores = [*map(float, page.locator("#runs td:nth-child(6)").all_inner_texts())]
            assert len(scores) == 30 and scores == sorted(scores, reverse=descending)
        assert events == [address]
