"""The checks that recorded rows pass before a run learns from them, whatever their source."""

import math
from dataclasses import replace

import numpy as np

from rlrun.data.columns import Leaf
from rlrun.data.spec import Arrays, Spec
from rlrun.errors import InputError
from rlrun.replay.chunks import Chunk
from rlrun.replay.frames import is_packed
from rlrun.replay.layout import OTHER_ENDINGS


class _Misfit(ValueError):
    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


class RowChecks:
    """Turns rows in the environment's terms into those of a run with this spec, or refuses them."""

    def __init__(self, spec: Spec, source: str) -> None:
        self._spec, self._source, self._episodes = spec, source, 0
        self.clipped_steps = 0  # Of those so far, the ones with an action out of bounds.

    def checked(self, chunk: Chunk, is_encoded: bool = False) -> Chunk:
        """Check and convert a chunk. If it `is_encoded`, its actions are already an algorithm's."""
        every = []
        for rows in chunk.rows:
            opens = rows["t"] == 0
            try:
                every.append(self._rows(rows, is_encoded))
            except _Misfit as misfit:
                episode = self._episodes + int(opens[1 : misfit.row + 1].sum())
                raise InputError(f"{self._source}, episode {episode}: {misfit}.") from None
            except ValueError as error:
                raise InputError(f"{self._source} does not fit: {error}.") from None
            self._episodes += int(opens[1:].sum()) + 1
        read = {k: field for k, field in self._spec.fields.items() if not is_packed(every[0][k])}
        return Chunk(chunk.fields | read, chunk.starts, every)

    def _rows(self, rows: Arrays, is_encoded: bool) -> Arrays:
        for name in OTHER_ENDINGS & rows.keys():
            if (rows[name].reshape(len(rows["t"]), -1).any(axis=1) & ~rows["last"]).any():
                raise ValueError(
                    f"its {name} are a plain field, at which no episode ends. Add the steps to a "
                    "new replay, with `terminated` and `truncated`"
                )
        reward = _column(rows, "reward", self._spec.reward_size)
        _refuse(~np.isfinite(reward), "reward holds NaN or infinity")
        actions = rows["action"] if is_encoded else self._actions(rows)
        if is_encoded and self._spec.action.continuous and self._spec.action.bounded:
            actions = actions.clip(-1, 1)  # As they were played.
        if self._spec.prev_actions:  # A policy that acts sees no action before an episode's first.
            actions = np.where(rows["t"][:, None] > 0, actions, self._spec.action.blank)
        leaves = {x.name: _observed(x, rows) for x in self._spec.leaves + self._spec.outcomes}
        return rows | leaves | {"action": actions, "reward": reward.astype("float32")}

    def _actions(self, rows: Arrays) -> np.ndarray:
        action, is_step = self._spec.action, rows["t"][:, None] > 0
        columns, is_clipped = {}, np.zeros(len(is_step), bool)
        for piece in action.pieces:
            values = _column(rows, piece.name, piece.size)
            within = values.clip(piece.low, piece.high)
            columns[piece.name] = np.where(is_step, within, values)
            wrong = is_step & (
                ~np.isfinite(values) if piece.continuous else values != within.round()
            )
            if wrong.any():
                _refuse(wrong, f"{piece.name} holds {values[wrong][0]}, which its space does not")
            is_clipped |= (is_step & (values != within)).any(axis=1)
        self.clipped_steps += int(is_clipped.sum())
        return action.from_columns(columns)


def _column(rows: Arrays, name: str, size: int) -> np.ndarray:
    if name not in rows or math.prod(rows[name].shape[1:]) != size:
        raise ValueError(f"its {name}s should have {size} values each")
    return rows[name].reshape(-1, size)


def _observed(leaf: Leaf, rows: Arrays) -> np.ndarray:
    if leaf.name not in rows:
        raise ValueError(f"its {leaf.name} is missing, and {leaf.dtype} {leaf.shape} is needed")
    if is_packed(values := rows[leaf.name]):
        return values
    values = replace(leaf, path=None).read(None, rows, values.shape[:1])
    if misfit := leaf.first_misfit(values):
        raise _Misfit(misfit[0], misfit[1].removeprefix("gave "))
    return values


def _refuse(wrong: np.ndarray, problem: str) -> None:
    if wrong.any():
        raise _Misfit(int(wrong.any(axis=1).argmax()), problem)
