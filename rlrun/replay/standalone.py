"""`rlrun.Replay`: training's rings and sampler, for a loop of your own."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils._pytree import tree_map

from rlrun.config.fields import setting
from rlrun.config.schema import ReplayConfig, Strategy
from rlrun.config.validation import parse
from rlrun.data.columns import Field
from rlrun.data.spec import Arrays
from rlrun.errors import InputError
from rlrun.formats import storage
from rlrun.replay.chunks import Chunk
from rlrun.replay.frames import unpack
from rlrun.replay.hindsight import Hindsight, check_goals
from rlrun.replay.layout import NEXT, Layout, to_columns
from rlrun.replay.priorities import Priorities, importance_weights, sequence_errors
from rlrun.replay.rings import BOOKKEEPING, Rings, Window
from rlrun.replay.sampler import Sampler, steps_left
from rlrun.system.shared_memory import SharedArrays
from rlrun.trees import Tree, nest, to_tree

Sample = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class _Options(ReplayConfig):
    n_step: int = setting(1, "Rewards summed before bootstrapping", at_least=1, at_most=10_000)
    writers: int = setting(1, "Independent streams of steps", at_least=1)
    gamma: float = setting(0.99, "Discount", at_least=0, at_most=1)
    frame_stack: int = setting(1, "Observations in a stack", at_least=1)


class Replay:
    """Experience in shared memory. Once its fields are known, it can be handed to other processes.

    `capacity` counts observations, of which an episode has one more than it has steps, and is split
    evenly among `writers`. `fields` maps names to (shape, dtype); without it, the first step sets
    them. `her` needs the `goal_env` whose functions recompute rewards.
    """

    def __init__(
        self,
        capacity: int,
        fields: Mapping[str, Any] | None = None,
        *,
        writers: int = 1,
        n_step: int = 1,
        gamma: float = 0.99,
        frame_stack: int = 1,
        prioritized: bool = False,
        alpha: float = 0.6,
        her: Strategy | None = None,
        her_goals: int = 4,
        goal_env: Any = None,
        compress: bool = False,
        seed: int | None = None,
        sequence: int | None = None,
        burn_in: int | None = None,
    ) -> None:
        given: Tree = {"capacity": capacity, "writers": writers, "n_step": n_step, "gamma": gamma}
        given |= {"frame_stack": frame_stack, "prioritized": prioritized, "alpha": alpha}
        given |= {"her": her, "her_goals": her_goals, "compress": compress}
        self._options = parse(_Options, given | {"sequence": sequence, "burn_in": burn_in})
        if burn_in and not sequence:
            raise InputError("burn_in is for sequences. Give their length as `sequence`.")
        if her and sequence:
            raise InputError("her relabels single steps, so it cannot be used with `sequence`.")
        if self._options.capacity // writers <= frame_stack:
            raise InputError(f"capacity={capacity} leaves a writer no room for a step. Raise it.")
        self._hindsight = Hindsight(her, her_goals, goal_env) if her else None
        self._rng, self._creator = np.random.default_rng(seed), os.getpid()
        self._layout: Layout | None = None
        if fields is not None:
            self._allocate(Layout.declare(fields))

    def add(self, *, writer: int = 0, **step: Any) -> None:
        """Add one step: `observation`, `reward`, `next_observation`, and any other fields.

        `terminated` and `truncated` default to false. Dicts may be nested.
        """
        self._write(writer, {name: value[None] for name, value in to_columns(step).items()})

    def extend(self, *, writer: int = 0, **steps: Any) -> None:
        """Add a batch of steps, in the order in which they happened."""
        self._write(writer, to_columns(steps))

    def sample(
        self, batch_size: int, *, replace: bool = True, beta: float = 0.4, seed: int | None = None
    ) -> Sample:
        """Draw random steps, with their `discount` and `id` and, if prioritized, their `weight`.

        With `sequence`, each draw is a run of steps, as [batch_size, burn_in + sequence, ...].
        `first` flags the steps before which memory must be cleared. A sequence has one `id` and one
        `weight`.
        """
        rng = self._rng if seed is None else np.random.default_rng(seed)
        with self._reading() as steps:
            priorities, held = self._priorities, self._sampler.count(steps)
            if not held:
                raise InputError("The replay is empty. Add steps before sampling.")
            if batch_size < 1 or (batch_size > held and not replace):
                raise InputError(f"Cannot draw {batch_size} different steps from {held}.")
            if not replace:
                chances = None
                if priorities:
                    odds = priorities.of(*self._sampler.nth(steps, np.arange(held)))
                    chances = odds / odds.sum()
                ring, index = self._sampler.nth(steps, rng.choice(held, batch_size, False, chances))
            elif priorities:
                ring, index, _ = priorities.draw(batch_size, rng)
            else:
                ring, index = self._sampler.uniform(steps, batch_size, rng)
            if self._options.sequence:
                batch = self._gather_sequences(steps, ring, index)
            else:
                batch = self._gather(self._sampler, ring, index, rng)
            if priorities:
                batch["weight"] = importance_weights(priorities.of(ring, index), beta)
            return batch

    def update_priorities(self, ids: Any, errors: Any) -> None:
        """Set the priorities of sampled steps. Steps that were since overwritten are ignored.

        A sequence takes one error, or one for each of its steps after the burn-in.
        """
        ids, errors = to_columns({"ids": ids, "errors": errors}).values()
        if errors.shape == (ids.size, self._options.sequence):
            errors = sequence_errors(errors)
        if ids.size != errors.size or not np.isfinite(errors).all():
            length = self._options.sequence
            other = f", or {length} for each, without the burn-in" if length else ""
            raise InputError(f"Give one finite error for each of the {ids.size} ids{other}.")
        with self._reading():
            if not self._priorities:
                raise InputError("This replay has no priorities. Create it with prioritized=True.")
            index, ring = np.divmod(ids.ravel() - self._first_id, self._rings.count)
            self._priorities.update(ring, index, errors.ravel())

    def __getitem__(self, positions: Any) -> Sample:
        """Return steps as they were added, by position: each writer's in turn, oldest first."""
        with self._reading() as steps:
            held = self._sampler.count(steps)
            wanted = np.array(range(held)[positions] if isinstance(positions, slice) else positions)
            is_whole = wanted.dtype.kind in "iu"
            if wanted.size and not (is_whole and -held <= wanted.min() <= wanted.max() < held):
                raise IndexError(f"{positions} is not among the {held} steps that are held.")
            ring, index = self._sampler.nth(steps, wanted.ravel().astype("int64") % max(held, 1))
            return self._gather(self._plain, ring, index, single=wanted.ndim == 0)

    def all(self) -> Sample:
        return self[:]

    def last(self, count: int) -> Sample:
        """Return the newest `count` steps of all writers, oldest first."""
        with self._reading() as steps:
            held = self._sampler.counts(steps)
            _, positions = Window(held.cumsum() - np.minimum(held, count), held.cumsum()).indices()
            ring, index = self._sampler.nth(steps, positions)
            order = self._rings.take("time", self._rings.slots(ring, index)).argsort(kind="stable")
            newest = order[max(0, len(order) - count) :]
            return self._gather(self._plain, ring[newest], index[newest])

    def episodes(self) -> list[dict[str, Any]]:
        """Return the `return`, `length` and `duration` of each episode that is held whole."""
        found = []
        with self._reading():
            for ring, span in enumerate(zip(*self._rings.window, strict=True)):
                slots = self._rings.slots(ring, np.arange(*span))
                t, last, time, reward = (
                    self._rings.take(k, slots) for k in ("t", "last", "time", "reward")
                )
                for end in np.flatnonzero(last & (t > 0) & (t <= np.arange(len(t)))):
                    start = end - t[end]
                    total = reward[start + 1 : end + 1].sum(axis=0, dtype="float64").tolist()
                    duration = float(time[end] - time[start])
                    episode = {"return": total, "length": int(t[end]), "duration": duration}
                    found.append((time[end], episode))
        return [episode for _, episode in sorted(found, key=lambda pair: pair[0])]

    def __len__(self) -> int:
        if self._layout is None:
            return 0
        with self._reading() as steps:
            return self._sampler.count(steps)

    @property
    def is_full(self) -> bool:
        """Whether every writer's next step will displace an old one."""
        if self._layout is None:
            return False
        with self._rings.lock:
            tails, heads = self._rings.window
            return bool((heads - tails == self._rings.size).all())

    def clear(self) -> None:
        if self._layout is not None:
            with self._rings.lock:
                for ring in range(self._rings.count):
                    self._rings.restart(ring)
                self._clearings.arrays["count"][...] += 1
                if self._priorities:
                    self._priorities.clear()

    def fill_from(self, other: "Replay") -> None:
        """Add the episodes of a replay of any capacity. The newest stay if not all fit."""
        with other._reading():
            chunk, layout = Chunk.read(other._rings, other._rings.window), other._layout
        if self._layout is None and layout is not None:
            self._allocate(layout)
        with self._rings.lock:
            chunk.append_to(self._rings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows that are held, with their priorities, to one safetensors file."""
        self._save(path, {})

    def _save(self, path: str | os.PathLike[str], about: Tree) -> None:
        with self._reading():
            arrays, header = Chunk.read(self._rings, self._rings.window).to_arrays()
            if self._priorities:
                arrays |= storage.with_prefix("#priorities", self._priorities.state())
        header |= {"observed": list(self._plain.depths), "options": to_tree(self._options)}
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        storage.write(Path(path), "replay", arrays, header | about)

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> "Replay":
        """Load a saved replay, a run's, or a file of D4RL's arrays. `options` override its own."""
        from rlrun.store.experience import as_saved_replay

        chunk, header, arrays = as_saved_replay(Path(path))
        training_only = ("beta", "load", "demo_fraction", "other_env")
        saved = {k: v for k, v in header["options"].items() if k not in training_only}
        replay = cls(**saved | options)
        fields = {name: field for name, field in chunk.fields.items() if name not in BOOKKEEPING}
        replay._allocate(Layout(fields, tuple(header["observed"])))
        if any(options.get(key, saved[key]) != saved[key] for key in ("capacity", "writers")):
            chunk.append_to(replay._rings)
            return replay
        chunk.restore(replay._rings)
        comparable = not options.keys() & {"frame_stack", "alpha"}
        if replay._priorities and saved["prioritized"] and comparable:
            replay._priorities.restore(storage.under_prefix("#priorities", arrays))
        return replay

    def __getstate__(self) -> dict[str, Any]:
        if self._layout is None:
            raise InputError("Declare the replay's fields, or add a step, before sharing it.")
        return vars(self)

    @property
    def _first_id(self) -> int:
        """The first id since `clear`, so that late priorities cannot land on newer steps."""
        return int(self._clearings.arrays["count"]) << 40

    def _allocate(self, layout: Layout) -> None:
        options = self._options
        if os.getpid() != self._creator:
            raise InputError("Declare the replay's fields, or add a step, before sharing it.")
        if options.sequence and "first" in layout.fields:
            raise InputError(
                "With sequences, the replay uses the name first itself. Choose another."
            )
        if self._hindsight:
            check_goals(layout.fields)
        pictures = [name for name in layout.observed if len(layout.fields[name].shape) > 1]
        size, packed = options.capacity // options.writers, pictures if options.compress else []
        self._rings = Rings(layout.fields, options.writers, size, packed)
        depths = dict.fromkeys(layout.observed, options.frame_stack)
        self._plain = Sampler(self._rings, depths, options.gamma)
        self._sampler = Sampler(self._rings, depths, options.gamma, options.n_step, self._hindsight)
        self._priorities = Priorities(self._rings, options.alpha) if options.prioritized else None
        self._extras = [name for name in layout.fields if name not in (*layout.observed, "reward")]
        self._is_nested = any("/" in name for name in layout.fields)
        self._clearings = SharedArrays({"count": Field((), "int64")}, lazy=True)
        self._layout = layout

    def _write(self, writer: int, steps: Arrays) -> None:
        if writer not in range(self._options.writers):
            raise InputError(f"writer={writer} is out of range: writers={self._options.writers}.")
        layout = self._layout or Layout.infer(steps)
        steps = layout.check(steps)
        if self._layout is None:
            self._allocate(layout)
        if len(steps["reward"]):
            rings = self._rings
            with rings.lock:
                tail, head = (int(cursors[writer]) for cursors in rings.window)
                newest = rings.read(writer, max(tail, head - 1), head)
                newest = {
                    name: unpack(values, rings.fields[name]) for name, values in newest.items()
                }
                is_open = head > tail and not newest["last"][0]
                rings.append(writer, layout.to_rows(steps, newest if is_open else None))

    @contextmanager
    def _reading(self) -> Iterator[Window]:
        """Hold the lock, as no schedule keeps writers away from the rows being read."""
        if self._layout is None:
            raise InputError("The replay is empty. Add steps before reading it.")
        with self._rings.lock:
            steps = self._sampler.steps_in(self._rings.window)
            if self._priorities:
                self._priorities.follow(steps)
            yield steps

    def _gather_sequences(self, steps: Window, ring: np.ndarray, index: np.ndarray) -> Sample:
        burn_in, length = self._options.burn_in or 0, self._options.sequence or 1
        indices, first = self._sampler.sequences(steps, ring, index, burn_in, length)
        each, left = ring.repeat(burn_in + length), steps_left(*first.shape)
        flat = self._gather(self._sampler, each, indices.ravel(), most_summed=left)
        batch = tree_map(lambda values: values.reshape(*first.shape, *values.shape[1:]), flat)
        return {**batch, "first": first, "id": batch["id"][:, burn_in]}

    def _gather(
        self,
        sampler: Sampler,
        ring: np.ndarray,
        index: np.ndarray,
        rng: np.random.Generator | None = None,
        single: bool = False,
        most_summed: np.ndarray | None = None,
    ) -> Sample:
        rings, stacked = self._rings, self._options.frame_stack > 1
        steps = sampler.gather(rings.window, ring, index, rng, most_summed)
        batch = {name: rings.take(name, steps.slots) for name in self._extras}
        sides = (("", steps.observation), (NEXT, steps.next_observation))
        for (prefix, stacks), name in itertools.product(sides, sampler.depths):
            batch[prefix + name] = stacks[name] if stacked else stacks[name][:, 0]
        batch["reward"], batch["discount"] = steps.reward, steps.discount
        batch["terminated"] = steps.terminal
        batch["truncated"] = rings.take("last", steps.end_slots) > steps.terminal
        batch["id"] = (index if rings.count == 1 else index * rings.count + ring) + self._first_id
        batch = {name: values[0] for name, values in batch.items()} if single else batch
        return nest(batch, "/") if self._is_nested else batch


def save_episodes(path: Path, rows: Arrays, observed: tuple[str, ...], origin: Tree) -> None:
    """Write rows as a replay that they fill exactly. `origin` says where they were played."""
    fields = {k: Field(v.shape[1:], v.dtype.name) for k, v in rows.items() if k not in BOOKKEEPING}
    replay = Replay(len(rows["t"]))
    replay._allocate(Layout(fields, observed))
    replay._rings.append(0, rows)
    replay._save(path, {"origin": origin})
