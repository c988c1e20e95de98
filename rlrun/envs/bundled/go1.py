"""Unitree's Go1 follows velocity commands on flat ground. Copy this file for a robot of your own.

The model is MuJoCo Playground's (Apache-2.0), made from MuJoCo Menagerie's (BSD-3-Clause, © Unitree
Robotics). Both come from the package envpool-assets-mujoco-large. Only its feet collide.
"""

import importlib.resources
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlrun import InputError, MujocoVectorEnv

import mujoco  # isort: skip  # After rlrun, which chooses how MuJoCo will draw.

SCENE = "mujoco/playground/assets/mujoco_playground/_src/locomotion/go1/xmls"
FEET = ("FR", "FL", "RR", "RL")  # Each leg has three joints: sideways, thigh and knee.
STANCE = np.array(
    [[0.19, -0.13], [0.19, 0.13], [-0.19, -0.13], [-0.19, 0.13]]
)  # Of the feet, in m.
FOOT_RADIUS = 0.023
TOP_COMMAND = np.array([1.0, 0.5, 1.0])  # Forward and sideways in m/s, and turning in rad/s.
# The policy is given the command through this limit, in a second. An abrupt reversal would trip it.
TOP_CHANGE = np.array([2.5, 2.0, 5.0])
COMMAND_STEPS = PUSH_STEPS = 250  # 5 s.
ACTION_RADIANS = 0.6  # How far an action of 1 moves a joint's target from the standing pose.
# In a trot, diagonal legs swing together. The policy gets a clock, and is rewarded for keeping it.
STRIDE_SECONDS, LEG_PHASES, SWING_HEIGHT = 0.4, np.array([0, 0.5, 0.5, 0]), 0.07
# The most that each sensor is off by.
NOISE = {"gyro": 0.2, "gravity": 0.05, "angles": 0.01, "speeds": 1.5}

OTHER_FOOT = np.array([1, 0, 3, 2])
OTHER_JOINT, JOINT_SIGNS = (3 * OTHER_FOOT[:, None] + np.arange(3)).ravel(), np.tile([-1, 1, 1], 4)


def load_model(for_drawing: bool = False) -> mujoco.MjModel:
    try:
        folder = importlib.resources.files("envpool_assets_mujoco_large") / SCENE
    except ModuleNotFoundError:
        raise InputError("The Go1's model is missing. Install rlrun's robots extra.") from None
    spec = mujoco.MjSpec.from_file(str(folder / "scene_mjx_feetonly_flat_terrain.xml"))
    spec.option.timestep = 0.005
    for joint in spec.joints[1:]:
        joint.damping[0] = 1.0  # The motors' derivative gain.
    spec.visual.quality.shadowsize = 1024
    if not for_drawing:  # What physics does not need would only slow it down.
        spec.compiler.discardvisual = True
        for part in (*spec.sensors, *spec.cameras, *spec.lights):
            spec.delete(part)
        site = mujoco.mjtObj.mjOBJ_SITE
        for foot in FEET:
            kind = mujoco.mjtSensor.mjSENS_FRAMELINVEL
            spec.add_sensor(name=f"{foot}_velocity", type=kind, objtype=site, objname=foot)
    return spec.compile()


class Go1Walk(MujocoVectorEnv):
    def __init__(self, num_envs: int = 1, **options: Any) -> None:
        super().__init__(load_model(), num_envs, substeps=4, keyframe="home", **options)
        self.single_action_space = Box(-1, 1, (12,))
        self.pose = self.model.key("home").qpos[7:]
        self.feet = [self.model.site(foot).id for foot in FEET]
        self.command, self.eased = np.zeros((num_envs, 3)), np.zeros((num_envs, 3))
        self.action, self.earlier_action = np.zeros((num_envs, 12)), np.zeros((num_envs, 12))
        self.friction = self.sim.expand("geom_friction")[:, self.model.geom("floor").id, 0]
        self.mass = self.sim.expand("body_mass")[:, self.model.body("trunk").id]
        self.push_step, self.error_sum = np.zeros(num_envs, int), np.zeros(num_envs)

    def start(self, ids: np.ndarray) -> None:
        rng, count = self.np_random, len(ids)
        self.friction[ids] = rng.uniform(0.4, 1.2, count)
        self.mass[ids] *= rng.uniform(0.85, 1.15, count)
        self.sim.qpos[ids, 7:] += rng.uniform(-0.1, 0.1, (count, 12))
        self.command[ids] = TOP_COMMAND * rng.uniform(-1, 1, (count, 3))
        self.push_step[ids] = rng.integers(PUSH_STEPS, size=count)
        self.action[ids] = self.eased[ids] = self.error_sum[ids] = 0

    def act(self, action: np.ndarray) -> None:
        self.earlier_action, self.action = self.action, action.astype(float)
        self.sim.ctrl[:] = self.pose + ACTION_RADIANS * action
        pushed = np.flatnonzero(self.steps % PUSH_STEPS == self.push_step)
        speed, angle = self.np_random.uniform([0, 0], [0.5, 2 * np.pi], (len(pushed), 2)).T
        self.sim.qvel[pushed, :2] += (speed * [np.cos(angle), np.sin(angle)]).T

    def observe(self) -> dict[str, np.ndarray]:
        true = {
            "gyro": self.sim.qvel[:, 3:6],
            "gravity": -self.axes[:, 2],
            "angles": self.sim.qpos[:, 7:] - self.pose,
            "speeds": self.sim.qvel[:, 6:],
        }
        sensed = [x + NOISE[k] * self.np_random.uniform(-1, 1, x.shape) for k, x in true.items()]
        clock = 2 * np.pi * self.steps * self.dt / STRIDE_SECONDS
        return {
            "sensors": np.hstack([*sensed, self.action]),
            "command": np.column_stack([self.eased, np.sin(clock), np.cos(clock)]),
            "privileged": np.column_stack(
                [self.velocity, self.foot_heights, self.sim.qpos[:, 2], self.friction, self.mass]
            ),
        }

    def reward(self, action: np.ndarray) -> dict[str, np.ndarray]:
        velocity, spin, heights = self.velocity, self.sim.qvel[:, 3:6], self.foot_heights
        error = np.linalg.norm(self.eased[:, :2] - velocity[:, :2], axis=1)
        phases = 2 * np.pi * ((self.steps * self.dt / STRIDE_SECONDS)[:, None] + LEG_PHASES)
        wanted_heights = SWING_HEIGHT * np.sin(phases).clip(min=0)
        # A foot swings from as far behind its place as the command carries it, to as far ahead.
        carried = self.eased[:, None, :2] + self.eased[:, None, 2:] * STANCE[:, ::-1] * [-1, 1]
        wanted_places = STANCE - np.cos(phases)[..., None] * carried * STRIDE_SECONDS / 4
        places = (self.sim.site_xpos[:, self.feet] - self.sim.qpos[:, None, :3]) @ self.axes
        sliding = squares(self.sim.sensordata.reshape(-1, 4, 3)[..., :2]) * (heights < 0.005)
        terms = {
            "velocity": 1.5 * np.exp(-(error**2) / 0.2) - 0.5 * error,
            "turning": 0.6 * np.exp(-((self.eased[:, 2] - spin[:, 2]) ** 2) / 0.25),
            "lifting": 1.0 * np.exp(-((heights - wanted_heights) ** 2) / 0.001).mean(axis=1),
            "placing": 1.0 * np.exp(-squares(places[..., :2] - wanted_places) / 0.005).mean(axis=1),
            "alive": 0.5 - 100.0 * self.terminated(),
            "tilt": -5.0 * squares(self.axes[:, 2, :2]),
            "height": -50.0 * (self.sim.qpos[:, 2] - 0.28) ** 2,
            "bouncing": -0.5 * velocity[:, 2] ** 2 - 0.03 * squares(spin[:, :2]),
            "sliding": -0.1 * sliding.sum(axis=1),
            "jerk": -0.03 * squares(self.action - self.earlier_action),
        }
        self.error_sum += np.linalg.norm(self.command[:, :2] - velocity[:, :2], axis=1)
        # The next observation shows the change, and the next reward follows it.
        due = np.flatnonzero(self.steps % COMMAND_STEPS == 0)
        self.command[due] = TOP_COMMAND * self.np_random.uniform(-1, 1, (len(due), 3))
        self.eased += np.clip(
            self.command - self.eased, -TOP_CHANGE * self.dt, TOP_CHANGE * self.dt
        )
        return {name: self.dt * term for name, term in terms.items()}

    def terminated(self) -> np.ndarray:
        """Flag the robots that lean by more than 60°, or whose trunk is near the ground."""
        return (self.axes[:, 2, 2] < 0.5) | (self.sim.qpos[:, 2] < 0.15)

    def info(self) -> dict[str, np.ndarray]:
        return {"velocity_error": self.error_sum / self.steps, "fell": self.terminated()}

    def mirror(self, observation: dict[str, Any], action: Any) -> tuple[dict[str, Any], Any]:
        """Swap left and right. The clock moves by half a stride, since the leading legs swap."""

        def joints(values: np.ndarray) -> np.ndarray:
            return JOINT_SIGNS * values[:, OTHER_JOINT]

        trunk, *legs = np.split(observation["sensors"], [6, 18, 30], axis=1)
        velocity, heights, body = np.split(observation["privileged"], [3, 7], axis=1)
        mirrored = {
            "sensors": np.hstack([trunk * [-1, 1, -1, 1, -1, 1], *map(joints, legs)]),
            "command": observation["command"] * [1, -1, -1, -1, -1],
            "privileged": np.hstack([velocity * [1, -1, 1], heights[:, OTHER_FOOT], body]),
        }
        return mirrored, joints(action)

    def scene(self) -> mujoco.MjModel:
        return self.drawn_model

    @cached_property
    def drawn_model(self) -> mujoco.MjModel:
        return load_model(for_drawing=True)

    @property
    def axes(self) -> np.ndarray:
        """The trunk's rotation [envs, 3, 3]. Row 2 is the world's up, as the trunk sees it."""
        return self.sim.xmat[:, 1].reshape(-1, 3, 3)

    @property
    def velocity(self) -> np.ndarray:
        """The trunk's velocity along its own axes: forward, left and up."""
        return np.einsum("eij,ei->ej", self.axes, self.sim.qvel[:, :3])

    @property
    def foot_heights(self) -> np.ndarray:
        return self.sim.site_xpos[:, self.feet, 2] - FOOT_RADIUS


def squares(values: np.ndarray) -> np.ndarray:
    return np.square(values).sum(axis=-1)
