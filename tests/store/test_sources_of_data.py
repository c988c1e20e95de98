"""Recorded data means what the run takes it to mean, whatever file it comes in."""

import json
import shlex
import zipfile
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from helpers import config_of, overrides, plan_for, train, write
from recordings import collect, loaded_rows, offline
from toy_envs import Strict, box

import rlrun
from rlrun.cli import eval as eval_command
from rlrun.run.setup.plan import make_plan
from rlrun.run.setup.start import start_fresh

POLES = {"env": "CartPole-v1", "algo": "bc"}


def d4rl(**changes):
    """Three episodes: one that terminates, one that is cut short, and one that is left open."""
    steps = {
        "observations": np.arange(8.0)[:, None].repeat(4, 1),
        "actions": np.arange(8) % 2,
        "rewards": np.arange(8.0)[:, None],
        "terminals": np.arange(8) == 1,
        "timeouts": np.float32(np.arange(8) == 4),
        "infos/qpos": np.zeros((8, 2)),
    }
    return {name: values for name, values in (steps | changes).items() if values is not None}


def saved(name, steps):
    if name.endswith(".npz"):
        np.savez(name, **steps)
    elif name.endswith(".hdf5"):
        with h5py.File(name, "w") as file:
            file.update(steps)
    else:
        ours = {key: steps[f"{key}s"] for key in ("observation", "action", "reward")}
        (replay := rlrun.Replay(99)).extend(**ours, next_observation=ours["observation"] + 1)
        replay.save(name)
    return Path(name).absolute()


def test_gymnasiums_names_for_the_endings_are_read_too():
    renamed = d4rl(timeouts=None, truncations=d4rl()["timeouts"])
    assert loaded_rows(saved("steps.npz", renamed), **POLES)["t"].tolist() == [0, 1, 2] * 3


@pytest.mark.parametrize("name", ["steps.npz", "steps.hdf5"])
def test_a_file_of_d4rls_arrays_loads_with_its_episodes(name):
    rows = loaded_rows(saved(name, d4rl()), **POLES)
    assert rows["t"].tolist() == [0, 1, 2, 0, 1, 2, 0, 1, 2]
    assert rows["observation"][:, 0].tolist() == [0, 1, 1, 2, 3, 4, 5, 6, 7]
    assert rows["reward"][rows["t"] > 0, 0].tolist() == [0, 1, 2, 3, 5, 6]
    assert np.flatnonzero(rows["terminal"]).tolist() == [2]
    assert np.flatnonzero(rows["last"]).tolist() == [2, 5, 8]
    whole = d4rl(next_observations=d4rl()["observations"] + 1)
    steps = rlrun.Replay.load(saved(name, whole)).all()
    assert steps["next_observation"][:, 0].tolist() == [*range(1, 9)]
    assert np.flatnonzero(steps["truncated"]).tolist() == [4]


@pytest.mark.parametrize("name", ["steps.npz", "steps.safetensors"])
@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"actions": np.arange(8) % 2 + 1}, "episode 0: action holds 2"),
        ({"actions": np.full(8, 0.5)}, "action holds 0.5"),
        ({"rewards": np.full((8, 1), np.nan)}, "reward holds NaN"),
        ({"observations": np.full((8, 4), np.inf)}, "infinity in its observation"),
        ({"observations": np.zeros((8, 3))}, "observation has shape"),
    ],
)
def test_every_source_gets_the_same_checks(name, changes, said):
    with pytest.raises(rlrun.InputError, match=said):
        loaded_rows(saved(name, d4rl(**changes)), **POLES)


def test_endings_under_other_names_are_refused():
    with pytest.raises(rlrun.InputError, match="has no terminals"):
        loaded_rows(saved("steps.npz", d4rl(terminals=None, dones=np.zeros(8))), **POLES)
    step = {"observation": [0], "next_observation": [1], "reward": [0]}
    for ending in ({"terminals": [1]}, {"terminated": [0], "timeouts": [1]}, {"dones": [1]}):
        with pytest.raises(rlrun.InputError, match=f"not `{[*ending][-1]}`"):
            rlrun.Replay(9).extend(**step, **ending)


def test_a_file_of_another_program_is_named_with_the_way_on():
    write("log.csv", "x,action,reward\n1,0,1\n")
    with pytest.raises(rlrun.InputError, match=r"is a table of text.*numpy.savez"):
        loaded_rows(Path("log.csv").absolute(), **POLES)
    with zipfile.ZipFile("model.zip", "w") as file:
        for name in ("data", "policy.pth", "_stable_baselines3_version"):
            file.writestr(name, "")
    with pytest.raises(rlrun.InputError, match=r"a model of Stable-Baselines3.*algo=bc"):
        train(init_from="model.zip")


def test_a_data_set_of_another_environment_is_refused_with_overrides_that_work():
    data = collect(gym.make("Pendulum-v1", g=2.0, max_episode_steps=5), episodes=1)
    with pytest.raises(rlrun.InputError, match=r"env_args.g is 2.0 there and 10.0 here") as refusal:
        loaded_rows(data, env="Pendulum-v1")
    pasted = shlex.split(str(refusal.value).partition("its own: ")[2].splitlines()[0])
    assert pasted == ["env=Pendulum-v1", "env_args.g=2.0", "max_episode_steps=5"]
    start_fresh(make_plan(config_of(*overrides(offline(data)), *pasted)))
    assert len(loaded_rows(data, env="Pendulum-v1", replay__other_env=True)["t"]) == 6

    about = json.loads((file := data / "data" / "metadata.json").read_text())
    write(file, json.dumps(about | {"eval_env_spec": gym.make("Pendulum-v1", g=3).spec.to_json()}))
    with pytest.raises(rlrun.InputError, match=r"its own: env=Pendulum-v1 env_args.g=3 "):
        loaded_rows(data, env="Pendulum-v1")
    assert len(loaded_rows(data, env="Pendulum-v1", env_args={"g": 3})["t"]) == 6


def test_a_wrapper_that_changed_the_recording_counts_and_one_that_watched_does_not():
    watched = gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))
    assert loaded_rows(collect(watched), **POLES)
    changed = collect(gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")), "other-v0")
    with pytest.raises(rlrun.InputError, match=r"wrappers is \['NormalizeObservation'\] there"):
        loaded_rows(changed, **POLES)


def test_a_run_and_what_eval_saves_of_it_must_be_of_the_same_environment_too():
    run = train(env_args={"g": 2.0}, steps=20, runtime="inline")
    eval_command.run([str(run.path), "episodes=1", "save=played.safetensors"])
    for source in (run.path, Path("played.safetensors").absolute()):
        with pytest.raises(rlrun.InputError, match=r"env_args.g is 2.0 there"):
            loaded_rows(source, env="Pendulum-v1")
        assert loaded_rows(source, env="Pendulum-v1", env_args={"g": 2.0})


@pytest.mark.parametrize("is_jpeg", [True, False])
def test_images_that_were_stored_as_jpeg_get_a_notice(is_jpeg):
    env = Strict(spaces.Box(0, 255, (32, 32, 3), np.uint8), box(1, 1))
    start_fresh(plan := plan_for(offline(collect(env, episodes=1, jpeg_encoding=is_jpeg))))
    assert any("jpeg_encoding=False" in notice for notice in plan.notices) == is_jpeg


def test_our_own_data_sets_serve_minari(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("sets").absolute()))
    run = train("pqn", env="MinAtar/Breakout-v1", steps=20, runtime="inline")
    played = [str(run.path), "episodes=1", "format=minari"]
    with pytest.raises(rlrun.InputError, match=r"needs a name such as .*sets/bricks-v0"):
        eval_command.run([*played, "save=sets/bricks"])
    eval_command.run([*played, "save=sets/bricks-v0"])
    assert list(minari.list_local_datasets()) == ["bricks-v0"]
    assert minari.load_dataset("bricks-v0").recover_environment().reset()[0].shape == (10, 10, 4)
