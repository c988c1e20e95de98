"""Beginning an actor's episodes from their seeds, and rebuilding them in another process."""

import zlib
from bisect import bisect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlrun.data.spec import Arrays
from rlrun.data.values import freeze, thaw
from rlrun.envs.batch import EnvBatch, Episode, Rows
from rlrun.envs.task import Task
from rlrun.envs.vector import Vector
from rlrun.seeds import Stream, derive
from rlrun.store.actor_state import LONGEST_RECORD, ActorState, EnvCall, EnvSnapshot

_ADD_STATE = "If something outlives its episodes, give it state_dict() and load_state_dict(state)."


class _Start(NamedTuple):
    call: int
    lasting: list[Any]  # What outlives episodes, as it was just before.
    calls_made: int  # How many of the environment calls had been made by then.


class Episodes:
    """Knows where each environment's episode began. For a vector, that is its last full reset."""

    def __init__(
        self,
        task: Task,
        envs: EnvBatch,
        rings: range,
        state: ActorState,
        env_calls: Sequence[EnvCall],
    ) -> None:
        self._task, self._envs, self._rings = task, envs, rings
        self._numbers, self.calls = state.episodes.copy(), 0
        self._seeded = range(1 if envs.is_vector else envs.count)
        self._starts = [_Start(0, [], 0) for _ in self._seeded]
        self._env_calls, self._calls_made = list(env_calls), [0 for _ in self._seeded]
        self._call_ages: list[int] = []
        self._before: dict[int, tuple[_Start, Episode]] = {}  # The episode that each last finished.
        self.inexactness: str | None = None  # Why the run is no longer exact.
        self.doubt: str | None = None

    def age(self, env_id: int) -> int:
        return self.calls - self._starts[env_id].call

    def take(self, env_calls: Sequence[EnvCall]) -> None:
        """Queue calls for each environment's next episode. A vector gets them at once."""
        self._env_calls += env_calls
        if env_calls and self._envs.is_vector:
            self._call_ages += [self.age(0)] * len(env_calls)
            self._make_env_calls(0, len(self._env_calls))

    def begin(self, env_ids: list[int]) -> Rows:
        self._before.update(
            (env_id, (self._starts[env_id], episode))
            for env_id, episode in self._envs.finished[-len(env_ids) :]
            if env_id in env_ids and not self._envs.is_vector
        )
        self._numbers[env_ids] += 1
        for env_id in env_ids[:1] if self._envs.is_vector else env_ids:
            self._make_env_calls(env_id, len(self._env_calls))
        self._call_ages = []
        return self._reset(env_ids)

    def state(
        self, heads: np.ndarray, newest: Arrays, carry: np.ndarray, actions: np.ndarray
    ) -> ActorState:
        """Return the actor's state.

        A new episode would show no fault, so the one before stands in.
        """
        numbers, snapshots, lengths = self._numbers.copy(), [], np.zeros_like(self._numbers)
        for env_id, summary in enumerate(self._envs.summaries(np.array(self._seeded))):
            start, has_ended = self._starts[env_id], False
            if (
                not self.age(env_id)
                and env_id in self._before
                and not self._task.config.env_exclusive
            ):
                earlier, finished = self._before[env_id]
                if has_ended := self.calls - earlier.call <= LONGEST_RECORD:
                    start, summary, numbers[env_id] = earlier, finished, numbers[env_id] - 1
            lengths[env_id:] = self.calls - start.call
            snapshots.append(
                EnvSnapshot(
                    start.lasting,
                    _timeless(summary),
                    has_ended,
                    start.calls_made,
                    [*self._call_ages],
                )
            )
        digests = self._digests(newest)
        return ActorState(
            heads, numbers, lengths, digests, carry, (actions,), len(actions), snapshots
        )

    def saved(
        self, heads: np.ndarray, seen: Arrays, carry: np.ndarray, actions: np.ndarray
    ) -> ActorState:
        """Return the state of an actor whose simulator is saved whole. It needs no record."""
        assert isinstance(self._envs, Vector)
        whole, zeros = [self._envs.save(), freeze(seen, "The frames")], np.zeros_like(self._numbers)
        snapshot = EnvSnapshot(
            self._envs.lasting[0].read(), {}, False, self._calls_made[0], (), whole
        )
        return ActorState(
            heads, self._numbers.copy(), zeros, zeros, carry, (actions[:1],), 1, [snapshot]
        )

    def load(self, snapshot: EnvSnapshot) -> Arrays:
        """Continue from what `saved` gave, and return the policy's frames."""
        envs = self._envs
        assert isinstance(envs, Vector)
        envs.reset({0: derive(self._task.config.seed, Stream.PROBE)})
        self._make_env_calls(0, snapshot.calls_made)
        envs.lasting[0].restore(snapshot.lasting)
        envs.load(snapshot.whole[0])
        return thaw(snapshot.whole[1])

    def rebuild(self, state: ActorState, see: Callable[[Rows], None]) -> list[int]:
        """Replay each episode from its seed and actions.

        Return the environments that end elsewhere.
        """
        envs, spec = self._envs, self._task.spec
        newest = {
            leaf.name: np.zeros((envs.count, *leaf.shape), leaf.dtype) for leaf in spec.leaves
        }

        def take_in(*pieces: Rows) -> None:
            for rows in pieces:
                see(rows)
                for name, values in newest.items():
                    values[rows.env_ids] = rows.columns[name]

        for env_id, snapshot in enumerate(state.snapshots):
            if snapshot.calls_made:  # They followed an episode, and may need what a reset sets up.
                envs.reset({env_id: derive(self._task.config.seed, Stream.PROBE)})
                envs.abandon()
            self._make_env_calls(env_id, snapshot.calls_made)
            envs.lasting[env_id].restore(snapshot.lasting)
            self._call_ages = list(snapshot.call_ages)
        is_kept = (state.episodes >= 0) & (state.lengths <= LONGEST_RECORD)
        lengths = np.where(is_kept, state.lengths, -1)
        actions = np.concatenate(state.actions) if state.actions else np.zeros(0)
        for back in range(lengths.max(), -1, -1):
            self.calls = -back
            if beginning := np.flatnonzero(lengths == back).tolist():
                take_in(self._reset(beginning))
            if self._call_ages:
                self._make_env_calls(
                    0, self._starts[0].calls_made + bisect(self._call_ages, self.age(0))
                )
            if back and len(envs.idle) < envs.count:
                take_in(*envs.step(actions[-back].astype(spec.action.blank.dtype)))
            if envs.is_vector:
                envs.finished.clear()
        for env_id, snapshot in enumerate(state.snapshots):
            self._compare(snapshot.summary, _timeless(envs.summary(env_id)))
        for env_id in [
            env_id for env_id, snapshot in enumerate(state.snapshots) if snapshot.has_ended
        ]:
            take_in(self.begin([env_id]))
        envs.finished.clear()
        is_lost = self._digests(newest) != state.digests
        is_lost[envs.idle] = True
        lost = np.flatnonzero(is_lost | (envs.is_vector and is_lost.any())).tolist()
        if (state.episodes[lost] >= 0).any():
            self.inexactness = (
                "An episode could not be rebuilt from its seed and actions, and was closed as "
                f"truncated. {_ADD_STATE}"
            )
        return lost

    def _make_env_calls(self, env_id: int, count: int) -> None:
        for env_call in self._env_calls[self._calls_made[env_id] : count]:
            self._envs.call(env_id, env_call.method, *thaw(env_call.arguments))
            self._calls_made[env_id] += 1

    def _compare(self, was: Episode, now: Episode) -> None:
        """Compare a rebuilt episode with the original.

        `info` may hold a clock, so it is only a doubt.
        """
        for key in [key for key in was if was[key] != now.get(key)]:
            text = f"had {key}={now.get(key)} where it had {was[key]}. {_ADD_STATE}"
            if key in ("return", "length"):
                self.inexactness = f"A rebuilt episode {text}"
            else:
                self.doubt = f"The info of a rebuilt episode {text}"

    def _reset(self, env_ids: list[int]) -> Rows:
        seeds, seed = {}, self._task.config.seed
        for env_id in env_ids[:1] if self._envs.is_vector else env_ids:
            self._starts[env_id] = _Start(
                self.calls, self._envs.lasting[env_id].read(), self._calls_made[env_id]
            )
            seeds[env_id] = derive(
                seed, Stream.EPISODE, self._rings[env_id], int(self._numbers[env_id])
            )
        return self._envs.reset(seeds)

    def _digests(self, columns: Arrays) -> np.ndarray:
        """Return a checksum of the observation in each row."""
        parts = (
            columns[leaf.name].reshape(self._envs.count, -1) for leaf in self._task.spec.leaves
        )
        rows = np.concatenate([part.view("uint8") for part in parts], axis=1)
        return np.array([*map(zlib.crc32, rows)])


def _timeless(summary: Episode) -> Episode:
    return {key: value for key, value in summary.items() if key != "duration"}
