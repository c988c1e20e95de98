"""Runs with the user's own code, after they or their project have moved."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli, last_checkpoint, overrides, same_arrays, tiny, weights, write

FILES = {
    "envs/swing.py": """
import os, sys
sys.path.append(os.path.join(os.path.dirname(__file__), ".."))
import gymnasium as gym
from common.rewards import BONUS

def make(render_mode=None):
    from physics import GRAVITY  # Only some processes ever import this.
    env = gym.make("Pendulum-v1", g=GRAVITY, render_mode=render_mode, max_episode_steps=20)
    return gym.wrappers.TransformReward(env, lambda reward: reward + BONUS)

class Halved(gym.RewardWrapper):
    def reward(self, reward):
        return reward / 2
""",
    "envs/physics.py": "GRAVITY = 7.0\n",
    "common/rewards.py": "BONUS = 0.0\n",
    "nets.py": """
from torch import nn
import rlrun

class Encoder(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.layer = nn.Linear(spec.vector_size, 8)

    def forward(self, observation):
        return self.layer(observation["vector"]).tanh()

class Mine(rlrun.algos.TD3):
    pass

class Counter(rlrun.Callback):
    pass
""",
    "unused.py": "PASSWORD = 'secret'\n",
}
BY_FILE = {"env": "envs/swing.py:make", "algo__encoder": "nets.py:Encoder"}


def make_project(folder="project"):
    for name, text in FILES.items():
        write(Path(folder, name), text)


def train_in(folder, *more, algo="nets.py:Mine", **changes):
    settings = {"checkpoint__every": 80, "checkpoint__keep": 9, "run_dir": "outputs/run"}
    return cli("train", *overrides(tiny(algo, **BY_FILE | settings | changes)), *more, cwd=folder)


def score(run, *more, **options):
    return json.loads(cli("eval", run, "episodes=2", *more, **options).stdout.splitlines()[-1])[
        "mean_return"
    ]


def test_a_renamed_project_evaluates_exports_and_resumes_to_the_same_bits():
    make_project()
    more = ("callbacks=[nets.py:Counter]", "+eval.task.wrappers=[envs/swing.py:Halved]")
    train_in("project", *more, compile=True)
    before, whole = score("project/outputs/run"), weights("project/outputs/run")
    os.rename("project", "renamed")
    run = "renamed/outputs/run"
    assert score(run) == score(run, "policy=best") == score(f"{run}/checkpoints/160") == before
    assert "copy" not in cli("export", run, "out=policy.h").stderr
    cli("render", run, "seconds=0.1")
    assert "already finished" in train_in("renamed", *more, compile=True).stdout
    said = cli("resume", f"{run}/checkpoints/80").stdout
    assert "Since the checkpoint" not in said and last_checkpoint(run).progress.exact
    assert same_arrays(weights(run), whole)
    os.rename("renamed", "again")  # Its files now have paths from two earlier places.
    assert score("again/outputs/run", "policy=80") != before == score("again/outputs/run")


def test_a_clone_uses_its_own_code_and_a_run_alone_its_copy():
    make_project()
    train_in("project", runtime="inline")
    before, whole = score("project/outputs/run"), weights("project/outputs/run")
    kept = Path("project/outputs/run/code-copy")
    assert {str(x.relative_to(kept)) for x in kept.rglob("*.py")} == FILES.keys() - {"unused.py"}
    shutil.copytree("project", "clone")
    write("clone/common/rewards.py", "BONUS = 1.0\n")
    assert score("clone/outputs/run") == pytest.approx(before + 20)

    shutil.copytree("project/outputs/run", "colleague/outputs/run")
    write("colleague/nets.py", "raise SystemExit('This is another project.')\n")
    write("colleague/physics.py", "GRAVITY = 0.0\n")
    shutil.rmtree("project")
    evaluated = cli("eval", "outputs/run", "episodes=2", cwd="colleague")
    assert json.loads(evaluated.stdout.splitlines()[-1])["mean_return"] == before
    assert f"Importing {Path.cwd()}/colleague/outputs/run/code-copy/nets.py" in evaluated.stderr
    assert "this is the run's copy" in evaluated.stderr
    cli("resume", "colleague/outputs/run/checkpoints/80", "runtime=processes")
    assert same_arrays(weights("colleague/outputs/run"), whole)
    os.rename("colleague/outputs/run", "elsewhere")
    assert score("elsewhere") == before


def test_the_copy_shadows_no_installed_module():
    make_project()
    write("project/nets.py", f"import wave, colorsys\n{FILES['nets.py']}")
    train_in("project", runtime="inline")
    os.rename("project/outputs/run", "run")
    shutil.rmtree("project")
    for name in ("wave", "colorsys", "envs/pygame", "scipy/__init__"):
        write(f"run/code-copy/{name}.py", "raise SystemExit('It was shadowed.')")
    script = "import rlrun; rlrun.load_policy('run'); import wave, scipy"
    subprocess.run([sys.executable, "-c", script], check=True)
    cli("render", "run", "seconds=0.1")


def test_modules_move_too_and_a_scripts_other_imports_are_not_kept():
    write(
        "project/tasks/__init__.py",
        "import gymnasium as gym\ngym.register('Own-v0', 'tasks.own:make')\n",
    )
    write("project/tasks/own.py", "from .deep.base import make\n")
    write(
        "project/tasks/deep/base.py",
        "import gymnasium as gym\nmake = lambda: gym.make('CartPole-v1').unwrapped\n",
    )
    write("project/passwords.py", "")
    settings = tiny("ppo", env="Own-v0", run_dir="run", runtime="inline")
    write("project/main.py", f"import passwords, tasks, rlrun\nrlrun.train(**{settings})\n")
    subprocess.run([sys.executable, "main.py"], cwd="project", check=True)
    kept = {path.name for path in Path("project/run/code-copy").rglob("*.py")}
    assert kept == {"__init__.py", "own.py", "base.py"}
    before = score("project/run")
    os.rename("project", "renamed")
    assert score("renamed/run") == before
    os.rename("renamed/run", "run")
    shutil.rmtree("renamed")
    assert score("run") == before
    cli("resume", "run", "steps=200", "runtime=processes")


def test_an_edit_is_copied_at_a_resume_and_the_earlier_copy_is_kept():
    make_project()
    train_in("project", runtime="inline")
    write("project/envs/physics.py", "GRAVITY = 12.0\n")
    cli("resume", run := Path("project/outputs/run"), "steps=200")
    assert "12.0" in (run / "code-copy/envs/physics.py").read_text()
    (earlier,) = run.glob("superseded/*/code-copy/envs/physics.py")
    assert "7.0" in earlier.read_text()


def test_two_copies_whose_helpers_differ_are_not_mixed_in_one_process():
    for name, width in (("one", 1), ("two", 2)):
        make_project()
        write(
            "project/nets.py",
            FILES["nets.py"].replace(".tanh()", " * __import__('sizes').GAIN") + "import sizes",
        )
        write("project/sizes.py", f"GAIN = {width}")
        train_in("project", runtime="inline")
        os.rename("project/outputs/run", name)
        shutil.rmtree("project")
    script = "import rlrun; rlrun.load_policy('one'); rlrun.load_policy('two')"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "has already imported another sizes" in said


def test_an_offline_runs_data_moves_with_it():
    Path("project").mkdir()
    cli("train", *overrides(tiny(run_dir="online", runtime="inline")), cwd="project")
    offline = ("offline=true", "algo=bc", "replay.load=online", "env=Pendulum-v1", "steps=20")
    cli("train", *offline, "gif.enabled=false", "compile=false", "run_dir=clone", cwd="project")
    os.rename("project", "renamed")
    cli("resume", "renamed/clone", "steps=200")


def test_no_other_code_of_the_same_name_is_used_in_silence():
    for name, bonus in (("a", 0.0), ("b", 1.0)):
        make_project(name)
        write(f"{name}/envs/__init__.py", "")
        write(
            f"{name}/envs/swing.py", FILES["envs/swing.py"].replace("from physics", "from .physics")
        )
        write(f"{name}/common/rewards.py", f"BONUS = {bonus}")
        write(f"{name}/nets.py", f"from common.rewards import BONUS\n{FILES['nets.py']}")
    train_in("a", env="envs.swing:make", runtime="inline")
    before = score("a/outputs/run")
    assert score("../a/outputs/run", cwd="b") == before
    shutil.copytree("a/outputs", "b/outputs")
    said = cli("eval", "b/outputs/run", "episodes=1").stderr
    assert "differs from the run's own copy" in said and "b/common/rewards.py" in said
    script = "import rlrun; rlrun.load_policy('a/outputs/run'); rlrun.load_policy('b/outputs/run')"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "has already imported another common.rewards" in said


def test_a_copy_whose_helper_has_an_installed_modules_name_is_refused():
    make_project()
    write("project/wave.py", "GAIN = 2")
    write("project/nets.py", f"from wave import *\n{FILES['nets.py']}")
    assert "wave.py" in train_in("project", runtime="inline").stdout
    os.rename("project/outputs/run", "run")
    shutil.rmtree("project")
    assert "never replaces an installed module" in cli("eval", "run", status=2).stderr


def test_a_study_and_a_runs_config_follow_their_project():
    make_project()
    settings = overrides(tiny("nets.py:Mine", **BY_FILE, runtime="inline", run_dir="study"))
    study = ("tune", *settings, "algo.lr=1e-3,1e-4", "trials=2", "finalists=1", "fresh_seeds=2")
    cli(*study, cwd="project")
    train_in("project", runtime="inline")
    os.rename("project", "renamed")
    cli(*study, cwd="renamed")
    for config in ("study/best.yaml", "outputs/run/config.yaml"):
        cli("train", "--config-name", config, "run_dir=null", cwd="renamed")
