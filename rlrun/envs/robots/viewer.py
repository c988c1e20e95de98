"""Drawing one simulation of a batch."""

from typing import Any

import mujoco
import numpy as np

_MANY_FACES = 2000


class Viewer:
    """Draws through a camera of the model's, or else through one that follows its first body."""

    def __init__(self, camera: str | int | None) -> None:
        self._camera, self._size, self._effects = camera, (320, 240), dict[str, bool]()
        self.model: Any = None
        self._renderer: Any = None

    def aim(
        self, width: int, height: int, camera: str | int | None, effects: dict[str, bool]
    ) -> None:
        if (width, height) != self._size:
            self.close()
        self._size, self._effects = (width, height), effects
        self._camera = self._camera if camera is None else camera

    def draw(self, model: mujoco.MjModel, state: np.ndarray) -> np.ndarray:
        if self._renderer is None or model is not self.model:
            self.close()
            self.model, self._data, buffer = model, mujoco.MjData(model), model.vis.global_
            buffer.offwidth, buffer.offheight = self._size
            _coarsen_meshes(model, 2 * model.stat.extent / self._size[1])
            self._renderer = mujoco.Renderer(model, *reversed(self._size))
        mujoco.mj_setState(model, self._data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
        mujoco.mj_forward(model, self._data)
        self._renderer.update_scene(self._data, self._view(model))
        for name, is_on in self._effects.items():
            self._renderer.scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{name.upper()}")] = is_on
        return np.asarray(self._renderer.render())

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
        self._renderer = None

    def _view(self, model: mujoco.MjModel) -> Any:
        if self._camera is not None or model.ncam:
            return self._camera or 0
        mujoco.mjv_defaultFreeCamera(model, view := mujoco.MjvCamera())
        view.distance, view.elevation = 2.5 * model.stat.extent, -20
        if model.njnt and model.jnt_type[0] in (
            mujoco.mjtJoint.mjJNT_FREE,
            mujoco.mjtJoint.mjJNT_SLIDE,
        ):
            view.type, view.trackbodyid = mujoco.mjtCamera.mjCAMERA_TRACKING, model.jnt_bodyid[0]
        return view


def _coarsen_meshes(model: Any, cell: float) -> None:
    """Merge the vertices that share a cell of about a pixel, since drawing in software is slow."""
    for mesh in np.flatnonzero(model.mesh_facenum > _MANY_FACES):
        points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        _, firsts, cells = np.unique(points // cell, axis=0, return_index=True, return_inverse=True)
        own = slice(start := model.mesh_faceadr[mesh], start + model.mesh_facenum[mesh])
        faces = model.mesh_face[own] = firsts[cells][model.mesh_face[own]]
        is_kept = (faces != np.roll(faces, 1, axis=1)).all(axis=1)
        count = model.mesh_facenum[mesh] = is_kept.sum()
        for table in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
            table[start : start + count] = table[own][is_kept]
