"""A task on a MuJoCo model, in many environments at once."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rlrun.envs.rendering import gl
from rlrun.envs.robots.attributes import Attributes
from rlrun.errors import InputError, RunError, suggest, summarize
from rlrun.system.machine import cpu_allowance

with gl.ready_for_mujoco():
    import mujoco

    from rlrun.envs.robots.physics import Physics
    from rlrun.envs.robots.viewer import Viewer

_ENVS_FOR_A_THREAD = 8
_NOT_STATE = ("sim", "viewer", "metadata", "render_mode", "closed", "_attributes")


class MujocoVectorEnv(VectorEnv[Any, Any, Any]):
    """The base of a batched task. A subclass writes `observe` and `reward`, in numpy.

    `self.sim` is a `mujoco.batch.Batch`, whose arrays have a row for each environment. `self.model`
    has the values that they start from, and `self.steps` counts each episode's steps.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | mujoco.MjModel,
        num_envs: int = 1,
        *,
        substeps: int = 1,
        max_episode_steps: int = 1000,
        keyframe: str | None = None,
        camera: str | None = None,
        num_threads: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        """`substeps` are the physics steps for each action. Episodes start from `keyframe`."""
        if not isinstance(model, mujoco.MjModel):
            model = mujoco.MjModel.from_xml_path(os.fspath(model))
        keyframes = _check_name(model.key, model.nkey, "keyframe", keyframe)
        _check_name(model.camera, model.ncam, "camera", camera)
        if min(substeps, max_episode_steps) < 1:
            raise InputError("substeps and max_episode_steps must be at least 1.")
        threads = num_threads or min(cpu_allowance(), -(-num_envs // _ENVS_FOR_A_THREAD))
        self.model, self.sim = model, Physics(model, num_envs, threads)
        self.num_envs, self.render_mode = num_envs, render_mode
        self.max_episode_steps, self.dt = max_episode_steps, substeps * model.opt.timestep
        self.steps = np.zeros(num_envs, int)
        self.metadata = {
            "autoreset_mode": AutoresetMode.SAME_STEP,
            "render_modes": ["rgb_array"],
            "render_fps": 1 / self.dt,
        }
        self.viewer = Viewer(camera)
        self._substeps = substeps
        self._keyframe = -1 if keyframe is None else keyframes.index(keyframe)
        self._terms: dict[str, np.ndarray] = {}  # Of the reward, summed over each episode so far.
        self._attributes: Attributes | None = None  # From the first reset on.

    def start(self, ids: np.ndarray) -> None:
        """Begin an episode in these environments, whose state and model values are fresh.

        Draw any random numbers from `self.np_random`.
        """

    def act(self, action: np.ndarray) -> None:
        """Apply the actions, before the physics steps. By default they are the controls."""
        self.sim.ctrl[:] = action

    def observe(self) -> Any:
        """Return an array [envs, ...], or a dict of them. It may be called twice after a step."""
        raise NotImplementedError(f"{type(self).__name__} needs an observe method.")

    def reward(self, action: np.ndarray) -> Any:
        """Return the rewards [envs] of a step, or a dict of terms, which are added and logged."""
        raise NotImplementedError(f"{type(self).__name__} needs a reward method.")

    def terminated(self) -> Any:
        """Flag the environments whose episode has ended, as by a fall."""
        return False

    def info(self) -> dict[str, np.ndarray]:
        """Return further numbers [envs] of a step. An episode logs the last value of each."""
        return {}

    def scene(self) -> mujoco.MjModel:
        """Return the model to draw. It must have the simulated one's joints and actuators."""
        return self.sim.get_model(0, self.viewer.model)

    @cached_property
    def single_action_space(self) -> spaces.Space[Any]:  # type: ignore[override]
        """The actuators' control ranges, unless a subclass sets another space."""
        is_limited = self.model.actuator_ctrllimited.astype(bool)[:, None]
        low, high = np.where(is_limited, self.model.actuator_ctrlrange, [-np.inf, np.inf]).T
        return spaces.Box(low.astype("float32"), high.astype("float32"))

    @cached_property
    def single_observation_space(self) -> spaces.Space[Any]:  # type: ignore[override]
        """The shapes that `observe` gives, unless a subclass sets another space."""
        try:
            self._begun()
            return self._space_of(self._observe(), "observe")
        except InputError:
            raise
        except Exception as error:  # An AttributeError would read as if this space were missing.
            name = type(self).__name__
            raise InputError(f"{name} failed at its first reset. {summarize(error)}") from error

    @cached_property
    def action_space(self) -> spaces.Space[Any]:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:  # type: ignore[override]
        return batch_space(self.single_observation_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if not self._attributes:
            self._attributes = Attributes(self, _NOT_STATE)
            self.sim.keep_model_values()
        super().reset(seed=seed)
        self._begin(np.arange(self.num_envs))
        self.sim.check_model()
        return self._observe(), {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        self.act(actions)
        if not np.isfinite(self.sim.ctrl).all():  # MuJoCo would go on with no controls at all.
            raise RunError(f"{type(self).__name__}.act set controls that are NaN or infinite.")
        is_unstable = self.sim.advance(self._substeps)
        self.steps += 1
        reward = self._add_up(self.reward(actions))
        terminated = self._column(self.terminated(), "terminated").astype(bool) | is_unstable
        truncated = (self.steps >= self.max_episode_steps) & ~terminated
        info: dict[str, Any] = {
            k: self._column(x.item() if isinstance(x, np.generic) else x, f"info {k}")
            for k, x in self.info().items()
        }
        if self._terms:
            info["reward"] = {name: total.copy() for name, total in self._terms.items()}
        if is_unstable.any():
            info |= {"unstable": is_unstable, "_unstable": is_unstable}
        observation = self._observe()
        if (ended := terminated | truncated).any():
            self._begin(np.flatnonzero(ended))
            info |= {"final_obs": observation, "_final_obs": ended}
            observation = self._observe()
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        """Draw the first environment."""
        return self.viewer.draw(self.scene(), self.sim.state[0])[None]

    def state_dict(self) -> dict[str, Any]:
        """Return what outlives episodes, such as a curriculum, so that each evaluation is alike."""
        return {"attributes": self._begun().save()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._begun().restore(state["attributes"])
        self._begun().separate(state["attributes"])

    def save_state(self) -> dict[str, Any]:
        """Return all that later steps depend on: the physics, and a subclass's own attributes."""
        return {"attributes": self._begun().save(), "physics": self.sim.save()}

    def load_state(self, state: dict[str, Any]) -> None:
        self._begun().restore(state["attributes"])
        self.sim.load(state["physics"])
        self._begun().separate(state["attributes"])

    def close_extras(self, **_: Any) -> None:
        self.viewer.close()

    def _begun(self) -> Attributes:
        """Reset, unless that has been done, and return the keeper of the attributes."""
        if not self._attributes:
            self.reset(seed=0)
        assert self._attributes
        return self._attributes

    def _begin(self, ids: np.ndarray) -> None:
        self.sim.restore_model_values(ids)
        self.sim.reset(ids, self._keyframe)
        self.steps[ids] = 0
        for total in self._terms.values():
            total[ids] = 0
        self.start(ids)
        self.sim.follow_model_values(ids)
        self.sim.forward(ids)

    def _observe(self) -> Any:
        """Copy the observation, since it may be a view of the state that a reset changes."""
        return _copied(self.observe())

    def _space_of(self, values: Any, name: str) -> spaces.Space[Any]:
        if isinstance(values, Mapping):
            parts = {
                key: self._space_of(part, f"{name}()[{key!r}]") for key, part in values.items()
            }
            return spaces.Dict(parts, sort_keys=False)
        if values.shape[:1] != (self.num_envs,):
            raise InputError(
                f"{name} has shape {values.shape}. Its first axis must be that of the environments."
            )
        low, high = (0, 255) if values.dtype == np.uint8 else (-np.inf, np.inf)
        return spaces.Box(low, high, values.shape[1:], values.dtype)

    def _add_up(self, reward: Any) -> np.ndarray:
        if not isinstance(reward, Mapping):
            return self._column(reward, "reward").astype(float)
        total = np.zeros(self.num_envs)
        for name, term in reward.items():
            total += (term := self._column(term, f"reward {name}"))
            self._terms[name] = self._terms.get(name, 0.0) + term
        return total

    def _column(self, values: Any, name: str) -> np.ndarray:
        # Python's own numbers are constants, and numpy's come from reducing over all environments.
        is_reduced = isinstance(values, np.generic)
        if is_reduced or np.shape(values) not in ((), (self.num_envs,), (self.num_envs, 1)):
            raise InputError(
                f"{type(self).__name__}'s {name} has shape {np.shape(values)}. It needs one value "
                f"for each of the {self.num_envs} environments, so sum or index along axis 1. "
                "Write a constant as a plain float."
            )
        return np.array(np.broadcast_to(np.ravel(values), self.num_envs))


def _check_name(view: Any, count: int, kind: str, name: str | None) -> list[str]:
    """Return the names of the model's parts of one kind, and refuse a name that none has."""
    names = [view(number).name for number in range(count)]
    if name is not None and name not in names:
        raise InputError(
            f"The model has no {kind} {name}. {suggest(name, names) if names else 'It has none.'}"
        )
    return names


def _copied(observation: Any) -> Any:
    if isinstance(observation, Mapping):
        return {key: _copied(part) for key, part in observation.items()}
    values = np.asarray(observation)
    return values.astype("uint8" if values.dtype == np.uint8 else "float32")
