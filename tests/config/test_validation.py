"""Each setting works, or is refused with its cause."""

import pytest
import torch
from helpers import ENVS, TASKS, cli, config_of, policy_bytes, train

import rlrun
from rlrun.algos import SACConfig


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
        ("run_dir={a:1}", "should be a path"),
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


def test_sac_has_a_preset_for_any_environment_that_has_none():
    def algo(*arguments):
        return config_of(*arguments).algo

    recipe, paper = algo(f"env={TASKS}:Reach"), algo(f"env={TASKS}:Reach", "preset=none")
    assert recipe == algo("env=Hopper-v5") and recipe.scale_rewards
    assert paper == SACConfig(name="sac") and not algo("env=Pendulum-v1").residual
    assert algo(f"env={TASKS}:Reach", "algo.hidden=[32]").critic_hidden is None
    # A fixed temperature is in the environment's units.
    assert not algo(f"env={TASKS}:Reach", "algo.learn_temperature=false").scale_rewards


def test_a_dm_control_domains_preset_lies_over_the_familys():
    tasks = ("cartpole-swingup", "walker-run", "humanoid-walk", "dog-stand", "humanoid_CMU-run")
    small, usual, *large = (config_of(f"env=dmc/{task}") for task in tasks)
    assert small.algo.critic_hidden < usual.algo.critic_hidden < large[0].algo.critic_hidden
    assert all(each.algo == large[0].algo for each in large)
    assert all(each.algo.critics == 1 and each.action_repeat == 2 for each in (small, *large))
    assert config_of("env=dmc/dog-run", "algo.hidden=[8]").algo.hidden == (8,)
    assert config_of("env=dmc/dog-run", "preset=none").algo == SACConfig(name="sac")


def test_the_same_command_carries_on_and_other_settings_are_refused(capsys):
    before = policy_bytes(train(run_dir="run"))
    assert train(run_dir="run").steps == 160 and "already finished" in capsys.readouterr().out
    with pytest.raises(rlrun.InputError, match="seed=0 there, 1 here"):
        train(run_dir="run", seed=1)
    with pytest.raises(rlrun.InputError, match=r"algo\.batch_size cannot change"):
        rlrun.resume("run", algo={"batch_size": 8})
    assert policy_bytes("run") == before
