"""The one actor loop."""

import functools
import math
import time
import zlib
from typing import NamedTuple

import numpy as np

from rlrun.config.schedule import Schedule
from rlrun.config.schema import OnPolicyConfig
from rlrun.core.errors import RunError
from rlrun.core.heartbeat import Heartbeat
from rlrun.core.seeds import Stream, derive, generator
from rlrun.core.spec import MASK, Arrays
from rlrun.envs.batch import Episode, Rows, join
from rlrun.envs.opening import open_batch
from rlrun.envs.task import Task
from rlrun.policy.network import PolicyNetwork
from rlrun.policy.player import Player
from rlrun.replay.frames import pack
from rlrun.replay.rings import Window
from rlrun.store.actor_state import LONGEST_RECORD, ActorState
from rlrun.workers.exchange import Link


class Report(NamedTuple):
    state: ActorState  # With this round's actions only.
    episodes: list[Episode]
    seconds: dict[str, float]
    inexact: bool  # An episode could not be rebuilt, and was closed as truncated.
    outlasted: bool  # An episode went on from one of a vector's full resets to the next.
    rows: tuple[int, Window, Arrays] | None = None  # From a remote actor, for `Link.write`.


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
        seeds = [derive(config.seed, Stream.CONSTRUCTION, ring) for ring in self._rings]
        self._envs = open_batch(task, seeds, heartbeat)
        self._player = Player(PolicyNetwork(config, spec), count)
        self._heads, self._episodes = state.heads, state.episodes.copy()
        # Counted in calls of `step`, so that no array changes with each.
        self._calls, self._reset_at, self._surplus = 0, -state.lengths, state.surplus
        self._unwritten: list[Rows] = []
        self._needs_rollout = isinstance(config.algo, OnPolicyConfig)
        lost = self._rebuild(state)
        self._inexact = bool((state.episodes[lost] >= 0).any())
        if lost:
            self._begin_episodes(lost)

    def step(self, round_: int) -> Report:
        """Collect a round with the weights that the schedule names, and write its rows."""
        started, envs = time.perf_counter(), self._envs
        self._player.load(self._link.weights(self._schedule.version(round_)))
        taken: list[np.ndarray] = []
        try:
            inference = self._collect(round_, taken)
            outlasted = envs.is_vector and self._reset_if_due()
        except RunError as error:
            calls = min(len(taken), self._config.actors.steps)
            run_step = round_ * self._schedule.round_steps + calls * self._schedule.envs
            raise RunError(f"{error} That was step {run_step} of the run.") from None
        state = self._write(np.array(taken, self._spec.action.compact_dtype))
        episodes, envs.finished = [episode for _, episode in envs.finished], []
        inexact, self._inexact = self._inexact, False
        seconds = {"inference": inference, "environment": time.perf_counter() - started - inference}
        return Report(state, episodes, seconds, inexact, outlasted)

    def close(self) -> None:
        self._envs.close()

    def _collect(self, round_: int, taken: list[np.ndarray]) -> float:
        """Add each call's actions to `taken`, and return the seconds that choosing them took."""
        rng = generator(self._config.seed, Stream.ACTOR, self._index, round_)
        envs, player, inference = self._envs, self._player, 0.0
        mask = player.seen[MASK][:, 0] if MASK in player.seen else None
        choose = functools.partial(player.act, rng)
        # A policy that starts from another run's weights explores better than chance does.
        if self._schedule.is_warmup(round_) and not self._config.init_from:
            choose = functools.partial(self._spec.action.sample, rng, envs.count, mask)
        owed = np.full(envs.count, self._config.actors.steps)
        while (calls := self._calls_needed(owed)) > 0:
            owed -= calls
            for _ in range(calls):
                before = time.perf_counter()
                taken.append(choose())
                inference += time.perf_counter() - before
                pieces = envs.step(taken[-1])
                self._calls += 1
                for rows in pieces:
                    self._record(rows)
                if pieces[0].opens or len(pieces[0].copies) < envs.count:
                    owed[pieces[-1].copies] += 1  # They spent the call on a reset.
                if envs.idle:
                    self._begin_episodes(envs.idle)
        self._surplus = 0 if self._needs_rollout else self._surplus - int(owed.sum())
        return inference

    def _calls_needed(self, owed: np.ndarray) -> int:
        """A rollout needs its steps from every copy. A replay needs only their sum."""
        if self._needs_rollout:
            return int(owed.max())
        return math.ceil((owed.sum() - self._surplus) / len(owed))

    def _reset_if_due(self) -> bool:
        """A vector's full reset bounds its record. True if it cut an episode as old as that."""
        actors, age = self._config.actors, self._calls - self._reset_at[0]
        # The next round may add two calls for each of its steps.
        if age < min(actors.reset_every, LONGEST_RECORD - 2 * actors.steps):
            return False
        latest = [rows.columns for rows in self._unwritten[-2:]]
        self._begin_episodes(list(range(self._envs.count)))
        return any((rows["t"][~rows["last"]] == age).any() for rows in latest)

    def _begin_episodes(self, copies: list[int]) -> None:
        self._episodes[copies] += 1
        self._reset_at[copies] = self._calls
        self._record(self._reset(copies))

    def _reset(self, copies: list[int]) -> Rows:
        seed, seeded = self._config.seed, copies[:1] if self._envs.is_vector else copies
        return self._envs.reset(
            {
                i: derive(seed, Stream.EPISODE, self._rings[i], int(self._episodes[i]))
                for i in seeded
            }
        )

    def _record(self, rows: Rows) -> None:
        self._player.see(rows)
        self._unwritten.append(rows)

    def _rebuild(self, state: ActorState) -> list[int]:
        """Replay each episode from its seed and actions. Returns the copies that end elsewhere."""
        envs, fields = self._envs, self._spec.fields
        lengths = np.where(
            (state.episodes >= 0) & (state.lengths <= LONGEST_RECORD), state.lengths, -1
        )
        names = [leaf.name for leaf in self._spec.leaves]
        latest = {k: np.zeros((envs.count, *fields[k].shape), fields[k].dtype) for k in names}
        actions = np.concatenate(state.actions) if state.actions else np.zeros(0)
        for back in range(lengths.max(), -1, -1):
            beginning = np.flatnonzero(lengths == back).tolist()
            pieces = [self._reset(beginning)] if beginning else []
            if back and len(envs.idle) < envs.count:
                pieces += envs.step(actions[-back].astype(fields["action"].dtype))
            for rows in pieces:
                self._player.see(rows)
                for name in names:
                    latest[name][rows.copies] = rows.columns[name]
            envs.finished.clear()
        self._player.carry[...] = state.carry
        is_lost = self._digests(latest) != state.digests
        is_lost[envs.idle] = True
        return np.flatnonzero(is_lost | (envs.is_vector and is_lost.any())).tolist()

    def _digests(self, columns: Arrays) -> np.ndarray:
        """Of the observation in each row."""
        parts = (columns[leaf.name].reshape(self._envs.count, -1) for leaf in self._spec.leaves)
        rows = np.concatenate([part.view("uint8") for part in parts], axis=1)
        return np.array([*map(zlib.crc32, rows)])

    def _write(self, actions: np.ndarray) -> ActorState:
        """Write the round's rows, and return the state that they leave."""
        (copies, columns), self._unwritten = join(self._unwritten), []
        counts = np.bincount(copies)
        if self._envs.is_vector:  # A full reset truncates the episodes that were open.
            t = columns["t"]
            columns["last"][:-1] |= (t[:-1] > 0) & (t[1:] == 0) & (copies[1:] == copies[:-1])
        newest = counts.cumsum() - 1
        digests = self._digests(
            {leaf.name: columns[leaf.name][newest] for leaf in self._spec.leaves}
        )
        if limit := self._config.reward_clip:
            columns["reward"] = columns["reward"].clip(-limit, limit)
        if self._config.replay.compress:  # Here, so that the lock is not held for it.
            for leaf in self._spec.of_kind("image", "recorded"):
                columns[leaf.name] = pack(columns[leaf.name])
        window = Window(self._heads, self._heads + counts)
        self._link.write(self._rings[0], window, columns)
        self._heads = window.heads
        return ActorState(
            heads=self._heads,
            episodes=self._episodes.copy(),
            lengths=self._calls - self._reset_at,
            digests=digests,
            carry=self._player.carry.copy(),
            actions=(actions,),
            calls=len(actions),
            surplus=self._surplus,
        )
