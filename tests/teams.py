"""PettingZoo environments whose every row can be written down."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv, ParallelEnv


class Shift(ParallelEnv):
    """`early` is terminated by step 2, `late` joins with step 3, and step 5 truncates the others.

    An agent observes [step, its number], and earns 10 × step + its number.
    """

    metadata = {"render_fps": 5}

    def __init__(self, mixed=False, fault=None, length=5, render_mode=None):
        self.possible_agents = ["steady", "early", "late"]
        self.mixed, self.fault, self.length, self.render_mode = mixed, fault, length, render_mode

    def observation_space(self, agent):
        return Box(0, np.inf, (3 if self.mixed and agent == "late" else 2,))

    def action_space(self, agent):
        return Box(-2, 2, (2,)) if self.mixed and agent == "late" else Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.t = ["steady", "early"], 0
        return self.observe(self.agents), {agent: {} for agent in self.agents}

    def observe(self, agents):
        values = {a: [self.t, self.possible_agents.index(a), 7] for a in agents}
        return {a: np.float32(x[: self.observation_space(a).shape[0]]) for a, x in values.items()}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(a).contains(action) for a, action in actions.items())
        self.t += 1
        told = self.agents + ["late"] * (self.t == 3)
        rewards = {a: 10 * self.t + self.possible_agents.index(a) for a in actions}
        terminations = {a: a == "early" and self.t == 2 for a in told}
        truncations = dict.fromkeys(told, self.t == self.length)
        observations = self.observe(told)
        self.agents = [a for a in told if not (terminations[a] or truncations[a])]
        if self.t == 2 and self.fault:
            self.break_api(observations, rewards, terminations)
        if self.t > 2 and self.fault in ("pensioned", "remembered"):
            rewards["early"] = float(self.fault == "pensioned")
        return observations, rewards, terminations, truncations, {a: {"t": self.t} for a in told}

    def break_api(self, observations, rewards, terminations):
        match self.fault:
            case "vanishes":
                terminations["early"] = False
            case "lingers":
                self.agents.append("early")
            case "stranger":
                self.agents.append("guest")
                observations["guest"] = observations["steady"]
            case "unseen":
                del observations["steady"]
            case "unpaid":
                del rewards["steady"]
            case "nan":
                rewards["steady"] = np.nan
            case "shape":
                observations["steady"] = np.zeros(5)
            case "dict":
                observations["steady"] = {"observation": np.zeros(2), "action_mask": np.ones(3)}

    def render(self):
        return np.eye(32, dtype="uint8")[..., None].repeat(3, -1) * 40 * self.t


class ShiftWithMethod(Shift):
    def action_masks(self):
        return [1, 0, 1]


class ShiftWithNews(Shift):
    """`steady` finds two things in step 1 and one in step 4. Only `early` succeeds."""

    def step(self, actions):
        *result, _ = super().step(actions)
        news = {1: {"found": 2}, 4: {"found": 1}, 5: {"success": False}}.get(self.t, {})
        return *result, {"steady": news, "early": {"found": 1, "is_success": self.t == 2}}


class ShiftWithState(Shift):
    state_space = Box(0, np.inf, (1,))

    def state(self):
        return np.float32([100 + self.t])


class Cue(ParallelEnv):
    """Each agent earns 1 for naming its own number, which its observation does not show."""

    possible_agents = [0, 1, 2]

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = [0, 1, 2]
        return dict.fromkeys(self.agents, np.ones(1, "float32")), {}

    def step(self, actions):
        self.agents, flags = [], dict.fromkeys(actions, True)
        rewards = {agent: float(action == agent) for agent, action in actions.items()}
        return dict.fromkeys(actions, np.zeros(1, "float32")), rewards, flags, flags, {}


class Nim(AECEnv):
    """Players take 1 to `most` sticks in turn, and whoever takes the last wins.

    With `toll`, each move also costs the mover that much, and gives it to the other. With `fee`,
    it costs both that much.
    """

    metadata = {"render_fps": 2}

    def __init__(
        self, sticks=5, most=3, mask="observation", toll=0.0, fault=None, common=False, fee=0
    ):
        self.possible_agents = ["first", "second"]
        self.sticks, self.most, self.mask, self.toll = sticks, most, mask, toll
        self.fault, self.sign, self.fee = fault, 1 if common else -1, fee

    def observation_space(self, agent):
        pile = Discrete(self.sticks + 1)
        if self.mask == "info":
            return pile
        return Dict({"observation": pile, "action_mask": Box(0, 1, (3,), "int8")})

    def action_space(self, agent):
        return Discrete(3)

    def legal(self):
        return (np.arange(3) < min(self.left, self.most)).astype("int8")

    def observe(self, agent):
        if self.mask == "info":
            return self.left
        return {"observation": self.left, "action_mask": self.legal()}

    def reset(self, seed=None, options=None):
        self.agents, self.left, self.agent_selection = ["first", "second"], self.sticks, "first"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.inform()

    def inform(self):
        told = {"action_mask": self.legal()} if self.mask == "info" else {}
        self.infos = {agent: dict(told) for agent in self.agents}
        for agent in self.agents if not self.left else ():
            self.infos[agent]["success"] = self.rewards[agent] > 0

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return None if self.fault == "undead" else self._was_dead_step(action)
        assert self.legal()[action], "An illegal move was made."
        other = "second" if mover == "first" else "first"
        self.left -= action + 1
        if self.fault != "hoards":
            self._cumulative_rewards[mover] = 0
        gain = (not self.left) - self.toll
        self.rewards = {mover: gain - self.fee, other: self.sign * gain - self.fee}
        self.terminations = dict.fromkeys(self.agents, not self.left)
        self._accumulate_rewards()
        self.agent_selection = other
        self.inform()
        if self.fault == "hasty" and not self.left:
            self.agents = []
