"""A dm_control suite task as a gymnasium environment."""

import logging
from typing import Any

import gymnasium as gym
import numpy as np

from rlrun.errors import InputError, suggest

_HOW_TO_INSTALL = (
    "On Python 3.13 rlrun leaves dm_control out, since it requires labmaze, which has no wheel "
    "there and which these tasks never use. To install it without labmaze: "
    "pip install dm-env dm-tree lxml scipy tqdm && pip install --no-deps dm_control"
)


class ControlTask(gym.Env[np.ndarray, np.ndarray]):
    def __init__(self, name: str, **task_kwargs: Any) -> None:
        try:
            from dm_control import suite
        except ModuleNotFoundError as error:
            raise InputError(f"{name} needs {error.name}. {_HOW_TO_INSTALL}") from None

        tasks = {f"dmc/{domain}-{task}": (domain, task) for domain, task in suite.ALL_TASKS}
        if name not in tasks:
            raise InputError(f"dm_control has no task {name}. {suggest(name, tasks)}")
        logging.getLogger("absl").addFilter(_is_worth_logging)
        # lqr draws its whole problem when built, and every worker must get the same one.
        self._env = suite.load(*tasks[name], task_kwargs={"random": 0} | task_kwargs)
        size = sum(int(np.prod(part.shape)) for part in self._env.observation_spec().values())
        bounds = self._env.action_spec()
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = gym.spaces.Box(bounds.minimum, bounds.maximum, bounds.shape, np.float64)
        fps = 1 / self._env.control_timestep()
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps}
        # Camera 0 follows the body, except the quadruped's, which looks on from afar.
        self._camera: int | str = 2 if name.startswith("dmc/quadruped") else 0
        self._width, self._height, self._effects = 320, 240, dict[str, bool]()
        self._cameras: dict[tuple[Any, ...], Any] = {}
        # Observing is a quarter of a step, which a repeated action needs only once.
        self._observe, self._env.task.get_observation = self._env.task.get_observation, _nothing

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._env.task.random.seed(seed)
        self._env.reset()
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        outcome = self.step_unseen(action)[1:]
        return self.observe(), *outcome

    def step_unseen(self, action: np.ndarray) -> tuple[None, float, bool, bool, dict[str, Any]]:
        step = self._env.step(action)
        terminated = step.last() and step.discount == 0
        truncated = step.last() and not terminated
        return None, step.reward, terminated, truncated, {}

    def observe(self) -> np.ndarray:
        parts = self._observe(self._env.physics).values()
        return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)

    @property
    def model(self) -> Any:
        return self._env.physics.model

    def aim(
        self, width: int, height: int, camera: int | str | None, effects: dict[str, bool]
    ) -> None:
        self._width, self._height, self._effects = width, height, effects
        self._camera = self._camera if camera is None else camera

    def render(self) -> Any:
        from dm_control.mujoco import Camera

        free_camera = -1
        view = self._height, self._width, self._camera if self.model.ncam else free_camera
        if view not in self._cameras:  # Making one costs as much as a plain frame.
            self._cameras[view] = Camera(self._env.physics, *view)
        return self._cameras[view].render(render_flag_overrides=self._effects).copy()

    def close(self) -> None:
        self._env.physics.free()


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return "deprecated" not in record.getMessage()  # MuJoCo says so of the suite's own models.


def _nothing(physics: Any) -> None:
    pass
