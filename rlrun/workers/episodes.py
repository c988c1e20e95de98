"""Beginning an actor's episodes from their seeds, and rebuilding them in another process."""

import zlib
from bisect import bisect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlrun.core.seeds import Stream, derive
from rlrun.core.spec import Arrays
from rlrun.core.values import thaw
from rlrun.envs.batch import EnvBatch, Episode, Rows
from rlrun.envs.task import Task
from rlrun.store.actor_state import LONGEST_RECORD, ActorState, Order, Witness

_ADD_STATE = "If something outlives its episodes, give it state_dict() and load_state_dict(state)."


class _Start(NamedTuple):
    call: int
    lasting: list[Any]  # What outlives episodes, as it was just before.
    obeyed: int  # Orders by then.


class Episodes:
    """Where each copy's episode began. For a vector, that is its last full reset."""

    def __init__(
        self, task: Task, envs: EnvBatch, rings: range, state: ActorState, orders: Sequence[Order]
    ) -> None:
        self._task, self._envs, self._rings = task, envs, rings
        self._numbers, self.calls = state.episodes.copy(), 0
        self._seeded = range(1 if envs.is_vector else envs.count)
        self._starts = [_Start(0, [], 0) for _ in self._seeded]
        self._orders, self._obeyed = list(orders), [0 for _ in self._seeded]
        self._order_ages: list[int] = []
        self._before: dict[int, tuple[_Start, Episode]] = {}  # The episode that each last finished.
        self.loss: str | None = None  # Why the run is no longer exact.
        self.doubt: str | None = None

    def age(self, copy: int) -> int:
        return self.calls - self._starts[copy].call

    def take(self, orders: Sequence[Order]) -> None:
        """Each copy gets them before its next episode. A vector, whose copies reset alone, now."""
        self._orders += orders
        if orders and self._envs.is_vector:
            self._order_ages += [self.age(0)] * len(orders)
            self._obey(0, len(self._orders))

    def begin(self, copies: list[int]) -> Rows:
        self._before.update(
            (copy, (self._starts[copy], episode))
            for copy, episode in self._envs.finished[-len(copies) :]
            if copy in copies and not self._envs.is_vector
        )
        self._numbers[copies] += 1
        for copy in copies[:1] if self._envs.is_vector else copies:
            self._obey(copy, len(self._orders))
        self._order_ages = []
        return self._reset(copies)

    def state(
        self, heads: np.ndarray, newest: Arrays, carry: np.ndarray, actions: np.ndarray
    ) -> ActorState:
        """An episode that has just begun would show no difference, so the one before stands in."""
        numbers, witnesses, lengths = self._numbers.copy(), [], np.zeros_like(self._numbers)
        for copy in self._seeded:
            start, summary, has_ended = self._starts[copy], self._envs.summary(copy), False
            if not self.age(copy) and copy in self._before and not self._task.config.env_exclusive:
                earlier, finished = self._before[copy]
                if has_ended := self.calls - earlier.call <= LONGEST_RECORD:
                    start, summary, numbers[copy] = earlier, finished, numbers[copy] - 1
            lengths[copy:] = self.calls - start.call
            witnesses.append(
                Witness(
                    start.lasting, _timeless(summary), has_ended, start.obeyed, [*self._order_ages]
                )
            )
        digests = self._digests(newest)
        return ActorState(
            heads, numbers, lengths, digests, carry, (actions,), len(actions), witnesses
        )

    def rebuild(self, state: ActorState, see: Callable[[Rows], None]) -> list[int]:
        """Replay each episode from its seed and actions. Returns the copies that end elsewhere."""
        envs, spec = self._envs, self._task.spec
        newest = {
            leaf.name: np.zeros((envs.count, *leaf.shape), leaf.dtype) for leaf in spec.leaves
        }

        def take_in(*pieces: Rows) -> None:
            for rows in pieces:
                see(rows)
                for name, values in newest.items():
                    values[rows.copies] = rows.columns[name]

        for copy, witness in enumerate(state.witnesses):
            if witness.obeyed:  # They followed an episode, and may need what a reset sets up.
                envs.reset({copy: derive(self._task.config.seed, Stream.PROBE)})
                envs.abandon()
            self._obey(copy, witness.obeyed)
            envs.lasting[copy].restore(witness.lasting)
            self._order_ages = list(witness.order_ages)
        is_kept = (state.episodes >= 0) & (state.lengths <= LONGEST_RECORD)
        lengths = np.where(is_kept, state.lengths, -1)
        actions = np.concatenate(state.actions) if state.actions else np.zeros(0)
        for back in range(lengths.max(), -1, -1):
            self.calls = -back
            if beginning := np.flatnonzero(lengths == back).tolist():
                take_in(self._reset(beginning))
            if self._order_ages:
                self._obey(0, self._starts[0].obeyed + bisect(self._order_ages, self.age(0)))
            if back and len(envs.idle) < envs.count:
                take_in(*envs.step(actions[-back].astype(spec.action.blank.dtype)))
            if envs.is_vector:
                envs.finished.clear()
        for copy, witness in enumerate(state.witnesses):
            self._compare(witness.summary, _timeless(envs.summary(copy)))
        for copy in [copy for copy, witness in enumerate(state.witnesses) if witness.has_ended]:
            take_in(self.begin([copy]))
        envs.finished.clear()
        is_lost = self._digests(newest) != state.digests
        is_lost[envs.idle] = True
        lost = np.flatnonzero(is_lost | (envs.is_vector and is_lost.any())).tolist()
        if (state.episodes[lost] >= 0).any():
            self.loss = (
                "An episode could not be rebuilt from its seed and actions, and was closed as "
                f"truncated. {_ADD_STATE}"
            )
        return lost

    def _obey(self, copy: int, count: int) -> None:
        for order in self._orders[self._obeyed[copy] : count]:
            self._envs.call(copy, order.method, *thaw(order.arguments))
            self._obeyed[copy] += 1

    def _compare(self, was: Episode, now: Episode) -> None:
        """`info` may hold a clock, so it raises only a doubt."""
        for key in [key for key in was if was[key] != now.get(key)]:
            text = f"had {key}={now.get(key)} where it had {was[key]}. {_ADD_STATE}"
            if key in ("return", "length"):
                self.loss = f"A rebuilt episode {text}"
            else:
                self.doubt = f"The info of a rebuilt episode {text}"

    def _reset(self, copies: list[int]) -> Rows:
        seeds, seed = {}, self._task.config.seed
        for copy in copies[:1] if self._envs.is_vector else copies:
            self._starts[copy] = _Start(
                self.calls, self._envs.lasting[copy].read(), self._obeyed[copy]
            )
            seeds[copy] = derive(seed, Stream.EPISODE, self._rings[copy], int(self._numbers[copy]))
        return self._envs.reset(seeds)

    def _digests(self, columns: Arrays) -> np.ndarray:
        """Of the observation in each row."""
        parts = (
            columns[leaf.name].reshape(self._envs.count, -1) for leaf in self._task.spec.leaves
        )
        rows = np.concatenate([part.view("uint8") for part in parts], axis=1)
        return np.array([*map(zlib.crc32, rows)])


def _timeless(summary: Episode) -> Episode:
    return {key: value for key, value in summary.items() if key != "duration"}
