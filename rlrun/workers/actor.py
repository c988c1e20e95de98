"""The one actor loop."""

import time
import zlib
from typing import NamedTuple

import numpy as np

from rlrun.config.schedule import Schedule
from rlrun.core.errors import RunError
from rlrun.core.heartbeat import Heartbeat
from rlrun.core.seeds import Stream, derive, generator
from rlrun.core.spec import MASK, Arrays
from rlrun.envs.environment import Environment, Row, Task
from rlrun.policy.network import PolicyNetwork, to_arrays
from rlrun.policy.player import Player
from rlrun.replay.frames import pack
from rlrun.replay.rings import BOOKKEEPING
from rlrun.store.actor_state import LONGEST_RECORD, ActorState
from rlrun.workers.exchange import Link


class Report(NamedTuple):
    state: ActorState  # With this round's actions only.
    episodes: list[dict[str, float]]
    seconds: dict[str, float]
    inexact: bool  # An episode could not be rebuilt, and was closed as truncated.
    rows: tuple[tuple[int, int, Arrays], ...] = ()  # From a remote actor: ring, index and rows.


class Actor:
    """Plays `actors.envs` environments, a round at a time, from `state` on."""

    def __init__(
        self,
        heartbeat: Heartbeat,
        link: Link,
        task: Task,
        schedule: Schedule,
        index: int,
        state: ActorState,
    ) -> None:
        self._link, self._schedule, self._index = link, schedule, index
        self._config, self._spec = config, spec = task.config, task.spec
        count = config.actors.envs
        self._rings = range(index * count, (index + 1) * count)
        seeds = (derive(config.seed, Stream.CONSTRUCTION, ring) for ring in self._rings)
        self._envs = [Environment(task, seed, heartbeat) for seed in seeds]
        network = PolicyNetwork(config, spec)
        self._player, self._weights = Player(network, count), to_arrays(network)
        self._heads, self._episodes = list(state.heads), list(state.episodes)
        self._latest: list[Row] = [{} for _ in self._envs]
        self._unwritten: list[list[Row]] = [[] for _ in self._envs]
        self._inexact = False
        for env in range(count):
            if not self._rebuild(env, state):
                self._inexact |= state.episodes[env] >= 0
                self._begin_episode(env)

    def step(self, round_: int) -> Report:
        """Collect a round with the weights that the schedule names, and write its rows."""
        started, inference = time.perf_counter(), 0.0
        for name, values in self._link.weights(self._schedule.version(round_)).items():
            self._weights[name][...] = values
        rng = generator(self._config.seed, Stream.ACTOR, self._index, round_)
        player, action_spec = self._player, self._spec.action
        # A policy that starts from another run's weights explores better than chance does.
        at_random = self._schedule.is_warmup(round_) and not self._config.init_from
        taken, finished = [], []
        for step in range(self._config.actors.steps):
            before = time.perf_counter()
            if at_random:
                mask = player.seen[MASK][:, 0] if MASK in player.seen else None
                actions = action_spec.sample(rng, len(self._envs), mask)
            else:
                actions = player.act(rng)
            taken.append(actions)
            decoded = action_spec.decode(actions)
            inference += time.perf_counter() - before
            try:
                for env, environment in enumerate(self._envs):
                    row = environment.step(actions[env], decoded[env])
                    self._record(env, row)
                    if row["last"]:
                        finished.append(environment.summary())
                        self._begin_episode(env)
            except RunError as error:
                run_step = round_ * self._schedule.round_steps + (step + 1) * self._schedule.envs
                raise RunError(f"{error} That was step {run_step} of the run.") from None
        for env, ring in enumerate(self._rings):
            self._link.write(ring, self._heads[env], self._columns(self._unwritten[env]))
            self._heads[env] += len(self._unwritten[env])
            self._unwritten[env].clear()
        inexact, self._inexact = self._inexact, False
        seconds = {"inference": inference, "environment": time.perf_counter() - started - inference}
        return Report(self._state(np.array(taken)), finished, seconds, inexact)

    def close(self) -> None:
        for environment in self._envs:
            environment.close()

    def _begin_episode(self, env: int) -> None:
        self._episodes[env] += 1
        self._record(env, self._reset(env))

    def _reset(self, env: int) -> Row:
        seed = derive(self._config.seed, Stream.EPISODE, self._rings[env], self._episodes[env])
        return self._envs[env].reset(seed)

    def _record(self, env: int, row: Row) -> None:
        self._player.see(env, row)
        self._latest[env] = row
        self._unwritten[env].append(row)

    def _rebuild(self, env: int, state: ActorState) -> bool:
        """Replay the episode from its seed and actions. True if it ends up where it was."""
        length = state.lengths[env]
        if state.episodes[env] < 0 or length > LONGEST_RECORD:
            return False
        actions = np.concatenate([actions[:, env] for actions in state.actions])
        actions = actions[len(actions) - length :]
        self._player.see(env, row := self._reset(env))
        for action, decoded in zip(actions, self._spec.action.decode(actions), strict=True):
            self._player.see(env, row := self._envs[env].step(action, decoded))
            if row["last"]:
                return False
        self._latest[env], self._player.carry[env] = row, state.carry[env]
        return self._digest(row) == state.digests[env]

    def _digest(self, row: Row) -> int:
        return zlib.crc32(b"".join(row[leaf.name].tobytes() for leaf in self._spec.leaves))

    def _state(self, actions: np.ndarray) -> ActorState:
        return ActorState(
            heads=list(self._heads),
            episodes=list(self._episodes),
            lengths=[row["t"] for row in self._latest],
            digests=[self._digest(row) for row in self._latest],
            carry=self._player.carry.copy(),
            actions=(actions,),
        )

    def _columns(self, rows: list[Row]) -> Arrays:
        fields = self._spec.fields | BOOKKEEPING
        columns = {
            name: np.array([row[name] for row in rows], fields[name].dtype) for name in rows[0]
        }
        limit = self._config.reward_clip or np.inf
        columns["reward"] = columns["reward"].reshape(len(rows), -1).clip(-limit, limit)
        if self._config.replay.compress:  # Here, so that the lock is not held for it.
            for leaf in self._spec.of_kind("image", "recorded"):
                columns[leaf.name] = pack(columns[leaf.name])
        return columns
