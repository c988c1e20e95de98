"""Playing the policies of several agents, and splitting joint rows into each agent's own."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

import numpy as np

from rlrun.config.schema import Config
from rlrun.data.agents import (
    GOES_ON,
    TERMINATED,
    TURNS,
    Seats,
    action_owners,
    stored_fields,
    stored_names,
)
from rlrun.data.spec import MASK, Arrays, Spec
from rlrun.envs.batch import Rows
from rlrun.envs.task import Task
from rlrun.nets.pink_noise import PinkNoise
from rlrun.policy.network import PolicyNetwork
from rlrun.policy.player import Player


class _Member:
    """One policy, which plays each of its agents in each environment as an episode of its own."""

    # Each is [envs, agents, size]: the carry as of an agent's newest row, and after acting on it.
    # They differ while it waits for its next turn, which may be in a later round.
    carry_at_row: np.ndarray
    carry_after: np.ndarray

    def __init__(self, config: Config, joint: Spec, spec: Spec, count: int) -> None:
        self.spec, self.seats = spec, Seats(joint, spec)
        self.player = Player(PolicyNetwork(config, spec), count * len(spec.agents))
        self.carry_shape = (count, len(spec.agents), self.player.carry.shape[1])


class Team:
    """Plays every agent of `count` environments, and offers what a `Player` does.

    Where `opposed` [envs, agents] is set, the `opponent` plays instead, and no rows are kept.
    """

    def __init__(
        self, task: Task, count: int, opponent: Task | None = None, keeps_rows: bool = False
    ) -> None:
        self._spec = spec = task.spec
        self._own, self._rivals = (
            [_Member(x.config, spec, policy, count) for policy in x.spec.policies] if x else []
            for x in (task, opponent)
        )
        self._members = self._own + self._rivals
        self.opposed, self._acts = np.zeros((2, count, len(spec.agents)), bool)
        self._owners, self._names = action_owners(spec), stored_names(spec)
        self._taken = np.tile(spec.action.blank, (count, 1))  # Each agent's last action.
        self.seen = {MASK: np.ones((count, 1, spec.mask.size), bool)} if spec.mask else {}
        self._kept: list[list[Arrays]] | None = [[] for _ in self._own] if keeps_rows else None
        ends = np.cumsum([2 * each.carry_shape[1] * each.carry_shape[2] for each in self._members])
        self.carry = np.zeros((count, ends[-1]), "float32")
        for member, own in zip(self._members, np.split(self.carry, ends[:-1], 1), strict=True):
            halves = (half.reshape(member.carry_shape, copy=False) for half in np.split(own, 2, 1))
            member.carry_at_row, member.carry_after = halves

    @property
    def opposed_actions(self) -> np.ndarray:
        """Flags for the values of the joint actions that are the opponent's."""
        return self.opposed[:, self._owners]

    def load(self, weights: Arrays, own: Arrays | None = None) -> None:
        for member in self._own:
            member.player.load(member.spec.own(weights), member.spec.own(own or {}))

    def load_opponent(self, weights: Arrays) -> None:
        for member in self._rivals:
            member.player.load(member.spec.own(weights))

    def in_use(self) -> AbstractContextManager[None]:
        return self._own[0].player.in_use()

    def read_own(self, loaded: Arrays) -> Arrays:
        found = Arrays()
        for member in self._own:
            found |= member.spec.named(member.player.read_own(member.spec.own(loaded)))
        return found

    def retuned(self, config: Config) -> "Team":
        for member in self._own:
            member.player = member.player.retuned(config)
        return self

    def compile(self) -> None:
        for member in self._members:
            member.player.compile()

    def see(self, rows: Rows) -> None:
        """Take in joint rows, and pass each agent that has a new row its own."""
        env_ids, joint = rows.env_ids, rows.columns
        t, ending, reward = joint[TURNS].transpose(2, 0, 1)
        if not rows.opens:
            acted = self._acts[env_ids][:, self._owners]
            self._taken[env_ids] = np.where(acted, joint["action"], self._taken[env_ids])
        self._acts[env_ids] = (t >= 0) & (ending == GOES_ON)
        if self.seen:
            self.seen[MASK][env_ids, 0] = joint[MASK]
        for place, member in enumerate(self._members):
            spec, seats = member.spec, member.seats
            row, seat = (t[:, seats.agents] >= 0).nonzero()
            env_id, agent = env_ids[row], seats.agents[seat]
            keeps = self._kept is not None and place < len(self._own)
            names = [leaf.name for leaf in spec.leaves] if keeps else member.player.seen
            own = {k: seats.observed(k, joint, row, seat) for k in names if k != "action"}
            opens = (steps := t[row, agent]) == 0
            taken = self._taken[env_id[:, None], seats.actions[seat]]
            own["action"] = np.where(opens[:, None], spec.action.blank, taken)
            self._show(member, env_id, seat, own, opens)
            if keeps and self._kept:
                own |= {
                    "ring": env_id * t.shape[1] + agent,
                    "t": steps,
                    "ending": ending[row, agent],
                }
                own |= {"reward": reward[row, agent], "time": np.full(len(row), rows.times[-1])}
                self._kept[place].append(own)

    def act(self, rng: np.random.Generator | None) -> np.ndarray:
        """Return joint actions. Those of agents whose turn it is not mean nothing."""
        return self._joined(member.player.act(rng) for member in self._members)

    def sample(
        self, rng: np.random.Generator, pink: PinkNoise | None = None
    ) -> Iterator[np.ndarray]:
        draws = [member.player.sample(rng, pink) for member in self._members]
        return (self._joined(map(next, draws)) for _ in itertools.count())

    def take_rows(self) -> tuple[np.ndarray, Arrays]:
        """Return the rows kept since the last call, with their rings, by ring and then in time."""
        assert self._kept is not None
        stored, pieces, self._kept = stored_fields(self._spec), self._kept, [[] for _ in self._own]
        parts = []
        for names, own in zip(self._names, pieces, strict=True):
            rows = {names.get(k, k): np.concatenate([each[k] for each in own]) for k in own[0]}
            blanks = (x for x in stored.items() if x[0] not in rows)
            parts.append(
                rows | {k: np.zeros((len(rows["t"]), *f.shape), f.dtype) for k, f in blanks}
            )
        rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        rings, ending = rows.pop("ring"), rows.pop("ending")
        rows |= {"last": ending != GOES_ON, "terminal": ending == TERMINATED}
        rows |= {"t": rows["t"].astype("int32"), "reward": rows["reward"][:, None]}
        kept = ~self.opposed.take(rings)
        order = kept.nonzero()[0][rings[kept].argsort(kind="stable")]
        return rings[order], {name: values[order] for name, values in rows.items()}

    def forget_rows(self) -> None:
        self._kept = [[] for _ in self._own]

    def _show(
        self, member: _Member, env_id: np.ndarray, seat: np.ndarray, own: Arrays, opens: np.ndarray
    ) -> None:
        rows = Rows(env_id * len(member.spec.agents) + seat, own, False, [0.0])
        if opens.any():
            member.player.see(rows.select(opens, 0)._replace(opens=True))
            rows = rows.select(~opens, 0)
        member.player.see(rows)
        if member.carry_after.size:
            member.carry_after[env_id[opens], seat[opens]] = 0
            member.carry_at_row[env_id, seat] = member.carry_after[env_id, seat]

    def _joined(self, chosen: Iterable[np.ndarray]) -> np.ndarray:
        """Join the members' actions, which are computed as `chosen` is iterated."""
        for member in self._members if self.carry.size else ():
            member.player.carry[...] = member.carry_at_row.reshape(member.player.carry.shape)
        joint = np.empty_like(self._taken)
        for place, (member, actions) in enumerate(zip(self._members, chosen, strict=True)):
            seats, actions = member.seats, actions.reshape(len(joint), *member.seats.actions.shape)
            if place >= len(self._own):
                is_opposed = self.opposed[:, seats.agents, None]
                actions = np.where(is_opposed, actions, joint[:, seats.actions])
            joint[:, seats.actions] = actions
            if member.carry_after.size:
                acts = self._acts[:, seats.agents]
                member.carry_after[acts] = member.player.carry.reshape(member.carry_shape)[acts]
        return joint


def player_for(
    task: Task, count: int, opponent: Task | None = None, keeps_rows: bool = False
) -> Player | Team:
    if task.spec.policies:
        return Team(task, count, opponent, keeps_rows)
    return Player(PolicyNetwork(task.config, task.spec), count)


def carry_width(task: Task, sizes: list[int]) -> int:
    """Return the width of an actor's carry, given that of each policy's network."""
    if not (policies := task.spec.policies):
        return sizes[0]
    own = sum(2 * len(policy.agents) * size for policy, size in zip(policies, sizes, strict=True))
    return own * (1 + task.config.self_play.has_pool)


def carries_by_ring(spec: Spec, sizes: list[int], carry: np.ndarray) -> list[np.ndarray]:
    """Split actors' carries into each policy's [rings, size], as of each ring's newest row."""
    if not spec.policies:
        return [carry]
    found, start = [], 0
    for policy, size in zip(spec.policies, sizes, strict=True):
        agents = [spec.agents.index(agent) for agent in policy.agents]
        own, width = np.zeros((len(carry), len(spec.agents), size), "float32"), len(agents) * size
        own[:, agents] = carry[:, start : start + width].reshape(len(carry), len(agents), size)
        found.append(own.reshape(len(carry) * len(spec.agents), size))
        start += 2 * width
    return found
