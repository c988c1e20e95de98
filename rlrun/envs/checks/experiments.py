"""Playing the same episodes again with other actions, to see what those actions change."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rlrun.data.spec import MASK, Arrays, Spec
from rlrun.envs.batch import EnvBatch

# Given a step's number, it lists the dimensions of the action that are drawn anew.
Change = Callable[[int], Sequence[int]]

_HOLDS = (1, 8, 40)  # For how many steps an episode keeps each random action, in turn.
_MOST_STEPS, _MOST_BYTES, _MOST_EPISODES = 4000, 200_000_000, 300
_LONGEST_EPISODE = 1250  # So that three fit, even if they would never end.
_SECONDS_TO_OBSERVE, _SECONDS_TO_COMPARE = 3.0, 12.0


class OutOfTime(Exception):
    """The experiments have used up their seconds."""


class Experiments:
    """Plays random `episodes` at first. Each is columns [rows, ...], and has its number as seed.

    Of a batched simulator, it follows the first environment.
    """

    def __init__(self, envs: EnvBatch, spec: Spec) -> None:
        self._envs, self._spec = envs, spec
        self._lasting = envs.lasting[0].read()
        self.episodes: list[Arrays] = []
        row_bytes = sum(field.nbytes for field in spec.fields.values())
        self.steps, most = 0, min(_MOST_STEPS, _MOST_BYTES // row_bytes)
        deadline = time.monotonic() + _SECONDS_TO_OBSERVE
        for seed in range(_MOST_EPISODES):
            rows = []
            for row in itertools.islice(self.play(seed), min(most, _LONGEST_EPISODE) + 1):
                rows.append(row)
                if is_late := len(rows) > 1 and time.monotonic() > deadline:
                    break
            self.episodes.append({name: np.array([x[name] for x in rows]) for name in rows[0]})
            self.steps += len(rows) - 1
            if is_late or self.steps >= most:
                break
        self._deadline = time.monotonic() + _SECONDS_TO_COMPARE

    def play(self, seed: int, change: Change = lambda _: ()) -> Iterator[Arrays]:
        """Yield the rows of one episode. Its seed decides its random actions too."""
        envs, action = self._envs, self._spec.action
        envs.abandon()
        envs.lasting[0].restore(self._lasting)
        rng, pieces = np.random.default_rng(seed), [envs.reset({0: seed})]
        mask = np.ones((envs.count, leaf.size), bool) if (leaf := self._spec.mask) else None
        for step in itertools.count():
            row = {name: values[0].copy() for name, values in pieces[0].columns.items()}
            yield row
            if row["last"]:
                return
            if mask is not None:
                for rows in pieces:
                    mask[rows.env_ids] = rows.columns[MASK]
            if step % _HOLDS[seed % len(_HOLDS)] == 0:
                values = rng.uniform(-1, 1, (2, envs.count, action.floats)).astype("float32")
                scores = rng.random((2, envs.count, sum(action.counts)))
            usual, other = (action.from_draws(values[n], scores[n], mask).copy() for n in (0, 1))
            changed = list(change(step))
            usual[:, changed] = other[:, changed]
            pieces = envs.step(usual)

    def differences(self, change: Change, episodes: int | None = None) -> Iterator[tuple[int, str]]:
        """Play the first `episodes` again, or all, with this change of their actions.

        Yield each step and column whose outcome is another than it was. A reset is step -1.
        """
        for seed, first in enumerate(self.episodes[:episodes]):
            for place, row in zip(range(len(first["t"])), self.play(seed, change), strict=False):
                if time.monotonic() > self._deadline:
                    raise OutOfTime
                for name in row:
                    if name != "action" and not np.array_equal(row[name], first[name][place]):
                        yield place - 1, name

    def without_effect(self, dimensions: list[int], ignored: str | None = None) -> list[int]:
        """Return those of the action's dimensions that change nothing but the `ignored` column.

        A difference shows within a few steps, but to find none takes all the episodes. Dimensions
        are therefore tried together, and only a group that has an effect is split.
        """
        if all(name == ignored for _, name in self.differences(lambda _: dimensions)):
            return dimensions
        half = len(dimensions) // 2
        groups = (dimensions[:half], dimensions[half:]) if half else ()
        return [dimension for group in groups for dimension in self.without_effect(group, ignored)]
