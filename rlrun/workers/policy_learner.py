"""The one learner loop, for one policy."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from rlrun import algos
from rlrun.compile.blocks import Block
from rlrun.compile.gpu import Gpu
from rlrun.compile.recording import Unrecordable
from rlrun.compile.updater import Results, Updater
from rlrun.config.schedule import Schedule
from rlrun.data.columns import first_nonfinite
from rlrun.data.spec import MULTIPLIER, Arrays
from rlrun.data.views import Rollouts
from rlrun.envs.task import Task
from rlrun.errors import RunError, summarize
from rlrun.formats.storage import under_prefix, with_prefix
from rlrun.policy.network import PolicyNetwork, to_arrays
from rlrun.replay.rings import Window
from rlrun.seeds import Stream, generator, seeded_globals
from rlrun.state.module_state import state_of
from rlrun.store.actor_state import EnvCall
from rlrun.system.process_state import torch_defaults
from rlrun.trees import Tree
from rlrun.workers.examination import Examiner
from rlrun.workers.exchange import Exchange
from rlrun.workers.feeds import Blocks, Feed
from rlrun.workers.replay_feed import ReplayFeed
from rlrun.workers.rollout_feed import RolloutFeed
from rlrun.workers.statistics import batch_features, learner_state, load_statistics, observe

Result = TypeVar("Result")
_ALTERATION = "alteration"


class StepResult(NamedTuple):
    updates: int
    totals: dict[str, float]  # Each metric, summed over the updates that reported it,
    counts: dict[str, int]  # and how many those were.
    seconds: dict[str, float]
    notices: list[str]  # The run says each of them once.


class PolicyLearner:
    """Learns one policy. `Learner` says what each of its public methods does."""

    _stages: list[Callable[[Updater], Any]]  # Those of compiling that it has passed.

    @torch_defaults()
    def __init__(
        self,
        exchange: Exchange,
        task: Task,
        schedule: Schedule,
        state: Arrays,
        gpu: Gpu | None = None,
    ) -> None:
        self._exchange, self._schedule, self._gpu = exchange, schedule, gpu
        self._alteration: str | None = None  # What has changed, so that the update runs uncompiled.
        self._build(task, state)

    @property
    def carry_size(self) -> int:
        return self._network.carry_size

    def retune(self, round_: int, values: Tree) -> str | None:
        state, env_calls, stages = self.state(round_), self._env_calls, self._stages
        self._feed.close()
        with torch_defaults():
            self._build(replace(self._task, config=self._config.retuned(values)), state)
        self.call_env(env_calls)
        outcomes = (self._attempt(stage) for stage in stages)
        return next((outcome for outcome in outcomes if isinstance(outcome, str)), None)

    def compare_with_cpu(self) -> tuple[str, str | None]:
        assert self._gpu is not None
        with self._computing():
            try:
                difference = self._updater.compare_with_cpu(self._feed.try_preparing)
            except Exception as error:
                return self._gpu.name(), f"fails. {summarize(error)}"
            return self._gpu.name(), difference and f"{difference}, against the CPU's"

    def begin_compiling(self) -> bool | str:
        return self._attempt(Updater.begin_compiling)

    def await_library(self, seconds: float) -> float | None:
        return self._updater.await_library(seconds)

    def finish_compiling(self) -> list[str] | str:
        return self._attempt(Updater.finish_compiling)

    def give_up_compiling(self) -> None:
        self._stages = []
        self._updater.give_up_compiling()

    def call_env(self, env_calls: list[EnvCall]) -> None:
        self._env_calls += env_calls
        self._feed.call_env(env_calls)

    def step(self, round_: int, new: Window, carry: np.ndarray) -> StepResult:
        started, updating = time.perf_counter(), 0.0
        rng = generator(self._config.seed, Stream.LEARNER, self._task.spec.number, round_)
        progress = self._schedule.progress(round_)
        reported, priorities, multiplier = list[Results](), None, self._feed.multiplier
        notices: list[str] = []
        with self._computing(), self._seeded(int(rng.integers(1 << 62))), self._state.in_use():
            if not self._config.offline:
                rings, her = self._exchange.rings, self._config.replay.her
                observe(self._features, rings, new, self._task.spec, her)
                if multiplier:
                    multiplier.observe(rings, new, 1 / self._schedule.rounds)
                if self._feed.bonus:
                    notices += self._feed.bonus.observe(round_, new)
            self._feed.stacks = self._updater.stacks
            blocks = self._feed.blocks(round_, new, carry, rng)
            examined: Arrays = {}
            while (block := _next(blocks, priorities)) is not None:
                if not reported and self._examiner.is_due(round_):
                    state = learner_state(self._state.read(), self._features)
                    scale = self._feed.reward_scale
                    examined = self._examiner.examine(state, scale, new, block, progress)
                before = time.perf_counter()
                if not reported and self._stages and not self._alteration:
                    self._alteration = self._state.alteration()  # As by its `prepare`.
                reported += (
                    results := self._updater.run(block, rng, progress, bool(self._alteration))
                )
                if self._config.replay.prioritized:
                    priorities = self._read_priorities(round_, results)
                updating += time.perf_counter() - before
            before = time.perf_counter()
            metrics = examined | self._read_metrics(round_, reported)
            updating += time.perf_counter() - before
            if self._network.actor is not self._algorithm.actor:
                self._network.actor = self._algorithm.actor
            weights = to_arrays(self._network)
        self._check_finite(round_, weights)
        if reported:
            self._check_complete(metrics)
        if multiplier and reported:
            metrics[MULTIPLIER] = np.array([multiplier.value])
        if self._feed.bonus and self._feed.bonus.mean_novelty is not None and reported:
            metrics["novelty"] = np.array([self._feed.bonus.mean_novelty])
        if self._alteration:
            notices.append(f"The update runs uncompiled, since {self._alteration} has changed.")
        self._exchange.publish(round_ + 1, weights)
        seconds = {"update": updating, "sampling": time.perf_counter() - started - updating}
        totals = {name: math.fsum(values.tolist()) for name, values in metrics.items()}
        counts = {name: len(values) for name, values in metrics.items()}
        updates = sum(len(results.metrics) for results in reported)
        return StepResult(updates, totals, counts, seconds, notices)

    def state(self, round_: int) -> Arrays:
        with self._state.in_use():
            algorithm = self._state.read()
        self._check_finite(round_ - 1, algorithm)
        state = learner_state(algorithm, self._features)
        if self._alteration:  # It may not show in a new process, which must run uncompiled too.
            state[_ALTERATION] = np.frombuffer(self._alteration.encode(), "uint8")
        return state | with_prefix("feed", self._feed.state())

    def _build(self, task: Task, state: Arrays) -> None:
        self._task, self._config, algo = task, task.config, task.config.algo
        self._env_calls: list[EnvCall] = []
        self._stages = []
        config, gpu, exchange = task.config, self._gpu, self._exchange
        place = gpu.place if gpu else torch.device("cpu")
        with gpu.in_use() if gpu else nullcontext():
            self._algorithm = algos.build(algo, task.spec, config.seed, place)
            self._network = PolicyNetwork(config, task.spec, self._algorithm.actor, place)
            self._state = state_of(self._algorithm)
            self._features = features = batch_features(task, self._network).on(place)
            first = to_arrays(self._network) | self._state.read()
            self._unchecked = {name for name in first if not np.isfinite(first[name]).all()}
            feed = RolloutFeed if isinstance(algos.view_of(algo), Rollouts) else ReplayFeed
            self._feed: Feed = feed(task, self._schedule, exchange, self._algorithm, features)
            # A built-in update is the same for every seed, and so is the verdict on its library.
            twin = algos.build(algo, task.spec, config.seed if algo.has_users_code else 0)
            lengths = (config.replay.sequence, config.replay.burn_in)
            about = (algo, config.obs, task.spec, self._schedule.actors, lengths)
            settings = None if algo.has_users_code else repr(about)
            rehearsal, stacks = self._feed.rehearsal(twin), self._feed.trace_stacks
            self._updater = Updater(self._feed.update, rehearsal, gpu, settings, stacks)
            self._examiner = Examiner(task, self._schedule, exchange.rings, rehearsal)
            self._state.load(under_prefix("algorithm", state))
            load_statistics(features, state)
            self._feed.restore(under_prefix("feed", state))
        state_of(self._network).keep(map(exchange.weights, range(config.actors.lag + 1)))
        self._alteration = state[_ALTERATION].tobytes().decode() if _ALTERATION in state else None

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        """Seed the global generators, on which dropout and much research code draw."""
        with seeded_globals(seed) if self._config.algo.has_users_code else nullcontext():
            if self._gpu:
                self._gpu.seed(seed)
            yield

    def _attempt(self, stage: Callable[[Updater], Result]) -> Result | str:
        try:
            with self._computing():
                self._stages.append(stage)
                return stage(self._updater)
        except Exception as error:
            self._stages = []
            said = str(error) if isinstance(error, Unrecordable) else summarize(error)
            return said.splitlines()[0][:200]

    def _read_metrics(self, round_: int, reported: list[Results]) -> Arrays:
        """Return each metric's values. This waits for a GPU, and so is put off until it must be."""
        parts = defaultdict[str, list[np.ndarray]](list)
        for names, alike in itertools.groupby(reported, lambda results: results.names):
            columns = np.concatenate([results.metrics.numpy(force=True) for results in alike]).T
            for name, column in zip(names, columns, strict=False):
                parts[name].append(column)
        metrics = {name: np.concatenate(columns) for name, columns in parts.items()}
        self._check_finite(round_, metrics)
        return metrics

    def _read_priorities(self, round_: int, reported: list[Results]) -> np.ndarray:
        given = [results.priorities for results in reported if results.priorities is not None]
        if len(given) < len(reported):
            name = self._config.algo.name
            raise RunError(f'replay.prioritized needs {name} to return a "priority".')
        self._read_metrics(round_, reported)
        return torch.cat(given).flatten(1).numpy(force=True)

    def _check_complete(self, metrics: Arrays) -> None:
        """Stop an update that ignores a setting, as when a subclass has replaced all of it."""
        needed = {"cost.limit": "cost_loss"} if self._feed.multiplier else {}
        for key, metric in (needed | getattr(self._algorithm, "needed_metrics", {})).items():
            if metric not in metrics:
                name = self._config.algo.name
                raise RunError(f'{key} needs the update of {name} to return a "{metric}".')

    def _check_finite(self, round_: int, arrays: Arrays) -> None:
        for name, values in arrays.items():
            if first_nonfinite(values) >= 0 and name not in self._unchecked:
                step = (round_ + 1) * self._schedule.round_steps
                raise RunError(
                    f"Learning diverged: {name} is not finite at step {step}. Checkpoints are "
                    "untouched. Try a lower algo.lr, or smaller rewards."
                )

    @contextmanager
    def _computing(self) -> Iterator[None]:
        """Set up the learner's arithmetic, and undo that for other workers in the same process."""
        # torch's threads wait for each other, which is slow on a busy machine. A compiled built-in
        # algorithm leaves them too little to do to be worth that.
        is_light = self._updater.is_compiled and not self._config.algo.has_users_code
        torch.set_num_threads(1 if is_light else int(self._config.threads))
        torch.set_flush_denormal(True)  # Adam's moments of dead units decay into slow numbers.
        try:
            with torch_defaults(), self._gpu.in_use() if self._gpu else nullcontext():
                yield
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(1)


def _next(blocks: Blocks, priorities: np.ndarray | None) -> Block | None:
    try:
        return blocks.send(priorities)
    except StopIteration:
        return None
