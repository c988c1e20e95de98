"""Reading and writing Minari's data sets."""

import shutil
import socket
from pathlib import Path

import gymnasium as gym
import h5py
import hooks
import minari
import numpy as np
import pytest
import real_envs
from gymnasium import spaces
from helpers import ENVS, ROOT, cli, same_arrays, stored_rows, train
from recordings import collect, loaded_rows, train_offline
from toy_envs import Counting, Strict, box

import rlrun
from rlrun.cli import eval as eval_command

HOOKS, REAL = ROOT / "tests" / "hooks.py", ROOT / "tests" / "real_envs.py"
NESTED = spaces.Dict(
    arm=spaces.Dict(angles=box(2, 3), gear=spaces.Discrete(3, start=1)),
    pair=spaces.Tuple([box(1, 1), spaces.MultiBinary(2)]),
    picture=spaces.Box(0, 255, (32, 32, 3), np.uint8),
    words=spaces.Text(5),
)


def nested():
    return Strict(NESTED, box(2, 2))


def record(run, folder="played", *more):
    eval_command.run([str(run.path), "episodes=6", f"save={folder}", "format=minari", *more])
    return minari.MinariDataset(Path(folder, "data"))


def test_rows_are_the_episodes_with_both_kinds_of_ending():
    data = collect(gym.wrappers.TransformObservation(Counting(), np.copy, None))
    rows = loaded_rows(data)
    assert rows["t"].tolist() == [0, 1, 0, 1, 2, 0, 1, 2, 3, 0, 1, 2, 3, 4]
    assert (rows["observation"][:, 1] == rows["t"]).all()
    assert (rows["reward"][:, 0] == rows["t"]).all()
    assert np.allclose(rows["observation"][:, 2], rows["action"][:, 0])  # The one that led there.
    assert np.flatnonzero(rows["last"]).tolist() == [1, 4, 8, 13]
    assert np.flatnonzero(rows["terminal"]).tolist() == [1, 8]


def test_episodes_are_read_once_and_in_order_though_the_file_is_opened_anew():
    data = collect(gym.make("CartPole-v1"), episodes=130)
    seen = [episode.observations for episode in minari.MinariDataset(data / "data")]
    assert np.array_equal(loaded_rows(data, algo="bc")["observation"], np.concatenate(seen))


def test_nested_observations_keep_their_values_and_actions_are_scaled():
    data = collect(nested(), episodes=1, jpeg_encoding=False)
    rows, (episode,) = loaded_rows(data, env=nested), minari.MinariDataset(data / "data")
    seen = episode.observations
    assert np.array_equal(rows["observation/arm/gear"], seen["arm"]["gear"])
    assert np.array_equal(rows["observation/pair/1"], seen["pair"][1])
    assert np.array_equal(rows["observation/picture"], seen["picture"])
    assert np.allclose(2 * rows["action"][1:], episode.actions)


def test_an_online_run_starts_on_one_by_its_folder_or_its_id(monkeypatch):
    data = collect(gym.make("Pendulum-v1"), "mine/swings-v3", episodes=1)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "sets")
    runs = [train(replay__load=str(each)) for each in (data, data / "data", "mine/swings-v3")]
    first, *others = (stored_rows(run)[0]["observation"] for run in runs)
    assert len(first) == 201 + 161 and all(np.array_equal(first, other) for other in others)


def test_nothing_is_downloaded(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "sets")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it went online"))
    with pytest.raises(rlrun.InputError, match="run: minari download mujoco/hopper/medium-v0"):
        train(replay__load="mujoco/hopper/medium-v0")


@pytest.mark.parametrize(
    ("observed", "action", "said"),
    [
        (spaces.Dict(a=box(2), b=box(4)), box(1, 1), r"observation/b is float \(3,\) in the data"),
        (spaces.Dict(a=box(2)), box(1, 1), "observation/b is .* missing in the environment"),
        (spaces.Dict(a=box(2), b=box(3), c=box(1)), box(1, 1), "observation/c is missing in the"),
        (spaces.Dict(a=box(2), b=box(3)), box(1, 2), r"action is Box \(1,\) from \[-1\] to"),
        (spaces.Dict(a=box(2), b=box(3)), spaces.Discrete(2), r"action is Box .* and Discrete"),
    ],
)
def test_one_that_does_not_fit_is_refused_by_its_field(observed, action, said):
    data = collect(Strict(spaces.Dict(a=box(2), b=box(3)), box(1, 1)))
    with pytest.raises(rlrun.InputError, match=said):
        train_offline(data, env=lambda: Strict(observed, action))
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("column", "value", "said"),
    [
        ("observations", np.nan, "episode 2: NaN or infinity in its observation"),
        ("rewards", np.inf, "episode 2: reward holds NaN or infinity"),
        ("actions", 7, "episode 2: action holds 7"),
    ],
)
def test_a_wrong_value_is_refused_by_its_episode(column, value, said):
    data = collect(gym.make("CartPole-v1"))
    with h5py.File(data / "data" / "main_data.hdf5", "a") as file:
        file["episode_2"][column][3] = value
    with pytest.raises(rlrun.InputError, match=said):
        train_offline(data)


def test_a_damaged_file_is_bad_input():
    file = collect(gym.make("CartPole-v1")) / "data" / "main_data.hdf5"
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(rlrun.InputError, match="Minari cannot read"):
        train_offline(file.parents[1])


def test_actions_beyond_their_bounds_are_clipped_and_the_run_says_so(capsys):
    data = collect(gym.make("Pendulum-v1"), episodes=1, act=lambda _: np.float32([5]))
    assert (loaded_rows(data)["action"][1:] == 1).all()
    train_offline(data)
    assert "200 steps of the data set have actions beyond" in capsys.readouterr().out


def test_a_mask_must_have_been_recorded():
    with pytest.raises(rlrun.InputError, match="infos lack the action_mask"):
        train_offline(collect(gym.make("Taxi-v4"), episodes=1), env="Taxi-v4")
    data = collect(gym.make("Taxi-v4"), "masked-v0", episodes=1, record_infos=True)
    recorded = minari.MinariDataset(data / "data")[0].infos["action_mask"]
    assert np.array_equal(loaded_rows(data)["action_mask"], recorded)


@pytest.mark.parametrize(
    "task",
    [
        {"env": f"{ENVS}:Counting"},
        {"env": f"{ENVS}:Masked"},
        {"env": f"{HOOKS}:{hooks.Nested.__name__}"},
        {"env": f"{HOOKS}:heaters"},
        {"env": f"{REAL}:{real_envs.forbidding.__name__}", "env_args": {"by": "observation"}},
        {"env": f"{__file__}:nested"},
        {"env": "rlrun/Fruit-v0"},
        {"env": "dmc/reacher-easy", "action_repeat": 2},
        {"env": "Pendulum-v1", "obs": {"pixels": "both", "size": 32}},
        {"env": "Pendulum-v1", "obs": {"pixels": True, "size": 32}},
    ],
    ids=lambda task: task["env"].rpartition(":")[2],
)
def test_what_eval_writes_reads_back_as_its_saved_replay_does(task):
    run = train("ppo", steps=20, eval__max_steps=12, runtime="inline", **task)
    assert record(run).total_episodes == 6
    eval_command.run([str(run.path), "episodes=6", "save=played.safetensors"])
    first, second = (loaded_rows(name, **task) for name in ("played", "played.safetensors"))
    for rows in (first, second):
        del rows["time"], rows["last"]  # Minari wants an episode that was cut to be truncated.
        rows["action"] = rows["action"][rows["t"] > 0].round(5)
    assert same_arrays(first, second)


def test_minari_finds_what_eval_writes_and_recovers_its_environment(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("sets").absolute()))
    run = train("dqn")
    cli("eval", run.path, "episodes=5", "save=sets/mine/poles-v1", "format=minari", "max_steps=9")
    assert list(minari.list_local_datasets()) == ["mine/poles-v1"]
    data = minari.load_dataset("mine/poles-v1")
    assert data.recover_environment().spec.id == "CartPole-v1"
    for episode in data:
        fell = abs(episode.observations[-1, 2]) > np.radians(12)
        assert (episode.terminations[-1], episode.truncations[-1]) == (fell, not fell)
        assert len(episode.observations) == len(episode.actions) + 1 == episode.rewards.sum() + 1


def test_a_changed_task_is_not_passed_off_as_the_registered_one():
    assert record(train(action_repeat=2)).env_spec is None


def test_eval_overwrites_nothing_and_needs_a_folder():
    record(run := train(), "played")
    shutil.copytree("played", "before")
    with pytest.raises(rlrun.InputError, match="new or empty folder"):
        record(run, "played", "seed=1")
    assert same_arrays(loaded_rows("played"), loaded_rows("before"))
    with pytest.raises(rlrun.InputError, match="Add save=DIR"):
        eval_command.run([str(run.path), "format=minari"])
