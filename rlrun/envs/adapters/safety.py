"""Safety-Gymnasium's interface, in which `step` returns a cost after the reward."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv, VectorWrapper

from rlrun.envs.layers import layers


class _CostInInfo(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        return _as_five(self.env.step(action))


class _CostsInInfo(VectorWrapper):
    def step(self, actions: Any) -> Any:
        return _as_five(self.env.step(actions))


def _as_five(result: Any) -> Any:
    if len(result) != 6:  # An environment for evaluations may be an ordinary one.
        return result
    observation, reward, cost, terminated, truncated, info = result
    return observation, reward, terminated, truncated, {**info, "cost": cost}


def with_cost_in_info(simulator: Any, is_from_make: bool) -> Any:
    """Move the cost to info["cost"], beneath the wrappers that `gym.make` added, if any."""
    adapter: Any = _CostsInInfo if isinstance(simulator, VectorEnv) else _CostInInfo
    if not is_from_make or simulator is simulator.unwrapped:
        return adapter(simulator)
    innermost = next(each for each in layers(simulator) if each.env is simulator.unwrapped)
    innermost.env = adapter(innermost.env)
    return simulator
