"""Where each agent lies in the rows of an environment that has several.

Such an environment is stepped like any other. Its joint row has every agent's observation side by
side, and its joint action has every agent's action. What is stored and learned from is each agent's
own stream of rows, which gains a row whenever it is that agent's turn, and when it leaves.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean

import numpy as np

from rlrun.data.columns import Field, Leaf
from rlrun.data.spec import MASK, Arrays, Spec

# A leaf of the joint row. For each agent it has three numbers: the `t` of its new row or else -1,
# how that row ends its episode, and the reward since its last action.
TURNS = "turns"
GOES_ON, TRUNCATED, TERMINATED = 0, 1, 2
IDENTITY = "agent"  # The leaf that tells the agents of one policy apart.
CENTRAL = "central/"  # Before the name of a joint leaf that an agent's critic sees.


def joint_name(agent: str, leaf: Leaf) -> str:
    return f"{agent}/{leaf.name}"


def info_key(agent: str, key: object) -> str:
    """Return the name under which an entry of an agent's `info` is logged."""
    return f"agents/{agent}/{key}"


def for_each_agent(rules: Mapping[str, str], agents: tuple[str, ...]) -> dict[str, str]:
    """Apply each rule of `log.info` to every agent's `info`, unless it names one agent's."""
    named = {key: rule for key, rule in rules.items() if not agents or key.startswith("agents/")}
    common = rules.keys() - named.keys()
    return {info_key(x, key): rules[key] for x in agents for key in sorted(common)} | named


def with_success(episode: dict[str, float], agents: Iterable[str]) -> dict[str, float]:
    """Add the share of these agents that succeeded, among those whose `info` tells."""
    flags = []
    for agent in agents:
        keys = (info_key(agent, key) for key in ("is_success", "success"))
        flags += [episode[key] for key in keys if key in episode][:1]
    return episode | {"success": fmean(flags)} if flags else episode


def stored_names(spec: Spec) -> list[dict[str, str]]:
    """Return the column of the rings in which each policy keeps each of its fields.

    All agents have their rings in one replay. Policies share a column if its shape suits them.
    """
    kinds = defaultdict[str, list[tuple[Field, bool]]](list)
    names: list[dict[str, str]] = []
    for policy in spec.each_policy:
        names.append({})
        images = {leaf.name for leaf in policy.of_kind("image")}
        for name, field in policy.fields.items():
            if (kind := (field, name in images)) not in kinds[name]:
                kinds[name].append(kind)
            names[-1][name] = f"{name}#{place}" if (place := kinds[name].index(kind)) else name
    return names


def stored_fields(spec: Spec) -> dict[str, Field]:
    """Return what a row of the rings holds besides the replay's own bookkeeping."""
    pairs = zip(spec.each_policy, stored_names(spec), strict=True)
    return {names[k]: field for policy, names in pairs for k, field in policy.fields.items()}


def stored_images(spec: Spec) -> list[str]:
    """Return the columns of the rings that hold images."""
    pairs = zip(spec.each_policy, stored_names(spec), strict=True)
    found = (names[x.name] for policy, names in pairs for x in policy.of_kind("image", "recorded"))
    return list(dict.fromkeys(found))


def action_owners(spec: Spec) -> np.ndarray:
    """Return the number of the agent that each value of the joint action belongs to."""
    parts = spec.action.parts
    return np.repeat([int(x.name.split("/")[1]) for x in parts], [x.size for x in parts])


def game_score(spec: Spec, episode: dict[str, float], opposed: np.ndarray) -> tuple[float, float]:
    """Return the return of the agent that is not `opposed`, and 1, 0.5 or 0 for how it fared."""
    own, others = (episode[info_key(spec.agents[seat], "return")] for seat in opposed.argsort())
    return own, (1 + (own > others) - (own < others)) / 2


class Seats:
    """The places in joint rows of the agents that one policy plays."""

    def __init__(self, joint: Spec, policy: Spec) -> None:
        self.spec, owners = policy, action_owners(joint)
        self.agents = np.array([joint.agents.index(agent) for agent in policy.agents])
        self.actions = np.array([np.flatnonzero(owners == agent) for agent in self.agents])
        owners = owners[joint.action.floats :].repeat(joint.action.counts)
        self._options = np.array([np.flatnonzero(owners == agent) for agent in self.agents])
        self._leaves = {leaf.name: leaf for leaf in policy.leaves}

    def observed(self, name: str, joint: Arrays, row: np.ndarray, seat: np.ndarray) -> np.ndarray:
        """Return one of the policy's leaves, for each pair of a joint row and a seat."""
        if name == MASK:
            return joint[MASK][row[:, None], self._options[seat]]
        if name == IDENTITY:
            return seat
        if name.startswith(CENTRAL):
            return joint[name.removeprefix(CENTRAL)][row]
        leaf = self._leaves[name]
        return np.array([joint[joint_name(agent, leaf)] for agent in self.spec.agents])[seat, row]
