"""Frames of a wanted size from any simulator."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from rlrun.config.schema import ObsConfig
from rlrun.data.values import as_array
from rlrun.envs.adapters.control_suite import ControlTask
from rlrun.envs.rendering import gl
from rlrun.errors import InputError

_FREE = -1  # MuJoCo's camera that belongs to no model.
_EFFECT_KEYS = "Each of obs.shadows, obs.reflections and obs.multisampling is"


class Camera:
    """Takes RGB frames of `width`; with no `height`, in the simulator's own proportions.

    A video's camera and an observation's may share a simulator, so each aims it for every frame.
    """

    def __init__(
        self, simulator: Any, settings: ObsConfig, width: int, height: int | None = None
    ) -> None:
        self._simulator, self._width, self._height = simulator, width, height
        inner = getattr(simulator, "unwrapped", simulator)
        parts = [inner, *vars(inner).values()]  # The mazes keep their MuJoCo environment inside.
        renderer = next(filter(None, (getattr(p, "mujoco_renderer", None) for p in parts)), None)
        effects = {"shadow": settings.shadows, "reflection": settings.reflections}
        self._aim: Callable[[], None] = lambda: None
        # MuJoCo draws in software here, so drawing at the final size saves most of the time.
        if isinstance(inner, ControlTask):
            model, size = inner.model, (width, height or width * 3 // 4)
            self._aim = functools.partial(inner.aim, *size, settings.camera, effects)
        elif hasattr(type(inner), "scene") and hasattr(inner, "viewer"):  # A MujocoVectorEnv.
            model, size = inner.scene(), (width, height or width * 3 // 4)
            self._aim = functools.partial(inner.viewer.aim, *size, settings.camera, effects)
        elif renderer:
            model = renderer.model
            size = width, height or round(width * renderer.height / renderer.width)
            _choose_view(renderer, settings.camera)
            self._aim = functools.partial(_aim_renderer, renderer, *size, effects)
        elif settings.camera is not None or not (settings.multisampling and all(effects.values())):
            keys = "obs.camera is" if settings.camera is not None else _EFFECT_KEYS
            raise InputError(f"{keys} for MuJoCo and dm_control environments. Remove it.")
        else:
            return
        if gl.is_missing():
            raise InputError(gl.ADVICE)
        buffer = model.vis.global_
        buffer.offwidth, buffer.offheight = map(max, size, (buffer.offwidth, buffer.offheight))
        if not settings.multisampling:
            model.vis.quality.offsamples = 0

    def frame(self) -> np.ndarray:
        self._aim()
        try:
            picture = np.asarray(as_array(self._simulator.render()))
        except (NotImplementedError, AttributeError) as error:
            if hasattr(self._simulator, "render") and isinstance(error, AttributeError):
                raise
            picture = np.empty(0)
        if picture.ndim > 3 or (
            picture.ndim > 2 and len(picture) == getattr(self._simulator, "num_envs", None)
        ):
            picture = picture[0]  # A batched simulator draws each environment.
        if picture.ndim not in (2, 3):
            raise InputError(
                "The environment does not render: render() should return an RGB array."
            )
        if picture.dtype.kind == "f" and picture.max() <= 1:
            picture = picture * 255
        image = Image.fromarray(picture.squeeze().astype(np.uint8)).convert("RGB")
        size = self._width, self._height or max(1, round(self._width * image.height / image.width))
        enlarging = self._width > image.width
        method = Image.Resampling.NEAREST if enlarging else Image.Resampling.BOX
        return np.array(image.resize(size, method))


def _choose_view(renderer: Any, view: int | str | None) -> None:
    names = [renderer.model.camera(index).name for index in range(renderer.model.ncam)]
    if view is None and renderer.camera_id == _FREE and "track" in names:
        view = "track"  # gymnasium's choice stands still, and the body soon leaves it.
    if view is not None:
        renderer.camera_id = view if view == _FREE else renderer.model.camera(view).id


def _aim_renderer(renderer: Any, width: int, height: int, effects: dict[str, bool]) -> None:
    flags = importlib.import_module("mujoco").mjtRndFlag
    if not renderer.viewer:
        renderer.width, renderer.height = width, height
    viewer = renderer._get_viewer("rgb_array")
    viewer.make_context_current()  # Another environment may have drawn.
    viewer.viewport.width, viewer.viewport.height = width, height
    for name, is_on in effects.items():
        viewer.scn.flags[getattr(flags, f"mjRND_{name.upper()}")] = is_on
