"""GIFs and MP4s."""

import os
import subprocess
import sys
from pathlib import Path

import hooks
import numpy as np
import pytest
from helpers import (
    ENVS,
    cli,
    overrides,
    tiny,
    train,
)
from moviepy import VideoFileClip
from PIL import Image, ImageSequence

from rlrun.cli import render
from rlrun.workers import evaluator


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
from rlrun.config.schema import Config, ObsConfig
from rlrun.envs.rendering import camera
from rlrun.envs import simulators
hopper = simulators.build(Config(env="Hopper-v5"), render=True).unwrapped
hopper.reset(seed=0)
film = camera.Camera(hopper, ObsConfig(), 64)
for distance in (0, 12):
    hopper.set_state(hopper.init_qpos + [distance, 0, 0, 0, 0, 0], hopper.init_qvel)
    frame = film.frame().astype(int)
    print((frame[..., 0] > frame[..., 1] + 10).sum())  # Only the hopper is reddish.
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    near, far = map(int, output.split())
    assert near > 20 and far == pytest.approx(near, rel=0.3)


@pytest.mark.parametrize("env", ["dmc/walker-walk", "Hopper-v5"])
def test_effects_change_the_frame_and_filming_does_not(env):
    code = f"""
from rlrun.config.schema import Config, ObsConfig
from rlrun.envs.rendering import camera
from rlrun.envs import simulators
def frames(**effects):
    simulator = simulators.build(Config(env="{env}"), render=True)
    simulator.reset(seed=0)
    eye = camera.Camera(simulator, ObsConfig(**effects), 48, 48)
    film = camera.Camera(simulator, ObsConfig(), 160)
    return [each.frame().tobytes() for each in (film, eye, film, eye)]
full = frames()
for name in ("shadows", "reflections", "multisampling"):
    film, seen, film_again, seen_again = frames(**{{name: False}})
    print(seen == seen_again != full[1], film == film_again, film == full[0])
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert output.decode().splitlines() == ["True True True"] * 2 + ["True True False"]


def test_with_no_back_end_training_finishes_with_one_warning():
    settings = tiny(env="dmc/cartpole-swingup", gif={"enabled": True, "every": 40})
    variables = {k: v for k, v in os.environ.items() if k != "PYOPENGL_PLATFORM"} | {
        "MUJOCO_GL": "disable"
    }
    assert cli("train", *overrides(settings), env=variables).stdout.count("apt-get install") == 1


def test_several_captioned_episodes_and_a_runs_progress(monkeypatch, capsys):
    gif = {"enabled": True, "episodes": 2, "caption": True, "width": 240}
    saving = {"checkpoint__every": 20, "checkpoint__keep": 9}
    run = train(env=hooks.Levels, steps=40, gif=gif, eval__env_args={"pay": 2}, **saving)
    with Image.open(run.path / "gifs/Levels_40.gif") as recorded:
        assert (recorded.n_frames, recorded.size) == (16, (240, 120 + 20))
    captions = []
    monkeypatch.setattr(evaluator, "captioned", lambda frame, text: captions.append(text) or frame)
    render.run([str(run.path), "progress=true"])
    expected = [f"step {step}   return {2 * t:.1f}" for step in (0, 20, 40) for t in range(8)]
    assert captions == expected and "of the steps 0, 20, 40" in capsys.readouterr().out
