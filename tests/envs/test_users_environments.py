"""Users' environments: each works, or is refused with its cause."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    ENVS,
    cli,
    config_of,
    last_checkpoint,
    overrides,
    stored_rows,
    tiny,
    train,
)

import rlrun


def test_a_file_with_a_sibling_works_from_any_folder_under_any_path(tmp_path):
    Path("code").mkdir()
    shutil.copy(ENVS, "code/sibling.py")
    Path("code/my_env.py").write_text(
        "from sibling import Counting\ndef make(size): return Counting(longest=size)\n"
    )
    folder = "runs/lr=3e-4,seed=1/my run é"
    settings = tiny(env="./code/my_env.py:make", run_dir=folder, gif__enabled=True)
    cli("train", *overrides(settings), "+env_args.size=1")
    assert Path(folder, "gifs", "make_160.gif").is_file()
    Path("elsewhere").mkdir()
    moved = Path("runs").rename("elsewhere/runs").parent
    result = cli("eval", folder, "episodes=10", cwd=moved)
    assert json.loads(result.stdout.splitlines()[-1]) == {
        "mean_return": 1,
        "std_return": 0,
        "mean_length": 1,
        "episodes": 10,
    }
    assert str(tmp_path / "code/my_env.py") in result.stderr
    cli("render", f"{folder}/policy.safetensors", f"out={folder}/a=b, é.gif", cwd=moved)
    assert (moved / folder / "a=b, é.gif").is_file()
    assert config_of(f"init_from={moved / folder}").init_from == str(tmp_path / moved / folder)


def test_a_module_that_registers_an_id_is_found_again_from_elsewhere(tmp_path):
    Path("my_games.py").write_text(
        "import gymnasium as gym\n"
        "gym.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\n"
    )
    run = train("ppo", env="my_games:Mine-v0")
    assert json.loads(cli("eval", run.path, "episodes=1", cwd="/").stdout)["mean_length"] > 1


def test_a_class_from_a_notebook_or_an_unguarded_script():
    class Local(gym.Wrapper):
        def __init__(self):
            super().__init__(gym.make("CartPole-v1"))

    run = train("ppo", env=Local)
    assert rlrun.resume(run, env=Local, steps=200).steps == 200
    with pytest.raises(rlrun.InputError, match=r"env=FILE\.py:NAME"):
        rlrun.resume(run.path, steps=240)
    script = (
        ENVS.read_text()
        + f"\nimport rlrun\nprint('ran', rlrun.train(**{tiny()} | dict(env=Counting)).steps)"
    )
    Path("script.py").write_text(script)
    assert subprocess.check_output([sys.executable, "script.py"], text=True).count("ran 160") == 1


@pytest.mark.parametrize(("fault", "field"), [("nan", "observation"), ("inf", "reward")])
def test_nan_names_the_actor_step_and_field_and_poisons_nothing(fault, field):
    with pytest.raises(rlrun.RunError, match=f"Actor 0 .* {field}.* step 70 of the run"):
        train(env=f"{ENVS}:Faulty", env_args={"fault": fault, "at": 70}, run_dir="run")
    checkpoint = last_checkpoint("run")
    assert checkpoint.progress.step == 60
    assert all(
        np.isfinite(v).all()
        for v in [*checkpoint.learner.values(), *stored_rows("run")[0].values()]
    )


def test_an_endless_episode_is_cut_at_a_stated_cap(capsys):
    run = train(env=f"{ENVS}:Counting", env_args={"longest": 0})
    assert "at 50 steps" in capsys.readouterr().out
    for name in ("eval", "render"):
        assert "cut at 50 steps" in cli(name, run.path, "episodes=1").stderr


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (gym.spaces.Discrete(3), 7),
        (gym.spaces.Discrete(3), -1),
        (gym.spaces.Box(0, 9, (1,), int), [np.nan]),
        (gym.spaces.Box(0, 255, (8, 8), np.uint8), np.full((8, 8), 0.7)),
    ],
)
def test_an_observation_that_its_space_cannot_hold_is_refused(space, value):
    def lying():
        return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda _: value, space)

    with pytest.raises(rlrun.InputError, match=r"observation holds .*its space says"):
        train("ppo", env=lying)


def test_env_args_reach_every_worker_whole_or_are_refused():
    def careless(options):
        env = gym.make("CartPole-v1", max_episode_steps=options.pop("limit"))
        env.close = lambda: 1 / 0
        return env

    assert train("ppo", env=careless, env_args={"options": {"limit": 3}}).score == 3
    for value in (np.ones(2), {1: 2}):
        with pytest.raises(rlrun.InputError, match="factory"):
            train("ppo", env=careless, env_args={"options": value})
