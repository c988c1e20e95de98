"""Finding an OpenGL back end with which MuJoCo can render here."""

import os
import subprocess
import sys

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


def choose_backend() -> None:
    """Set MUJOCO_GL, unless the user has. It must happen before MuJoCo's renderers are imported."""
    if os.environ.get("MUJOCO_GL") or sys.platform != "linux":
        return
    platform = os.environ.get("PYOPENGL_PLATFORM")
    candidates = [platform] if platform in ("egl", "osmesa") else ["egl", "osmesa", "glfw"]
    os.environ["MUJOCO_GL"] = next(filter(_works, candidates), "disable")


def is_missing() -> bool:
    return os.environ.get("MUJOCO_GL") == "disable" and "mujoco" in sys.modules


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
