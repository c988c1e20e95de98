"""What an ordinary Hydra user types does what it does in any Hydra program."""

import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, cli, config_of, overrides, tiny, write

import rlrun
from rlrun.cli import train as train_command
from rlrun.config.fields import Role, named
from rlrun.config.schema import Config
from rlrun.trees import flatten

PENDULUM = "env=Pendulum-v1"


def with_files(files, *arguments):
    for name, content in files.items():
        write(f"conf/{name}.yaml", content)
    return config_of("--config-dir", "conf", *arguments)


def plain(algo, *arguments):
    return config_of(PENDULUM, f"algo={algo}", *arguments)


@pytest.mark.parametrize(
    "content",
    [
        "lr: 0.123",
        "defaults: [_self_]\nlr: 0.123",
        "# @package _global_\nalgo: {lr: 0.123}",
        "defaults: [shared]",
        "name: td3\nlr: 0.123",
    ],
)
def test_a_users_file_for_an_algorithm_lies_over_its_defaults_and_presets(content):
    files = {"algo/td3": content, "algo/shared": "lr: 0.123"}
    assert with_files(files, PENDULUM, "algo=td3") == plain("td3", "algo.lr=0.123")


@pytest.mark.parametrize(
    ("files", "arguments", "algo"),
    [
        ({"config": "defaults: [algo: ppo]"}, "", "ppo"),
        ({"config": "defaults:\n  - algo:\xa0ppo"}, "", "ppo"),
        ({"config": "defaults: [algo: td3]"}, "algo=sac", "sac"),
        ({"config": "defaults: [algo: td3]"}, "algo.name=sac", "sac"),
        ({"config": "defaults: [algo: td3]"}, "algo=auto", "sac"),
        ({"config": "defaults: [algo: td3]"}, "~algo", "sac"),
        ({"config": "defaults: [algo: td3]", "experiment/x": "algo: ddpg"}, "experiment=x", "ddpg"),
        ({"config": "defaults: [_self_, override algo: ppo]"}, "", "ppo"),
        ({"config": "algo: {name: td3}"}, "+algo=ppo", "ppo"),
        ({"config": "algo: {name: td3}"}, "~algo.name", "sac"),
        ({"config": "defaults: [algo: td3]"}, "algo={name:ppo}", "ppo"),
        ({"algo/x": "# @package _global_\ndefaults: [ddpg]"}, "algo=x", "ddpg"),
        ({"sub/x": "# @package _global_\nalgo: ppo"}, "-cn sub/x", "ppo"),
        ({"experiment/sub/x": "algo: ppo"}, "+experiment=sub/x", "ppo"),
        ({"experiment/x": "defaults: [override /algo: ddpg]"}, "+experiment=x", "ddpg"),
        ({"experiment/x": "defaults: [/algo: ddpg]"}, "+experiment=x", "ddpg"),
        ({"experiment/x": "defaults: [override /algo: td3]"}, "+experiment=x algo=ppo", "ppo"),
        ({"x": "defaults: [config, _self_]\nalgo: ppo"}, "-cn x", "ppo"),
        ({"x": "defaults: [config]", "config": "defaults: [algo: ppo]"}, "-cn x", "ppo"),
    ],
)
def test_the_algorithm_chosen_last_trains_with_its_own_settings_alone(files, arguments, algo):
    files = files | {"algo/td3": "lr: 0.123\npolicy_delay: 3"}
    assert with_files(files, PENDULUM, *arguments.split()) == plain(algo)


def test_an_option_extends_a_built_in_algorithm_or_must_name_one():
    files = {"algo/small": "defaults: [td3]\nhidden: [8]", "algo/vague": "hidden: [8]"}
    assert with_files(files, PENDULUM, "algo=small") == plain("td3", "algo.hidden=[8]")
    with pytest.raises(rlrun.InputError, match=r"vague\.yaml names no algorithm"):
        with_files(files, PENDULUM, "algo=vague")


def test_an_option_of_the_users_own_stays_when_only_the_name_changes():
    files = {"config": "defaults: [algo: tuned]", "algo/tuned": "name: td3\nlr: 0.123"}
    assert with_files(files, PENDULUM, "algo.name=ddpg") == plain("ddpg", "algo.lr=0.123")


def test_groups_on_hydras_searchpath():
    write("more/algo/small.yaml", "defaults: [td3]\nhidden: [8]")
    write("more/eval/quick.yaml", "episodes: 1")
    found = plain("small", f"hydra.searchpath=[file://{Path('more').resolve()}]", "eval=quick")
    assert found == plain("td3", "algo.hidden=[8]", "eval.episodes=1")


@pytest.mark.parametrize("key", ["seed", "algo.lr", "env_args.g"])
def test_a_mandatory_value_must_be_given_though_the_key_has_a_default(key):
    files = {"config": f"{key}: ???", "experiment/x": f"{key}: 1"}
    with pytest.raises(rlrun.InputError, match=f"Missing mandatory value: {key}"):
        with_files(files, PENDULUM)
    for given in (f"{key}=1", "+experiment=x"):
        assert with_files(files, PENDULUM, given) == config_of(PENDULUM, f"{key}=1")


def test_the_time_and_variables_that_the_job_sets_can_be_interpolated():
    config = config_of(
        "hydra.run.dir=runs/${now:%Y}",
        "+hydra.job.env_set.SITE=lab",
        "vars={site:${oc.env:SITE},folder:${run_dir}}",
    )
    assert config.vars == {"site": "lab", "folder": str(Path.cwd() / "runs" / time.strftime("%Y"))}


def test_the_algorithm_that_auto_picks_gets_the_users_file():
    assert with_files({"algo/sac": "lr: 0.123"}, PENDULUM) == plain("sac", "algo.lr=0.123")


@pytest.mark.parametrize("arguments", ["", "algo=dqn", "algo.recurrent=true env=Acrobot-v1"])
def test_a_copy_of_configs_changes_nothing_until_it_is_edited(arguments):
    shutil.copytree(ROOT / "configs", "conf")
    original = config_of(*arguments.split())
    assert with_files({}, *arguments.split()) == original
    edited = {"config": Path("conf/config.yaml").read_text() + "seed: 7\n"}
    edited[f"presets/{original.env}/task"] = "action_repeat: 3"
    assert with_files(edited, *arguments.split()) == replace(original, seed=7, action_repeat=3)


def test_groups_of_the_users_own():
    files = {"eval/quick": "episodes: 1", "eval/long": "episodes: 99"}
    files |= {"experiment/x": "defaults: [/eval: quick]"}
    files |= {"env/heavy": "# @package _global_\nenv: Pendulum-v1\nenv_args: {g: 20}"}
    for arguments in ("eval=long", "+eval=long", "eval=long +experiment=x"):
        assert with_files(files, *arguments.split()).eval.episodes == 99
    assert with_files(files, "env=heavy").env_args == {"g": 20}
    with pytest.raises(rlrun.InputError, match=r"(?s)eval/slow.*long.*quick"):
        with_files(files, "eval=slow")


@pytest.mark.parametrize("name", ["exp.YAML", "exp.yml", "sub/exp.yaml"])
def test_a_config_name_in_any_spelling_beside_folders_named_like_keys(name):
    write(name, "seed: 7")
    write(Path(name).with_name("env") / "pyvenv.cfg", "")
    assert config_of("--config-name", name, PENDULUM) == config_of(PENDULUM, "seed=7")


def test_interpolations_give_resolved_values():
    config = config_of(
        PENDULUM,
        "vars.gravity=5",
        "env_args.g=${vars.gravity}",
        "run_dir=${hydra:runtime.cwd}/${algo.name}_${algo.lr}_${algo.tau}_${seed}",
    )
    assert config.env_args == {"g": 5} and config.run_dir == str(Path("sac_0.003_0.02_0").resolve())
    with pytest.raises(rlrun.InputError, match="sede"):
        config_of("run_dir=${sede}")


def test_deleting_a_key_takes_back_what_a_preset_set():
    arguments = ("env=rlrun/BitFlip-v0", "algo=dqn")
    assert config_of(*arguments).replay.her == "future"
    config = config_of(*arguments, "~replay.her", "~algo.gamma")
    assert config.replay.her is None and config.algo.gamma == 0.99
    assert config_of("~replay.her") == config_of()
    with pytest.raises(rlrun.InputError, match=r"replay\.hre"):
        config_of("~replay.hre")


def test_hydras_run_dir_is_the_runs():
    here = Path.cwd()
    assert config_of("hydra.run.dir=my runs/${algo.name}").run_dir == str(here / "my runs/ppo")
    files = {"config": "hydra: {run: {dir: filed}}\nvars: {out: '${hydra:runtime.output_dir}'}"}
    assert with_files(files).vars == {"out": str(here / "filed")}
    assert with_files(files, "run_dir=typed").vars == {"out": str(here / "typed")}


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("hydra.job.chdir=true", "hydra.job.chdir"),
        ("hydra.output_subdir=.hydra", "hydra.output_subdir"),
        ("hydra/job_logging=default", "hydra.job_logging"),
        ("+hydra.callbacks.mine._target_=mine.Mine", "hydra.callbacks"),
        ("hydra.run.dir=a run_dir=b", "hydra.run.dir"),
        ("vars.log=${hydra:runtime.output_dir}", "run_dir"),
        ("-m seed=0,1 hydra.run.dir=a", "hydra.run.dir"),
        ("+experiment=none", "experiment/none"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name(arguments, name):
    with pytest.raises(rlrun.InputError, match=name):
        config_of(*arguments.split())


def test_env_set_reaches_every_environment_and_is_then_undone():
    write(
        "limited.py",
        "import os, gymnasium\n"
        "def make(): return gymnasium.make('Pendulum-v1', int(os.environ['LIMIT']))",
    )
    settings = tiny(env="limited.py:make", run_dir="run")
    train_command.run([*overrides(settings), "+hydra.job.env_set.LIMIT=7"])
    assert set(re.findall(r'/length": (\d+)', Path("run/metrics.jsonl").read_text())) == {"7"}
    assert "LIMIT" not in os.environ


@pytest.mark.parametrize(
    ("env", "algorithms"),
    [
        ("dmc/walker-walk", ["sac", "td3", "drq", "ppo", f"{ROOT}/examples/tqc.py:TQC"]),
        ("ALE/Pong-v5", ["dqn", "ppo"]),
    ],
)
def test_the_task_is_the_same_for_every_algorithm(env, algorithms):
    configs = [config_of(f"env={env}", f"algo={algo}") for algo in algorithms]
    tasks = {(each.action_repeat, each.obs.atari, each.reward_clip) for each in configs}
    assert tasks == {(2, False, None) if "dmc" in env else (1, True, 1)}


def test_no_algorithms_file_sets_what_defines_the_task():
    files = [*ROOT.glob("configs/presets/**/*.yaml"), *ROOT.glob("configs/algo/**/*.yaml")]
    task = set(named(Config, Role.TASK))
    setters = {
        file.stem for file in files if flatten(yaml.safe_load(file.read_text())).keys() & task
    }
    assert setters == {"task", "offline"}  # Each is the same for every algorithm.


def test_info_and_cfg_show_what_is_composed():
    listed = cli("train", PENDULUM, "--info", "defaults").stdout
    assert re.search(r"(?s)rlrun_schema.*presets/Pendulum-v1/sac.*algo/sac", listed)
    assert cli("train", PENDULUM, "--cfg", "job", "-p", "algo.lr").stdout == "0.003\n"


def test_tab_completion_in_bash():
    script = """
    eval "$(rlrun train -sc install=bash)"
    for line in "rlrun train algo=d" "rlrun train algo=sac algo.temp"; do
        words=($line); COMP_CWORD=$((${#words[@]} - 1)) COMP_LINE=$line hydra_bash_completion
        echo "${COMPREPLY[@]}"
    done
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    output = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path})
    assert output.decode().splitlines() == [
        "algo=ddpg algo=distill algo=dqn algo=drq",
        "algo.temperature=",
    ]


def test_a_hydra_program_that_calls_rlrun_is_left_as_it_was():
    write(
        "app.py",
        f"""
import hydra, rlrun
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

ConfigStore.instance().store("config", {{"run": {tiny(runtime="inline")}}})
ConfigStore.instance().store("theirs", {{}}, group="env")

@hydra.main(config_name="config", version_base="1.3")
def main(config):
    steps = rlrun.train(**config.run).steps
    print("after", steps, HydraConfig.get().job.name, list(hydra.compose("config")))

main()
""",
    )
    output = subprocess.check_output([sys.executable, "app.py", "-m", "+run.seed=0,1"], text=True)
    assert output.count("after 160 app ['run']") == 2
