"""The fields of a stand-alone replay, and turning a user's steps into its rows."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.data.columns import Field
from rlrun.data.spec import Arrays
from rlrun.errors import InputError, suggest
from rlrun.replay.rings import BOOKKEEPING
from rlrun.trees import flatten

NEXT = "next_"
FLAGS = ("terminated", "truncated")
# What other libraries call those. As plain fields they would end no episode.
OTHER_ENDINGS = {"done", "dones", "terminals", "termination", "terminations", "is_terminal"}
OTHER_ENDINGS |= {"timeout", "timeouts", "truncation", "truncations", "terminateds", "truncateds"}
_RESERVED = {*BOOKKEEPING, "discount", "weight", "id"}


def to_columns(values: Mapping[str, Any]) -> Arrays:
    """Flatten nested values into numeric arrays."""
    columns = {}
    for name, value in flatten(values, separator="/").items():
        try:
            columns[name] = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        except ValueError as error:
            raise InputError(f"{name} is not an array: {error}") from None
        if columns[name].dtype.kind not in "biuf":
            raise InputError(f"{name} must hold numbers or booleans, not {columns[name].dtype}.")
    return columns


@dataclass(frozen=True)
class Layout:
    fields: dict[str, Field]
    observed: tuple[str, ...]  # Fields that a step gives twice, as NAME and as next_NAME.

    @classmethod
    def declare(cls, declared: Mapping[str, Any]) -> "Layout":
        """Make a layout from (shape, dtype) pairs."""
        fields = {}
        for name in sorted(OTHER_ENDINGS & declared.keys()):
            if (
                "truncated" if name.startswith(("time", "trunc")) else "terminated"
            ) not in declared:
                raise InputError(
                    f"Say how an episode ended with `terminated` and `truncated`, not `{name}`."
                )
        for name, value in flatten(declared, separator="/").items():
            try:
                shape, dtype = value
                fields[name] = Field(np.broadcast_shapes(shape), np.dtype(dtype).name)
            except (TypeError, ValueError):
                raise InputError(f"Declare {name} as (shape, dtype), not as {value!r}.") from None
        observed = tuple(
            k for k in fields if k.split("/")[0] == "observation" or NEXT + k in fields
        )
        if not observed:
            raise InputError("A step needs an `observation` and a `next_observation`.")
        if reserved := _RESERVED & fields.keys():
            raise InputError(f"The replay uses the name {reserved.pop()} itself. Choose another.")
        implied = {*FLAGS, *(NEXT + name for name in observed)}
        fields = {name: field for name, field in fields.items() if name not in implied}
        return cls({"reward": Field((), "float32")} | fields, observed)

    @classmethod
    def infer(cls, steps: Arrays) -> "Layout":
        declared = {name: (values.shape[1:], values.dtype) for name, values in steps.items()}
        if "reward" in steps and steps["reward"].dtype.kind != "f":
            # A first 0 is no promise.
            declared["reward"] = (steps["reward"].shape[1:], np.dtype("float32"))
        return cls.declare(declared)

    def check(self, steps: Arrays) -> Arrays:
        """Cast steps [count, ...] to every field's type, or raise an error that says why not."""
        flags = dict.fromkeys(FLAGS, Field((), "bool"))
        wanted = self.fields | {NEXT + name: self.fields[name] for name in self.observed} | flags
        for name in steps.keys() - wanted.keys():
            raise InputError(f"The replay has no field {name}. {suggest(name, wanted)}")
        for name in wanted.keys() - steps.keys() - flags.keys():
            raise InputError(f"The step lacks {name}.")
        count = steps["reward"].shape[:1]
        checked = {}
        for name, (shape, dtype) in wanted.items():
            given = steps.get(name, np.zeros(count, bool))
            if given.shape != (*count, *shape) or not count:
                raise InputError(f"{name} should have shape {(*count, *shape)}, not {given.shape}.")
            checked[name] = given.astype(dtype, copy=False)
            if not dtype.startswith("float") and not np.array_equal(checked[name], given):
                raise InputError(f"{name} is stored as {dtype}, which cannot hold {given}.")
        return checked

    def to_rows(self, steps: Arrays, previous: Arrays | None) -> Arrays:
        """Turn checked steps into rows.

        `previous` is the ring's newest row, if its episode is open. A step opens an episode after
        an ending, and wherever its observation is not the one that the step before led to.
        """
        count, last = len(steps["reward"]), steps["terminated"] | steps["truncated"]
        opens = np.concatenate([[previous is None], last[:-1]])
        for name in self.observed:
            seen = steps[name]
            led_to = np.concatenate(
                [previous[name] if previous else seen[:1], steps[NEXT + name][:-1]]
            )
            opens |= ((seen != led_to) & (seen == seen)).reshape(count, -1).any(axis=1)
        places = np.arange(count) + opens.cumsum()
        first_places, total = places[opens] - 1, places[-1] + 1
        columns = self.fields | {"last": BOOKKEEPING["last"], "terminal": BOOKKEEPING["terminal"]}
        values = steps | {"last": last, "terminal": steps["terminated"]}
        rows = {name: np.zeros((total, *shape), dtype) for name, (shape, dtype) in columns.items()}
        for name in columns:
            rows[name][places] = values.get(NEXT + name if name in self.observed else name)
        for name in self.observed:
            rows[name][first_places] = steps[name][opens]
        starts = np.full(total, -1 - previous["t"][0] if previous else 0)
        starts[first_places] = first_places
        t = np.arange(total) - np.maximum.accumulate(starts)
        return rows | {"t": t, "time": np.full(total, time.time())}
