"""A study of a two-link arm: python examples/study.py [FOLDER]. Kill it, and run it again.

With randomized physics, a wrapper, a curriculum, two harder variants, a tracker and an extra loss.
"""

import sys
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor

import rlrun

Step = tuple[Any, float, bool, bool, dict[str, Any]]
HARDEST = 3


class Arm(gym.Env):
    """Bring the hand to a goal, and keep it there. With each level, goals are further away."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = gym.spaces.Box(-1, 1, (2,))
    observation_space = gym.spaces.Dict(
        {
            name: gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
            for name in ("elbow", "hand", "speeds", "to_goal")
        }
    )

    def __init__(self, level: int = 0, mass: float = 1.0, wind: float = 0.0) -> None:
        self.level, self.usual_mass, self.wind = level, mass, wind

    def set_level(self, level: int) -> None:
        self.level = level

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        draw = self.np_random.uniform
        self.mass, self.friction = self.usual_mass * draw(0.7, 1.3), draw(0.3, 0.5)
        self.angles, self.speeds = draw([-np.pi, 1], [np.pi, 2]), np.zeros(2)
        self.goal = joints(self.angles + 0.3 * (1 + self.level) * draw(-1, 1, 2))[1]
        return self.observe(), {}

    def step(self, action: np.ndarray) -> Step:
        force = action + self.wind * self.np_random.normal(size=2)
        self.speeds = (1 - self.friction) * self.speeds + 0.08 * force / self.mass
        self.angles = self.angles + self.speeds
        distance = float(np.linalg.norm((seen := self.observe())["to_goal"]))
        info = {"success": distance < 0.08, "cost": {"effort": float(action @ action)}}
        return seen, -distance, False, False, info

    def observe(self) -> dict[str, np.ndarray]:
        elbow, hand = joints(self.angles)
        return {"elbow": elbow, "hand": hand, "speeds": self.speeds, "to_goal": self.goal - hand}

    def render(self) -> np.ndarray:
        pen = ImageDraw.Draw(picture := Image.new("RGB", (320, 320), "white"))
        goal, *arm = (
            tuple(160 + 150 * at) for at in (self.goal, np.zeros(2), *joints(self.angles))
        )
        pen.circle(goal, 12, "yellowgreen")
        pen.line(arm, "steelblue", width=7, joint="curve")
        return np.asarray(picture)


def joints(angles: np.ndarray) -> np.ndarray:
    """Where the elbow and the hand are."""
    headings = angles.cumsum()
    return np.stack([np.cos(headings), np.sin(headings)], axis=1).cumsum(axis=0) / 2


class Delay(gym.Wrapper):
    """Actions take effect some steps late."""

    def __init__(self, env: gym.Env, steps: int) -> None:
        super().__init__(env)
        self.steps = steps

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        self.waiting = deque([np.zeros(2)] * self.steps)
        return super().reset(**arguments)

    def step(self, action: np.ndarray) -> Step:
        self.waiting.append(action)
        return super().step(self.waiting.popleft())


class Curriculum(rlrun.Callback):
    """Moves up a level when 60% of the last 20 episodes succeed."""

    def __init__(self) -> None:
        self.level, self.recent = 0, deque(maxlen=20)

    def on_episodes(self, run: Any, episodes: list[dict[str, float]]) -> None:
        self.recent.extend(episode["success"] for episode in episodes)
        if sum(self.recent) >= 12 and self.level < HARDEST:
            self.level += 1
            self.recent.clear()
            run.call_envs("set_level", self.level)
            run.log({"curriculum/level": self.level})

    def state_dict(self) -> dict[str, Any]:
        return vars(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class GentleSAC(rlrun.algos.SAC):
    def actor_loss(self, batch: Any, action: Tensor, log_prob: Tensor, value: Tensor) -> Tensor:
        return super().actor_loss(batch, action, log_prob, value) + 0.02 * action.square().mean()


if __name__ == "__main__":
    # Named by their file, so that every rlrun command finds them again.
    run = rlrun.train(
        env=f"{__file__}:Arm",
        wrappers=[{"_target_": f"{__file__}:Delay", "steps": 1}],
        max_episode_steps=30,
        algo={
            "name": f"{__file__}:GentleSAC",
            "hidden": [64, 64],
            "batch_size": 64,
            "lr": 2e-3,
            "gamma": 0.9,
            "temperature": 0.02,
            "target_entropy": -2.0,
        },
        obs={"frame_stack": 2},
        callbacks=[f"{__file__}:Curriculum"],
        eval={
            "every": 3000,
            "episodes": 20,
            "env_args": {"level": HARDEST},
            "variants": {"heavy": {"mass": 3}, "windy": {"wind": 0.7}},
        },
        log={"info": {"cost/effort": "sum"}},
        trackers=["tensorboard", "csv"],
        gif={"episodes": 3, "caption": True},
        checkpoint={"every": 6000, "keep": 10},
        steps=30_000,
        run_dir=sys.argv[1] if sys.argv[1:] else "outputs/study",
    )
    agent, (observation, _) = rlrun.load_agent(run), Arm(HARDEST).reset(seed=0)
    print(f"From one start it expects {agent.value(observation):.2f}.")
