"""Users' environments and settings: each works, or is refused with its cause."""

import codecs
import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import ENVS, cli, last_checkpoint, overrides, policy_bytes, stored_rows, tiny, train

import rlrun
from rlrun.cli.hydra_bridge import CommandLine
from rlrun.envs.diagnosis import misfits
from rlrun.training.plan import plan_new

EXPERIMENT = """\
# @package _global_
env: Pendulum-v1
algo:
  name: td3
  lr: 0.001
steps: 100000
seed: 10
gif:
  enabled: false
"""


def config_of(*arguments):
    return plan_new(CommandLine(list(arguments)).settings()).config


def experiment(content, name="experiment/mine"):
    path = Path("conf", f"{name}.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return "--config-dir", "conf", "+experiment=mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("stpes=5", "Did you mean steps"),
        ("+typo=1", "no setting typo"),
        ("lr=0.1", "Did you mean algo.lr"),
        ("algo=sac env=Pendulum-v1 algo.epochs=3", "no setting algo.epochs"),
        ("algo=sca", "Did you mean sac"),
        ("env=CartPol-v1", "Did you mean CartPole-v1"),
        ("env=Taxi-v3", "Taxi-v4"),
        ("env=dmc/walker-wlak", "Did you mean dmc/walker-walk"),
        ("env=missing.py:Env", "no file"),
        (f"env={ENVS}:Countin", "Did you mean Counting"),
        (f"env={ENVS}", "NAME"),
        ("env=no_such_module:Env-v0", "No module named"),
        ("+env_args.colour=red", "Check env_args"),
        ("algo.gamma=1.5", "at least 0 and at most 1"),
        ("algo.lr=nan", "finite"),
        ("algo.hidden=[64,0]", "at least 1"),
        ("steps=0", "at least 1"),
        ("steps=1.5", "integer"),
        ("steps=true", "not be true or false"),
        ("actors=4", "group of settings"),
        ("runtime=threads", "'processes', 'inline' or 'ray'"),
        ("seed=0,1", "Add -m"),
        ("seed", "key=value"),
        ("replay.n_step=3", "off-policy"),
        ("algo=dqn replay.her=future", "achieved_goal"),
        ("algo=dqn replay.capacity=10", "at least"),
        ("replay.compress=true", "for images"),
        ("reward_weights=[1,2]", "the reward has 1"),
        (f"env={ENVS}:OldStep", "old gym API"),
        (f"env={ENVS}:OldReset", "old gym API"),
        (f"env={ENVS}:WrongShape", r"its space says \(3,\)"),
        (f"env={ENVS}:NeedsInfo algo=dqn replay.her=future", "effort"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(rlrun.InputError, match=message):
        config_of(*arguments.split())


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_refused():
    with pytest.raises(rlrun.InputError, match="device=cpu"):
        train(device="cuda")


@pytest.mark.parametrize(
    "arguments",
    [
        "train +typo=1",
        "train init_from=nowhere",
        "trian",
        "eval nowhere",
        "train -m seed=0,1 typo=1",
    ],
)
def test_bad_input_exits_2_with_no_traceback_and_no_folder(arguments, tmp_path):
    result = cli(*arguments.split(), status=2)
    assert result.stderr.startswith("rlrun: ") and len(result.stderr.splitlines()) == 1
    assert not list(tmp_path.glob("outputs/*"))


def test_numbers_in_any_spelling_and_presets_under_overrides():
    assert {config_of(f"steps={text}").steps for text in ("1e5", "100_000", "100000")} == {100_000}
    tuned, plain = (
        config_of("env=Pendulum-v1", "algo.gamma=0.5", f"preset={p}") for p in ("auto", "none")
    )
    assert tuned.algo.name == "sac" and tuned.algo.gamma == plain.algo.gamma == 0.5
    assert tuned.algo.hidden != plain.algo.hidden and config_of().algo.name == "ppo"


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + EXPERIMENT.encode(),
        EXPERIMENT.replace("\n", "\r\n"),
        EXPERIMENT.replace("\n", "\r\n").encode("utf-16"),
        EXPERIMENT.replace(": ", ":\xa0").replace("  ", "\xa0\xa0").encode(),
        EXPERIMENT.replace(": ", ":\t").replace("td3", "td3\t"),
        EXPERIMENT.replace("100000", "1e5")
        .replace("0.001", "1E-3")
        .replace("false", "Off")
        .replace("10\n", "010\n"),
        EXPERIMENT.replace("100000", "'100_000'").replace("false", '"no"'),
        EXPERIMENT.replace("# @package _global_\n", "").replace(
            "algo:\n  name: td3\n  lr", "algo: td3\nalgo.lr"
        ),
    ],
)
def test_yaml_as_people_save_it(content):
    assert config_of(*experiment(content)) == config_of(*experiment(EXPERIMENT))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (EXPERIMENT.replace("  ", "\t"), "line 4: YAML does not allow a tab"),
        (EXPERIMENT + "seed: 3\n", "seed is set twice"),
        (EXPERIMENT.replace("0.001", "0,001"), "algo.lr=0,001"),
        (EXPERIMENT.encode("utf-16-le"), "UTF-8"),
        ("\n", "is empty"),
    ],
)
def test_yaml_that_cannot_be_read_names_the_cause(content, message):
    with pytest.raises(rlrun.InputError, match=message):
        config_of(*experiment(content))


def test_files_named_like_built_in_ones_are_used():
    experiment("env: Pendulum-v1\nseed: 7\n", "config")
    experiment("lr: 0.123\n", "algo/td3")
    config = config_of("--config-dir", "conf", "algo=td3", "algo.gamma=0.5")
    assert (config.seed, config.algo.name, config.algo.lr, config.algo.gamma) == (
        7,
        "td3",
        0.123,
        0.5,
    )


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
    assert config_of(f"init_from={folder}").init_from == str(tmp_path / folder)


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
        rlrun.resume(run, steps=240)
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


def test_the_same_command_carries_on_and_other_settings_are_refused(capsys):
    before = policy_bytes(train(run_dir="run"))
    assert train(run_dir="run").steps == 160 and "already finished" in capsys.readouterr().out
    with pytest.raises(rlrun.InputError, match="seed=0 there, 1 here"):
        train(run_dir="run", seed=1)
    with pytest.raises(rlrun.InputError, match=r"algo\.lr cannot change"):
        rlrun.resume("run", algo={"lr": 1})
    assert policy_bytes("run") == before


def test_check_says_why_an_observation_is_outside_its_space():
    def careless():
        env = gym.make("Pendulum-v1")
        return gym.wrappers.TransformObservation(env, lambda x: 99 * x.astype(float), None)

    assert misfits(plan_new({}, careless).task) == [
        "observation is float64; rlrun casts it to its space's float32.",
        "observation has values beyond its space's bounds.",
    ]
    assert misfits(plan_new({"env": "Pendulum-v1"}).task) == []


def test_check_reports_and_warns():
    report = cli("check", "env=Taxi-v4").stdout
    for fact in (
        "categorical",
        "action_mask",
        "dqn, ppo",
        "Renders       yes",
        "Seeds repeat  yes",
        "MB for",
    ):
        assert fact in report
    assert "Warning" not in report
    report = cli(
        "check",
        f"env={ENVS}:Faulty",
        "env_args.fault=raise",
        "env_args.at=0",
        "env_args.repeatable=false",
    ).stdout
    assert "Seeds repeat  no" in report and "Warning" in report


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (gym.spaces.Discrete(3), 7),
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
