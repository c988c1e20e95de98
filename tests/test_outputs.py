"""What is made from a run: GIFs, curves, ONNX, saved episodes, and other runs."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import (
    ENVS,
    TASKS,
    cli,
    last_checkpoint,
    metrics,
    overrides,
    same_arrays,
    stored_rows,
    tiny,
    train,
    weights,
)
from moviepy import VideoFileClip
from PIL import Image, ImageSequence
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlrun
from rlrun.cli import eval as evaluate
from rlrun.cli import export, plot, render
from rlrun.reporting.curves import estimate
from rlrun.training.advice import account_for_time
from rlrun.training.plan import plan_new
from rlrun.workers.evaluator import Evaluator


def frames_of(path):
    with Image.open(path) as gif:
        frames = [
            (np.array(frame.convert("RGB")), frame.info["duration"])
            for frame in ImageSequence.Iterator(gif)
        ]
        return [picture for picture, _ in frames], [delay for _, delay in frames], gif.info["loop"]


@pytest.mark.parametrize("fps", [4, 15, 30, 125])
def test_films_run_in_real_time_and_loop(fps):
    run = train(
        env=f"{ENVS}:Counting",
        env_args={"longest": 0, "fps": fps},
        max_episode_steps=10 * fps,
        eval__max_steps=9999,
    )
    render.run([str(run.path), "width=32"])
    pictures, delays, loop = frames_of(run.path / "render.gif")
    assert sum(delays) == pytest.approx(10_000, rel=0.05) and min(delays) >= 20 and loop == 0
    assert pictures[0].shape == (32, 32, 3) and (pictures[0] != pictures[1]).any()
    render.run([str(run.path), "out=film.mp4", "width=33", "policy=best"])
    with VideoFileClip("film.mp4") as clip:
        assert clip.duration == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize("env", ["dmc/cartpole-swingup", "InvertedPendulum-v5"])
def test_mujoco_is_filmed_with_no_display_and_no_back_end_named(env):
    variables = {
        k: v
        for k, v in os.environ.items()
        if k not in ("DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    }
    cli(
        "train",
        *overrides(
            tiny(env=env, gif={"enabled": True, "seconds": 0.2, "width": 64}, run_dir="run")
        ),
        env=variables,
    )
    pictures, _, _ = frames_of(next(Path("run/gifs").glob("*_160.gif")))
    assert pictures[0].std() > 10


def test_the_camera_follows_a_body_that_moves_away():
    code = """
from rlrun.config.schema import Config
from rlrun.envs import camera, simulators
hopper = simulators.build(Config(env="Hopper-v5"), render=True).unwrapped
hopper.reset(seed=0)
film = camera.Camera(hopper, 64)
for distance in (0, 12):
    hopper.set_state(hopper.init_qpos + [distance, 0, 0, 0, 0, 0], hopper.init_qvel)
    frame = film.frame().astype(int)
    print((frame[..., 0] > frame[..., 1] + 10).sum())  # Only the hopper is reddish.
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    near, far = map(int, output.split())
    assert near > 20 and far == pytest.approx(near, rel=0.3)


def test_with_no_back_end_training_finishes_with_one_warning():
    settings = tiny(env="dmc/cartpole-swingup", gif={"enabled": True, "every": 40})
    variables = {k: v for k, v in os.environ.items() if k != "PYOPENGL_PLATFORM"} | {
        "MUJOCO_GL": "disable"
    }
    assert cli("train", *overrides(settings), env=variables).stdout.count("apt-get install") == 1


def test_two_mujoco_environments_in_one_actor_each_draw_their_own():
    settings = {"obs__pixels": "record", "obs__size": 32, "steps": 40, "actors__steps": 10}
    together, apart = (
        train(env="Reacher-v5", **settings, **{key: 2}) for key in ("actors__envs", "actors__count")
    )
    for shared, alone in zip(stored_rows(together), stored_rows(apart), strict=True):
        assert shared["pixels"][0].std() > 10 and (shared["pixels"][0] == alone["pixels"][0]).all()
    assert rlrun.load_policy(together).act(np.zeros(10)).shape == (
        2,
    )  # The frames are not learned from.


def test_atari_logs_whole_scores_and_learns_from_clipped_rewards():
    run = train(
        "dqn",
        env="ALE/Breakout-v5",
        obs__atari=True,
        obs__frame_stack=4,
        reward_clip=0.5,
        steps=400,
        algo__warmup_steps=380,
        seed=2,
    )
    (rows,) = stored_rows(run)
    ended = np.flatnonzero(rows["last"])[-1]
    assert rows["observation"].shape[1:] == (84, 84) and rows["reward"].max() == 0.5
    assert (
        sum(row["episode/return"] for row in metrics(run, "episode/return"))
        == 2 * rows["reward"][: ended + 1].sum()
    )


def test_tensorboard_forgets_what_a_resume_dropped():
    run = train(eval__every=40, checkpoint__every=80)
    rlrun.resume(run.path / "checkpoints" / "80")
    events = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("eval/return")
    assert [event.step for event in events] == [80, 160]
    launches = [json.loads(line) for line in (run.path / "launches.jsonl").read_text().splitlines()]
    assert len(launches) == 2 and launches[0]["packages"]["numpy"] == np.__version__


def test_eval_agrees_with_training_and_saves_episodes_that_a_run_can_start_on(capsys):
    run = train(eval__episodes=3)
    evaluate.run([str(run.path), "episodes=3", "save=demos/played"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["mean_return"] == run.score
    played, policy = rlrun.Replay.load("demos/played").all(), rlrun.load_policy(run)
    assert len(played["action"]) == 150
    np.testing.assert_array_equal(
        played["action"], [policy.act(seen) for seen in played["observation"]]
    )

    student = train(replay__load="demos/played", actors__envs=2)
    assert metrics(student)[-1]["updates"] == 40  # No warm-up was needed.
    first = stored_rows(student)[0]
    np.testing.assert_allclose(2 * first["action"][1:51], played["action"][:50], atol=1e-6)
    assert last_checkpoint(train("td3", replay__load=student.path)).progress.loaded_steps == 310
    with pytest.raises(rlrun.InputError, match="observation is float32"):
        train(env="MountainCarContinuous-v0", replay__load="demos/played")


def test_an_evaluator_traces_once_and_still_plays_each_policy(monkeypatch):
    runs, traces, trace = [train(seed=seed) for seed in (0, 1)], [], torch.jit.trace
    monkeypatch.setattr(torch.jit, "trace", lambda *a, **k: traces.append(1) or trace(*a, **k))
    evaluator = Evaluator(None, plan_new(tiny()).task)
    scores = [
        evaluator.evaluate(weights(run), 1, seed).summary()["mean_return"]
        for seed, run in enumerate(runs)
    ]
    assert scores == [run.score for run in runs] and len(traces) == 1


def test_init_from_takes_weights_and_normalizer_and_names_a_mismatch():
    source = train()
    tuned = train(init_from=source.path, seed=1, checkpoint__keep=9)
    start = tuned.path / "checkpoints" / "0"
    assert same_arrays(weights(start), weights(source))
    key, fresh = "algorithm/critics.members.0.0.weight", rlrun.store.checkpoints.load(start).learner
    assert (fresh[key] == last_checkpoint(source).learner[key]).all() and fresh[
        "algorithm/critic_optimizer.steps"
    ] == 0
    with pytest.raises(
        rlrun.InputError,
        match=r"algo.hidden=\[16\].*head.0.weight is \(16, 3\) there and \(8, 3\) here",
    ):
        train(init_from=source.path / "best.safetensors", algo__hidden=[8])


def test_vector_rewards_are_stored_apart_and_weighted(tmp_path):
    run = train("ppo", env="rlrun/Fruit-v0", reward_weights=list(range(10)), steps=320)
    (episode,) = metrics(run, "episode/return")[:1]
    rewards = stored_rows(train("dqn", env="rlrun/Fruit-v0", steps=300))[0]["reward"]
    assert rewards.shape[1] == 10 and rewards.sum() > 0 and episode["episode/return"] > 5


@pytest.mark.parametrize("env", ["FetchReach-v4", "PointMaze_UMaze-v3"])
def test_hindsight_runs_on_gymnasium_robotics(env):
    run = train(env=env, replay__her="mixed", replay__n_step=2, eval__stop_at_success=1)
    assert 0 <= metrics(run, "eval/success_rate")[-1]["eval/success_rate"] <= 1


@pytest.mark.parametrize(
    "settings",
    [
        tiny("sac", env=f"{TASKS}:Reach", env_args={"scale": 3.0, "offset": 1e6}),
        tiny("dqn", env="Taxi-v4"),
        tiny("ppo", env=f"{TASKS}:Spot"),
    ],
)
def test_onnx_takes_raw_batches_and_acts_as_the_policy(settings):
    run = rlrun.train(**settings)
    export.run([str(run.path)])
    session, policy = onnxruntime.InferenceSession(run.path / "policy.onnx"), rlrun.load_policy(run)
    rows = {name: values[-5:] for name, values in stored_rows(run)[0].items()}
    (actions,) = session.run(None, {port.name: rows[port.name] for port in session.get_inputs()})
    masks = rows.get("action_mask", [None] * len(actions))
    np.testing.assert_allclose(
        actions, [*map(policy.act, rows["observation"], masks)], rtol=0, atol=1e-4
    )


def test_a_policy_with_memory_is_not_exported():
    with pytest.raises(rlrun.InputError, match="feed-forward"):
        export.run([str(train("ppo", algo__recurrent=True).path)])


def test_the_interquartile_mean_ignores_outliers():
    centre, low, high = estimate(np.array([-1000, 0, 1, 2, 3, 4, 5, 1000]))
    assert centre == 2.5 and low < centre < high


def test_plot_groups_unequal_and_running_runs_by_what_differs():
    scores = [
        train(run_dir=f"runs/{seed}", seed=seed, steps=steps, eval__every=40).score
        for seed, steps in enumerate((80, 160))
    ]
    other = train(run_dir="runs/deep/other", algo__lr=0.01)
    with (other.path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 2')
    plot.run(["runs", "csv=table.csv", "x=seconds"])
    rows = list(csv.DictReader(Path("table.csv").read_text().splitlines()))
    assert [(row["settings"], row["runs"]) for row in rows] == [
        ("sac algo.lr=0.0003", "2"),
        ("sac algo.lr=0.01", "1"),
    ]
    assert float(rows[0]["iqm"]) == pytest.approx(np.mean(scores), rel=1e-4)
    assert Image.open("curves.png").width > 400


def test_an_encoder_of_your_own_is_trained():
    Path("mine.py").write_text(
        "from torch import nn\n"
        "class Wide(nn.Linear):\n"
        "    def __init__(self, spec): super().__init__(spec.vector_size, 9)\n"
        "    def forward(self, observation): return super().forward(observation['vector']).tanh()\n"
    )
    run, key = (
        train(algo__encoder="mine.py:Wide", checkpoint__keep=9),
        "actor.encoder.custom.weight",
    )
    assert (weights(run)[key] != weights(run.path / "checkpoints" / "0")[key]).all()
    assert gym.make("Pendulum-v1").action_space.contains(rlrun.load_policy(run).act(np.zeros(3)))


@pytest.mark.parametrize(
    ("settings", "spent", "remedy"),
    [
        (tiny(), {"update": 90, "waiting": 1}, "compile=true."),
        (tiny(), {"update": 9}, "compile=true, if you run these settings often"),
        (tiny("dqn", env=f"{TASKS}:Spot"), {"update": 9}, "a lower algo.batch_size"),
        (tiny(), {"waiting": 9, "inference": 8, "environment": 1}, "more actors.envs"),
        (tiny(), {"evaluation": 2, "environment": 9}, "a larger eval.every"),
    ],
)
def test_the_advice_follows_where_the_learner_spent_its_time(settings, spent, remedy):
    assert f"faster: {remedy}" in account_for_time(spent, plan_new(settings).task)
