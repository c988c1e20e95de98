"""Small tasks on `MujocoVectorEnv`, and a task that has a mirror."""

from collections import deque
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

import rlrun

CART = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <light pos="0 0 3"/>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body name="ball" pos="0 0 0.1">
      <joint name="rail" type="slide" axis="1 0 0"/>
      <joint name="lift" type="slide" axis="0 0 1"/>
      <geom size="0.1" mass="1" rgba="1 0 0 1" condim="1"/>
      <site name="centre" size="0.11" group="4"/>
    </body>
  </worldbody>
  <actuator><motor joint="rail" ctrlrange="-2 2" ctrllimited="true"/></actuator>
  <sensor>
    <touch name="ground" site="centre"/>
    <framepos name="place" objtype="site" objname="centre"/>
  </sensor>
</mujoco>
"""


class Filter:
    def __init__(self, count):
        self.level, self.rng = np.zeros(count), np.random.default_rng(0)


class Push(rlrun.MujocoVectorEnv):
    """It keeps state in all the ways that people do."""

    def __init__(self, num_envs=1, **options):
        options = {"substeps": 2, "max_episode_steps": 17} | options
        super().__init__(mujoco.MjModel.from_xml_string(CART), num_envs, **options)
        self.goals = np.zeros((num_envs, 2))
        self.views = {"goal": self.goals[:, 0], "place": self.sim.qpos[:, 0]}
        self.filter, self.history, self.gain = Filter(num_envs), deque(maxlen=2), 1.0
        self.filters, self.speed = [Filter(num_envs)], self.sim.qvel
        self.earlier = self.latest = np.zeros((num_envs, 1))

    def start(self, ids):
        self.goals[ids] = self.np_random.uniform(-1, 1, (len(ids), 2))
        self.sim.expand("body_mass")[ids, 1] *= self.np_random.uniform(0.5, 1.5, len(ids))
        self.sim.joint("lift").qpos[ids] = self.np_random.uniform(0, 0.05, (len(ids), 1))

    def act(self, action):
        self.earlier, self.latest = self.latest, action
        self.history.append(action)
        self.filter.level += self.filter.rng.normal() + np.random.normal()
        self.filters[0].level = self.filters[0].level / 2 + self.speed[:, 0]
        self.speed = self.sim.qvel.copy()
        touch = self.sim.sensor("ground").data
        self.sim.ctrl[:] = self.gain * (self.history[0] + self.earlier) / 2 + 0.01 * touch

    def observe(self):
        away = self.views["goal"] - self.views["place"]
        return {
            "sensors": np.c_[away, self.sim.qvel, self.filter.level, self.filters[0].level],
            "privileged": self.goals,
        }

    def reward(self, action):
        return {"near": -abs(self.views["goal"] - self.views["place"]), "effort": -(action**2) / 9}

    def terminated(self):
        return abs(self.sim.qvel[:, 0]) > 0.06

    def set_gain(self, gain):
        self.gain = gain


class Glide(rlrun.MujocoVectorEnv):
    """The least that a task needs."""

    def __init__(self, num_envs=1, **options):
        super().__init__(mujoco.MjModel.from_xml_string(CART), num_envs, **options)

    def observe(self):
        return self.sim.qvel

    def reward(self, action):
        return self.sim.sensor("place").data[:, 0]


class Sides(gym.Env):
    """Only targets on the right ever occur, so the left is learned from the mirror alone."""

    observation_space = gym.spaces.Dict(target=gym.spaces.Box(-1, 1, (1,)))

    def __init__(self, discrete=False):
        self.action_space: Any = (
            gym.spaces.Discrete(2, start=3) if discrete else gym.spaces.Box(0, 4, (1,))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 3
        return self.observe(), {}

    def observe(self):
        return {"target": self.np_random.uniform(0.1, 1, 1).astype("f")}

    def step(self, action):
        self.left -= 1
        return self.observe(), float(np.sum(action)), not self.left, False, {}

    def mirror(self, observation, action):
        return {"target": -observation["target"]}, (4 if action.ndim > 1 else 7) - action
