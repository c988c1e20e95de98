"""Tasks on MuJoCo's batches, and simulators that are saved whole."""

import itertools
import os
import signal
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from helpers import (
    ROOT,
    background,
    cli,
    config_of,
    last_checkpoint,
    metrics,
    overrides,
    policy_bytes,
    step_of,
    tiny,
    train,
    wait_until,
    write,
)
from PIL import Image
from robots import CART, Glide, Push

import rlrun
from rlrun.envs.bundled.go1 import Go1Walk

ROBOTS = ROOT / "tests" / "robots.py"
BATCH = {"env": f"{ROBOTS}:Push", "actors__envs": 5, "actors__steps": 4, "steps": 400}


def test_each_environment_moves_as_plain_mujoco_does_on_any_number_of_threads():
    actions = np.random.default_rng(0).uniform(-2, 2, (30, 9, 1))
    for threads in (1, 3):
        env = Glide(9, substeps=3, num_threads=threads)
        env.sim.body("ball").mass = np.linspace(1, 2, 9)[:, None]
        env.reset(seed=0)
        rewards = [env.step(action)[1] for action in actions]
        model = mujoco.MjModel.from_xml_string(CART)
        model.body("ball").mass = 2
        mujoco.mj_setConst(model, data := mujoco.MjData(model))
        for action, reward in zip(actions, rewards, strict=True):
            data.ctrl = action[-1]
            mujoco.mj_step(model, data, 3)
            assert reward[-1] == data.qpos[0]  # The sensor is not one substep behind.
        assert np.array_equal(env.sim.qpos[-1], data.qpos)
    assert env.single_action_space == gym.spaces.Box(-2, 2, (1,)) and env.dt == 0.03


def test_episodes_end_and_begin_in_one_step_and_model_values_do_not_compound():
    env, masses = Push(3, max_episode_steps=2), []
    env.reset(seed=0)
    for _ in range(100):
        first = env.step(np.zeros((3, 1)))
        goals = env.goals.astype("f")
        observation, reward, terminated, truncated, info = env.step(np.zeros((3, 1)))
        assert truncated.all() and not terminated.any() and "final_obs" not in first[4]
        assert (info["final_obs"]["privileged"] == goals).all()
        assert (observation["privileged"] != goals).all()
        assert sum(info["reward"].values()) == pytest.approx(first[1] + reward)
        masses.append(env.sim.body("ball").mass.copy())
    assert 0.5 <= np.min(masses) < 0.6 and 1.4 < np.max(masses) <= 1.5


def test_an_output_is_right_when_it_is_first_read():
    env = Glide(2)
    env.reset(seed=0)
    assert env.sim.xpos[:, 1, 2] == pytest.approx([0.1, 0.1])


def test_a_simulation_that_blows_up_ends_its_episode():
    env = Glide(2)
    env.reset(seed=0)
    env.sim.qvel[1] = 1e30
    _, _, terminated, _, info = env.step(np.zeros((2, 1)))
    assert terminated.tolist() == info["unstable"].tolist() == [False, True]


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", {"obs__frame_stack": 3, "algo__prev_actions": 2, "algo__recurrent": True}),
        ("sac", {"actors__count": 2, "log__info": {"reward/near": "min"}}),
    ],
)
def test_a_resume_replays_nothing_and_ends_on_the_same_bits(algo, settings, monkeypatch):
    saved = {"checkpoint__every": 200, "checkpoint__keep": 9, "actors__reset_every": 3}
    run = train(algo, **BATCH, **settings, **saved, runtime="inline")
    whole, episodes = policy_bytes(run), metrics(run, "episode/return")
    assert (
        max(row["episode/length"] for row in episodes)
        == 17
        > min(row["episode/length"] for row in episodes)
    )
    assert all(actor.calls == 1 for actor in last_checkpoint(run).actors)
    rlrun.resume(run.path / "checkpoints/200", runtime="processes")
    assert policy_bytes(run) == whole and last_checkpoint(run).progress.exact
    for row, again in zip(episodes, metrics(run, "episode/return"), strict=True):
        assert all(row[key] == again[key] for key in row if "reward/" in key or "return" in key)


def test_a_kill_and_a_callbacks_calls():
    write(
        "gains.py",
        "import rlrun\nclass Gains(rlrun.Callback):\n"
        "    def on_episodes(self, run, episodes):\n"
        "        run.call_envs('set_gain', 1 + run.step / 4000)\n",
    )
    settings = tiny("ppo", **BATCH | {"steps": 4000}, checkpoint__every=200)
    arguments = (*overrides(settings), "callbacks=[gains.py:Gains]")
    with background("train", *arguments, "run_dir=killed") as process:
        wait_until(lambda: step_of("killed") > 500)
        os.killpg(process.pid, signal.SIGKILL)
    assert step_of("killed") < 4000
    cli("resume", "killed")
    cli("train", *arguments, "run_dir=whole")
    assert policy_bytes("killed") == policy_bytes("whole")


def test_a_wrapper_that_cannot_be_saved_falls_back_to_playing_again():
    wrappers = ["gymnasium.wrappers.vector:NormalizeReward"]
    own = BATCH | {"env": f"{ROBOTS}:Glide", "env_args": {"max_episode_steps": 9}}
    run = train(
        "ppo", **own, wrappers=wrappers, checkpoint__every=200, checkpoint__keep=9, runtime="inline"
    )
    whole = policy_bytes(run)
    assert last_checkpoint(run).actors[0].calls > 1
    rlrun.resume(run.path / "checkpoints/200")
    assert policy_bytes(run) == whole


class Forgetful(Glide):
    def reward(self, action):
        self.counter = getattr(self, "counter", None) or itertools.count()
        return next(self.counter)


class Reduced(Glide):
    def terminated(self):
        return np.any(self.sim.qpos > 9)


class Editing(Glide):
    def start(self, ids):
        self.model.opt.gravity[2] = -1


class NotANumber(Glide):
    def act(self, action):
        self.sim.ctrl[:] = np.nan


class Misspelt(Glide):
    def observe(self):
        return self.goal


class Unsummed(Glide):
    def reward(self, action):
        return {"speed": self.sim.qvel}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Forgetful, "After load_state, .* another reward"),
        (Reduced, r"terminated has shape \(\)"),
        (Editing, r'Write to self.sim.expand\("opt.gravity"\)'),
        (NotANumber, "act set controls that are NaN"),
        (Misspelt, "no attribute 'goal' .*test_robots.py, line"),
        (Unsummed, r"reward speed has shape \(5, 2\)"),
    ],
)
def test_mistakes_are_named_before_training(env, message):
    with pytest.raises(rlrun.InputError, match=message):
        train("ppo", **BATCH | {"env": env})


def test_ppo_is_the_default_and_a_video_shows_the_body():
    assert config_of(f"env={ROBOTS}:Glide").algo.name == "ppo"
    run = train("ppo", **BATCH, runtime="inline")
    cli("render", run.path, "out=ball.gif", "width=64")
    frame = np.asarray(Image.open("ball.gif").convert("RGB")).astype(int)
    assert frame.shape == (48, 64, 3) and (frame[..., 0] > frame[..., 1] + 60).any()


def test_the_go1s_mirror_is_that_of_its_physics(monkeypatch):
    monkeypatch.setattr(
        "rlrun.envs.bundled.go1.NOISE", dict.fromkeys(("gyro", "gravity", "angles", "speeds"), 0)
    )
    env, rng = Go1Walk(2), np.random.default_rng(0)
    observation, _ = env.reset(seed=0)
    env.sim.qpos[:], env.push_step[:] = env.model.key("home").qpos, 200
    env.friction[:], env.mass[:], env.command[:] = 0.8, 5.2, [[0.5, 0.3, 0.7], [0.5, -0.3, -0.7]]
    env.sim.set_const()
    env.steps[1] = 10  # Half a stride.
    lean = rng.uniform(-0.3, 0.3, (1, 12))
    for _ in range(10):
        action = np.concatenate([lean, env.mirror(observation, lean)[1]])
        observation, reward, *_ = env.step(action)
    mirrored, _ = env.mirror(observation, action)
    for key, values in observation.items():  # The real robot is not quite symmetric.
        np.testing.assert_allclose(mirrored[key][0], values[1], atol=0.06, rtol=0.05)
    assert (
        reward[0] == pytest.approx(reward[1], rel=0.03)
        and abs(observation["sensors"][0, :3]).min() > 0.01
    )


def test_the_go1s_task_is_as_stated():
    env = Go1Walk(40)
    env.reset(seed=0)
    assert (env.dt, env.max_episode_steps) == (0.02, 1000)
    assert 0.4 <= env.friction.min() < 0.5 and 1.1 < env.friction.max() <= 1.2
    assert 0.12 < abs(env.mass / 5.204 - 1).max() <= 0.15
    commands, errors = [env.command.copy()], []
    for _ in range(251):
        *_, info = env.step(np.zeros((40, 12)))
        errors.append(np.linalg.norm(commands[-1][:, :2] - env.velocity[:, :2], axis=1))
        commands.append(env.command.copy())
    standing = env.steps == 251
    changes = np.diff(commands, axis=0)[:, standing].any(axis=(1, 2))
    assert standing.sum() > 30 and np.flatnonzero(changes).tolist() == [249]
    assert info["velocity_error"][standing] == pytest.approx(np.mean(errors, axis=0)[standing])
    assert (abs(np.array(commands)).max(axis=(0, 1)) / [1, 0.5, 1]).round(1).tolist() == [1, 1, 1]


def test_the_go1_needs_no_setting_but_its_name():
    short = ("steps=4096", "eval.episodes=1", "eval.max_steps=20", "gif.seconds=0.1")
    said = cli("train", "env=rlrun/Go1Walk-v0", *short, "run_dir=go1").stdout
    assert (
        "Training ppo" in said
        and "does not see privileged" in said
        and [*Path("go1/gifs").iterdir()]
    )
    assert {"eval/velocity_error", "eval/fell", "eval/reward/lifting"} <= metrics(
        "go1", "eval/return"
    )[0].keys()
    assert "mean_velocity_error" in cli("eval", "go1", "episodes=1").stdout


def test_edited_constants_take_effect_in_a_resumed_run_and_all_else_is_restored():
    def task(constant):
        class Annealed(Glide):
            scales = {"annealed": 1.0, "constant": constant, "dropped": 0}

            def __init__(self):
                super().__init__(2, max_episode_steps=constant)
                self.sim.expand("dof_damping")[:] = constant

        (env := Annealed()).reset(seed=0)
        return env

    old, new = task(1), task(7)
    old.scales["annealed"], old.level = 0.5, 3
    del old.scales["dropped"]
    new.load_state(old.save_state())
    assert new.scales == {"annealed": 0.5, "constant": 7} and new.level == 3
    assert new.max_episode_steps == 7 and (new.sim.expand("dof_damping") == 7).all()


class Counting(Glide):
    calls = 0

    def reward(self, action):
        self.calls += 1
        return float(self.calls)


def test_each_evaluation_starts_from_the_same_curriculum():
    run = train("ppo", **BATCH | {"env": Counting}, eval__every=200, runtime="inline")
    assert [row["eval/return"] for row in metrics(run, "eval/return")] == [1275, 1275]


def test_check_finds_no_fault_in_a_sound_task():
    said = cli("check", f"env={ROBOTS}:Push").stdout
    assert "does not render" not in said and "will not repeat" not in said


def test_a_run_alone_has_its_model_file():
    write("project/xml/cart.xml", CART)
    write(
        "project/task.py",
        "import pathlib, rlrun\nclass Task(rlrun.MujocoVectorEnv):\n"
        "    def __init__(self, num_envs=1):\n"
        "        super().__init__(pathlib.Path(__file__).parent / 'xml' / 'cart.xml', num_envs)\n"
        "    observe, reward = lambda self: self.sim.qvel, lambda self, action: action\n",
    )
    train("ppo", **BATCH | {"env": "project/task.py:Task"}, runtime="inline", run_dir="run")
    os.rename("project", "gone")
    cli("eval", "run", "episodes=1")
