"""Finding an OpenGL back end with which MuJoCo can render here."""

import functools
import os
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

VARIABLE = "MUJOCO_GL"
_PROBE = """
import mujoco
model = mujoco.MjModel.from_xml_string("<mujoco/>")
with mujoco.Renderer(model, 8, 8) as renderer:
    renderer.update_scene(mujoco.MjData(model))
    renderer.render()
"""
ADVICE = (
    "MuJoCo found no OpenGL back end to render with. "
    "On Debian or Ubuntu: apt-get install libegl1 libgl1-mesa-dri (or libosmesa6)."
)


@contextmanager
def ready_for_mujoco() -> Iterator[None]:
    """Choose a back end if MuJoCo is imported in here, or has been. Later would be too late."""
    if "mujoco" in sys.modules:
        _choose_backend()
    sys.meta_path.insert(0, watcher := _ImportWatcher())
    try:
        yield
    finally:
        sys.meta_path.remove(watcher)


class _ImportWatcher:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in ("mujoco", "dm_control"):
            _choose_backend()


def _choose_backend() -> None:
    if not os.environ.get(VARIABLE) and sys.platform == "linux":
        os.environ[VARIABLE] = _first_working(os.environ.get("PYOPENGL_PLATFORM"))


@functools.cache
def _first_working(platform: str | None) -> str:
    candidates = [platform] if platform in ("egl", "osmesa") else ["egl", "osmesa", "glfw"]
    return next(filter(_works, candidates), "disable")


def is_missing() -> bool:
    return os.environ.get("MUJOCO_GL") == "disable" and "mujoco" in sys.modules


def is_about_opengl(error: BaseException) -> bool:
    """Whether it was raised where MuJoCo or dm_control makes a context to render in."""
    frames = traceback.extract_tb(error.__traceback__)
    return any("render" in frame.filename or "context" in frame.name for frame in frames)


def _works(backend: str) -> bool:
    # In a process of its own, because a failed back end cannot be unloaded and may crash.
    command, variables = [sys.executable, "-c", _PROBE], os.environ | {"MUJOCO_GL": backend}
    try:
        probe = subprocess.run(
            command, env=variables, capture_output=True, timeout=60, start_new_session=True
        )
    except subprocess.TimeoutExpired:
        return False
    return probe.returncode == 0
