"""Frames of a wanted size from any simulator."""

from typing import Any

import numpy as np
from PIL import Image

from rlrun.core.errors import InputError
from rlrun.core.values import as_array
from rlrun.envs import gl
from rlrun.envs.control_suite import ControlTask

_FREE = -1  # MuJoCo's camera that belongs to no model.


class Camera:
    """Takes RGB frames of `width`; with no `height`, in the simulator's own proportions."""

    def __init__(
        self, simulator: Any, width: int, height: int | None = None, view: int | str | None = None
    ) -> None:
        self._simulator, self._width, self._height = simulator, width, height
        inner = getattr(simulator, "unwrapped", simulator)
        parts = [inner, *vars(inner).values()]  # The mazes keep their MuJoCo environment inside.
        renderers = (getattr(part, "mujoco_renderer", None) for part in parts)
        self._renderer = next(filter(None, renderers), None)
        if (isinstance(inner, ControlTask) or self._renderer) and gl.is_missing():
            raise InputError(gl.ADVICE)
        # MuJoCo draws in software here, so drawing at the final size saves most of the time.
        if isinstance(inner, ControlTask):
            inner.aim(width, height or width * 3 // 4, view)
        elif self._renderer:
            self._aim_renderer(self._renderer, view)
        elif view is not None:
            raise InputError("obs.camera is for MuJoCo and dm_control environments. Remove it.")

    def _aim_renderer(self, renderer: Any, view: int | str | None) -> None:
        height = self._height or round(self._width * renderer.height / renderer.width)
        renderer.width, renderer.height = self._width, height
        buffer = renderer.model.vis.global_
        buffer.offwidth = max(buffer.offwidth, self._width)
        buffer.offheight = max(buffer.offheight, height)
        names = [renderer.model.camera(index).name for index in range(renderer.model.ncam)]
        if view is None and renderer.camera_id == _FREE and "track" in names:
            view = "track"  # gymnasium's choice stands still, and the body soon leaves it.
        if view is not None:
            renderer.camera_id = view if view == _FREE else renderer.model.camera(view).id

    def frame(self) -> np.ndarray:
        if self._renderer and self._renderer.viewer:
            self._renderer.viewer.make_context_current()  # Another environment may have drawn.
        try:
            picture = np.asarray(as_array(self._simulator.render()))
        except (NotImplementedError, AttributeError) as error:
            if hasattr(self._simulator, "render") and isinstance(error, AttributeError):
                raise
            picture = np.empty(0)
        if picture.ndim > 2 and picture.shape[0] == getattr(self._simulator, "num_envs", None):
            picture = picture[0]  # A batched simulator draws each of its copies.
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
