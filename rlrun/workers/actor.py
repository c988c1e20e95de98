"""The one actor loop."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rlrun.compile.recording import Unrecordable
from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config, OnPolicyConfig
from rlrun.data.agents import game_score, stored_images
from rlrun.data.spec import MASK, Arrays
from rlrun.envs.batch import Episode, Rows, join
from rlrun.envs.checks.cautions import SEVERAL
from rlrun.envs.opening import open_batch
from rlrun.envs.task import Task
from rlrun.errors import InputError, RunError, summarize
from rlrun.nets.pink_noise import PinkNoise
from rlrun.policy.team import Team, player_for
from rlrun.replay.frames import pack
from rlrun.replay.rings import Window
from rlrun.seeds import Stream, derive, generator, seed_globals
from rlrun.store.actor_state import LONGEST_RECORD, ActorState, EnvCall
from rlrun.system.heartbeat import Heartbeat
from rlrun.trees import Tree
from rlrun.workers.episodes import Episodes
from rlrun.workers.exchange import Link
from rlrun.workers.exploration import Exploration

POOL_SCORE = "pool_score"
_LARGEST_FLOAT = float(np.finfo("float32").max)


class Report(NamedTuple):
    state: ActorState  # With this round's actions only.
    episodes: list[Episode]
    seconds: dict[str, float]
    inexactness: str | None  # Why the run is no longer exact.
    notices: list[str]
    rows: tuple[int, Window, Arrays] | None = None  # From a remote actor, for `Link.write`.


class Actor:
    """Plays `actors.envs` environments, a round at a time, from `state` on.

    `env_calls` are the callbacks' calls of earlier rounds. Each later one comes with its round.
    """

    def __init__(
        self,
        heartbeat: Heartbeat,
        link: Link,
        task: Task,
        schedule: Schedule,
        index: int,
        state: ActorState,
        env_calls: Sequence[EnvCall] = (),
    ) -> None:
        self._link, self._schedule, self._index = link, schedule, index
        self._config, self._spec, config = task.config, task.spec, task.config
        count = config.actors.envs
        self._rings = range(index * count, (index + 1) * count)
        seeds = [derive(config.seed, Stream.CONSTRUCTION, ring) for ring in self._rings]
        self._player = player_for(task, count, task if config.self_play.has_pool else None, True)
        if isinstance(self._player, Team) and config.self_play.has_pool:
            self._player.opposed[...] = _pool_seats(config)[self._rings]
        try:
            self._envs = open_batch(task, seeds, heartbeat, first_index=self._rings[0])
        except InputError as error:  # It could be built alone.
            raise InputError(f"{error} {SEVERAL}") from None
        self._episodes = Episodes(task, self._envs, self._rings, state, env_calls)
        self._heads, self._surplus, self._unwritten = state.heads, state.surplus, list[Rows]()
        self._is_compiled, self._network_state = False, state.network
        self._needs_rollout = isinstance(config.algo, OnPolicyConfig)
        self._exploration = Exploration(config, index, state.is_noise_white)
        try:
            lost = self._restore(state)
            self._player.carry[...] = state.carry
            if isinstance(self._player, Team):
                self._player.forget_rows()  # Those of rebuilt episodes have been written.
            if lost:
                self._record(self._episodes.begin(lost))
        except BaseException:
            self.close()
            raise

    def step(
        self,
        round_: int,
        compiled: bool = False,
        env_calls: Sequence[EnvCall] = (),
        retuned: Tree | None = None,
        opponent: Arrays | None = None,
    ) -> Report:
        """Collect a round with the weights that the schedule names, and write its rows.

        `retuned` has the algorithm's values for this round, if the run has changed any.
        `opponent` has the weights that self-play has drawn for it.
        """
        if retuned and (config := self._config.retuned(retuned)) is not self._config:
            self._player = self._player.retuned(config)
            self._config, self._is_compiled = config, False
        if compiled and not self._is_compiled:
            self._compile()
        started, envs = time.perf_counter(), self._envs
        weights = self._link.weights(self._schedule.version(round_))
        self._player.load(weights, self._network_state)
        if isinstance(self._player, Team) and opponent:
            self._player.load_opponent(opponent)
        taken: list[np.ndarray] = []
        if envs.saves_whole:  # Its state has none of the global generators, on which it may draw.
            seed_globals(derive(self._config.seed, Stream.SIMULATOR, self._index, round_), False)
        try:
            self._episodes.take(env_calls)
            with self._player.in_use():
                inference = self._collect(round_, taken)
                self._network_state = self._player.read_own(weights)
            notices = self._reset_if_due() if envs.is_vector and not envs.saves_whole else []
        except RunError as error:
            calls = min(len(taken), self._config.actors.steps)
            run_step = round_ * self._schedule.round_steps + calls * self._schedule.envs
            raise RunError(f"{error} That was step {run_step} of the run.") from None
        state, about_noise = self._write(np.array(taken, self._spec.action.compact_dtype))
        episodes, envs.finished = [self._scored(*finished) for finished in envs.finished], []
        notices += filter(None, [self._episodes.doubt, *about_noise])
        seconds = {"inference": inference, "environment": time.perf_counter() - started - inference}
        return Report(state, episodes, seconds, self._episodes.inexactness, notices)

    def close(self) -> None:
        self._envs.close()

    def _scored(self, env_id: int, episode: Episode) -> Episode:
        """Add the outcome of a game against the pool."""
        if isinstance(self._player, Team) and (opposed := self._player.opposed[env_id]).any():
            return episode | {POOL_SCORE: game_score(self._spec, episode, opposed)[1]}
        return episode

    def _restore(self, state: ActorState) -> list[int]:
        """Bring back the episodes under way, and return the environments whose episode is lost."""
        if not (state.snapshots and state.snapshots[0].whole):
            return self._episodes.rebuild(state, self._player.see)
        if not self._envs.saves_whole:
            raise InputError(
                "The run saved its simulator whole, and that no longer has load_state."
            )
        for name, frames in self._episodes.load(state.snapshots[0]).items():
            self._player.seen[name][...] = frames
        return []

    def _compile(self) -> None:
        self._is_compiled = True
        try:
            self._player.compile()
        except Unrecordable:  # As it would be every time.
            pass
        except (RuntimeError, OSError) as error:
            self._episodes.inexactness = (
                f"An actor runs uncompiled: {summarize(error).splitlines()[0]}"
            )

    def _collect(self, round_: int, taken: list[np.ndarray]) -> float:
        """Add each call's actions to `taken`, and return the seconds that choosing them took."""
        rng = generator(self._config.seed, Stream.ACTOR, self._index, round_)
        envs, player, inference = self._envs, self._player, 0.0
        # A policy that starts from another run's weights explores better than chance does.
        is_random = self._schedule.is_warmup(round_) and not self._config.init_from
        pink = self._exploration.pink(is_random)
        draw: Callable[[], np.ndarray] = player.sample(rng, pink).__next__
        if is_random:
            mask = player.seen[MASK][:, 0] if MASK in player.seen else None
            draw = functools.partial(self._random_actions, rng, pink, mask)

        def choose() -> np.ndarray:
            nonlocal inference
            before = time.perf_counter()
            if pink:
                pink.move_to(round_ * self._config.actors.steps + len(taken))
            taken.append(draw())
            inference += time.perf_counter() - before
            return taken[-1]

        owed, first_call = np.full(envs.count, self._config.actors.steps), self._episodes.calls
        while (calls := self._calls_needed(owed)) > 0:
            owed -= calls
            goal = len(taken) + calls
            while len(taken) < goal:
                self._unwritten += (pieces := envs.play(choose, player.see, goal - len(taken)))
                self._episodes.calls = first_call + len(taken)
                if pieces[0].opens or len(pieces[0].env_ids) < envs.count:
                    owed[pieces[-1].env_ids] += 1  # They spent the call on a reset.
                if envs.idle:
                    self._record(self._episodes.begin(envs.idle))
        self._surplus = 0 if self._needs_rollout else self._surplus - int(owed.sum())
        return inference

    def _random_actions(
        self, rng: np.random.Generator, pink: PinkNoise | None, mask: np.ndarray | None
    ) -> np.ndarray:
        action, count = self._spec.action, self._envs.count
        if not pink:
            return action.sample(rng, count, mask)
        values = (pink.normal((count, action.floats)) / math.sqrt(2)).erf()  # Uniform within ±1.
        scores = pink.take("uniform", (count, sum(action.counts)))
        return action.from_draws(values.numpy(), scores.astype(float), mask)

    def _calls_needed(self, owed: np.ndarray) -> int:
        """Count the calls still needed.

        A rollout needs each environment's steps, a replay their sum.
        """
        if self._needs_rollout:
            return int(owed.max())
        return math.ceil((owed.sum() - self._surplus) / len(owed))

    def _reset_if_due(self) -> list[str]:
        """Reset a vector whole, to bound what a resume replays.

        Give notice if an episode is cut.
        """
        actors, age = self._config.actors, self._episodes.age(0)
        # The next round may add two calls for each of its steps.
        if age < min(actors.reset_every, LONGEST_RECORD - 2 * actors.steps):
            return []
        latest = [rows.columns for rows in self._unwritten[-2:]]
        self._record(self._episodes.begin(list(range(self._envs.count))))
        if not any((rows["t"][~rows["last"]] == age).any() for rows in latest):
            return []
        return [
            f"An episode was cut short after {actors.reset_every:,} steps, where a batched "
            "simulator is reset whole. For longer ones, raise actors.reset_every."
        ]

    def _record(self, rows: Rows) -> None:
        self._player.see(rows)
        self._unwritten.append(rows)

    def _write(self, actions: np.ndarray) -> tuple[ActorState, list[str]]:
        """Write the round's rows. Return the state that they leave, and any notices."""
        (env_ids, columns), self._unwritten = join(self._unwritten), []
        counts = np.bincount(env_ids)
        if self._envs.is_vector:  # A full reset truncates the episodes that were open.
            t = columns["t"]
            columns["last"][:-1] |= (t[:-1] > 0) & (t[1:] == 0) & (env_ids[1:] == env_ids[:-1])
        newest = {x.name: columns[x.name][counts.cumsum() - 1] for x in self._spec.leaves}
        if isinstance(self._player, Team):
            rings, columns = self._player.take_rows()
            counts = np.bincount(rings, minlength=len(self._heads))
        notices = self._exploration.observe(columns)
        if limit := self._config.reward_clip:
            columns["reward"] = columns["reward"].clip(-limit, limit)
        if np.abs(columns["reward"]).max(initial=0) > _LARGEST_FLOAT:
            raise RunError("The environment gave a reward that is too large for float32.")
        if self._config.replay.compress:  # Here, so that the lock is not held for it.
            columns |= {name: pack(columns[name]) for name in stored_images(self._spec)}
        window = Window(self._heads, self._heads + counts)
        self._link.write(self._index * len(counts), window, columns)
        self._heads = window.heads
        if self._envs.saves_whole:
            state = self._episodes.saved(
                self._heads, self._player.seen, self._player.carry.copy(), actions
            )
        else:
            state = self._episodes.state(self._heads, newest, self._player.carry.copy(), actions)
        state = dataclasses.replace(state, surplus=self._surplus, network=self._network_state)
        return dataclasses.replace(state, is_noise_white=self._exploration.is_white), notices


def _pool_seats(config: Config) -> np.ndarray:
    """Return the seats [envs, 2] that the pool's opponent takes: each in turn, evenly spread."""
    envs = config.actors.count * config.actors.envs
    games, seats = np.arange(config.self_play.pool_games(envs)), np.zeros((envs, 2), bool)
    seats[games * envs // len(games), games % 2] = True
    return seats
