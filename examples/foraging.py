"""Level-based foraging (Christianos et al., 2020) as a PettingZoo environment.

It has gymnasium's interface, with a Tuple that holds one entry for each agent. Any environment of
that kind can be wrapped in the same way. It needs `pip install lbforaging`.

    rlrun train env=examples/foraging.py:Foraging steps=5_000_000
"""

from typing import Any

import gymnasium as gym
from pettingzoo import ParallelEnv


class Foraging(ParallelEnv):
    """Each food gives its share of 1 to the agents that load it. `team_return` is their sum."""

    def __init__(self, task: str = "Foraging-8x8-2p-2f-coop-v3") -> None:
        self.metadata = {"name": "foraging"}
        self.inner: Any = gym.make(f"lbforaging:{task}", disable_env_checker=True).unwrapped
        self.possible_agents = [f"forager_{n}" for n in range(len(self.inner.action_space))]

    def observation_space(self, agent: str) -> gym.Space:
        return self.inner.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> gym.Space:
        return self.inner.action_space[self.possible_agents.index(agent)]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        # It would not place a player where the last episode left one, so seeds would not repeat.
        for player in self.inner.players:
            player.position = None
        observations, _ = self.inner.reset(seed=seed, options=options)
        self.agents, self.team_return = list(self.possible_agents), 0.0
        return self._by_agent(observations), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, int]) -> tuple[dict, dict, dict, dict, dict]:
        observations, rewards, is_over, _, _ = self.inner.step([actions[a] for a in self.agents])
        self.team_return += sum(rewards)
        # It reports its time limit as a termination, which only the last food is.
        terminated = not self.inner.field.any()
        flags = [dict.fromkeys(self.agents, x) for x in (terminated, is_over and not terminated)]
        infos = {agent: {"team_return": self.team_return} for agent in self.agents}
        self.agents = [] if is_over else self.agents
        return self._by_agent(observations), self._by_agent(rewards), *flags, infos

    def _by_agent(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))
