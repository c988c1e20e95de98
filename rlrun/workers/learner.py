"""The one learner loop."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlrun import algos
from rlrun.compile.gpu import Gpu
from rlrun.compile.recording import Unrecordable
from rlrun.compile.updater import Updater
from rlrun.config.schedule import Schedule
from rlrun.config.schema import OnPolicyConfig
from rlrun.core.errors import RunError, summarize
from rlrun.core.heartbeat import Heartbeat
from rlrun.core.process_state import preserved, torch_defaults
from rlrun.core.seeds import Stream, generator
from rlrun.core.spec import ACHIEVED_GOAL, DESIRED_GOAL, Arrays
from rlrun.core.storage import under_prefix, with_prefix
from rlrun.core.values import thaw
from rlrun.envs.task import Task
from rlrun.nets.features import Features
from rlrun.policy.network import PolicyNetwork, load_arrays, to_arrays
from rlrun.replay.rings import Rings, Window
from rlrun.store.actor_state import Order
from rlrun.workers.exchange import Exchange
from rlrun.workers.feeds import Blocks, Feed
from rlrun.workers.replay_feed import ReplayFeed
from rlrun.workers.rollout_feed import RolloutFeed

Result = TypeVar("Result")
_IMAGES_OBSERVED = 32  # Of each round, for `obs.normalize_images`.


class Turn(NamedTuple):
    updates: int
    totals: dict[str, float]  # Each metric, summed over the updates.
    seconds: dict[str, float]


class Learner:
    """Learns from a round at a time, from a checkpoint's `state` on."""

    @torch_defaults()
    def __init__(
        self,
        heartbeat: Heartbeat,
        exchange: Exchange,
        task: Task,
        schedule: Schedule,
        state: Arrays,
        gpu: Gpu | None = None,
    ) -> None:
        self._exchange, self._schedule, self._task = exchange, schedule, task
        self._config = config = task.config
        self._algorithm = algos.build(config.algo, task.spec, config.seed)
        self._network = PolicyNetwork(config, task.spec, self._algorithm.actor)
        load_arrays(self._algorithm, under_prefix("algorithm", state))
        load_arrays(self._network.features, under_prefix("features", state))
        self._gpu, features = gpu, self._network.features
        place = gpu.place if gpu else torch.device("cpu")
        with gpu.in_use() if gpu else nullcontext():
            self._algorithm.to(place)
            self._weights = self._network.to(place).state_dict()
            self._feed: Feed = (
                RolloutFeed(task, schedule, exchange, self._algorithm, place)
                if isinstance(config.algo, OnPolicyConfig)
                else ReplayFeed(task, schedule, exchange, self._algorithm, features)
            )
            self._feed.restore(under_prefix("feed", state))
            self._updater = Updater(self._feed.update, self._feed.example(), gpu)
        is_users = config.algo.name not in algos.BUILT_IN
        self._has_own_prepare = is_users and isinstance(self._feed, RolloutFeed)
        if config.replay.prioritized and not self._updater.gives_priorities:
            raise RunError(f'replay.prioritized needs {config.algo.name} to return a "priority".')

    def compare_with_cpu(self) -> tuple[str, str | None]:
        """The GPU's name, and how an update there differs, if it does."""
        assert self._gpu is not None
        with self._computing():
            return self._gpu.name(), self._updater.compare_with_cpu()

    def begin_compiling(self) -> bool | str:
        """Whether a library is being built meanwhile, or else why none can be."""
        return self._attempt(self._updater.begin_compiling)

    def await_library(self, seconds: float) -> float | None:
        return self._updater.await_library(seconds)

    def finish_compiling(self) -> list[str] | str:
        """The operations that are left to torch, or else why the build failed."""
        return self._attempt(self._updater.finish_compiling)

    def obey(self, orders: list[Order]) -> None:
        """Hindsight's environment must reward as the actors' do."""
        if isinstance(self._feed, ReplayFeed) and (goal_env := self._feed.goal_env):
            with preserved():
                for order in orders:
                    goal_env.call(0, order.method, *thaw(order.arguments))

    def step(self, round_: int, new: Window, carry: np.ndarray) -> Turn:
        """Make the updates that the rows `new` earn, and publish the next weights."""
        started, updating = time.perf_counter(), 0.0
        rng = generator(self._config.seed, Stream.LEARNER, 0, round_)
        progress = self._schedule.progress(round_)
        reported, priorities = list[Tensor](), None
        with self._computing():
            # For users' algorithms that draw on torch's generators, as dropout does.
            torch.default_generator.manual_seed(seed := int(rng.integers(1 << 62)))
            if self._gpu:
                self._gpu.seed(seed)
            if not self._config.offline:
                observe(self._network.features, self._exchange.rings, new, self._task)
            blocks = self._feed.blocks(round_, new, carry, rng)
            while (block := _next(blocks, priorities)) is not None:
                before = time.perf_counter()
                if self._has_own_prepare and not reported:
                    self._updater.follow_attributes()
                    if self._gpu:  # Checking a new graph leaves the generator on a fixed seed.
                        self._gpu.seed(seed + 1)
                results = self._updater.run(block, rng, progress)
                reported.append(results.metrics)
                if self._config.replay.prioritized and results.priorities is not None:
                    self._read_metrics(round_, [results.metrics])
                    priorities = results.priorities.numpy(force=True)
                updating += time.perf_counter() - before
            before = time.perf_counter()
            metrics = self._read_metrics(round_, reported)
            updating += time.perf_counter() - before
        weights = {name: tensor.numpy(force=True) for name, tensor in self._weights.items()}
        self._check_finite(round_, weights)
        self._exchange.publish(round_ + 1, weights)
        seconds = {"update": updating, "sampling": time.perf_counter() - started - updating}
        totals = {name: float(values.sum(dtype="float64")) for name, values in metrics.items()}
        return Turn(sum(map(len, reported)), totals, seconds)

    def state(self, round_: int) -> Arrays:
        """All that this learner has learned before this round."""
        algorithm = to_arrays(self._algorithm)
        self._check_finite(round_ - 1, algorithm)
        feed = with_prefix("feed", self._feed.state())
        return learner_state(algorithm, self._network.features) | feed

    def _attempt(self, work: Callable[[], Result]) -> Result | str:
        try:
            with self._computing():
                return work()
        except Exception as error:
            said = str(error) if isinstance(error, Unrecordable) else summarize(error)
            return said.splitlines()[0][:200]

    def _read_metrics(self, round_: int, reported: list[Tensor]) -> Arrays:
        """This waits for a GPU, and so is put off until it must be done."""
        columns = torch.cat(reported).numpy(force=True).T if reported else ()
        metrics = dict(zip(self._updater.metric_names, columns, strict=False))
        self._check_finite(round_, metrics)
        return metrics

    def _check_finite(self, round_: int, arrays: Arrays) -> None:
        for name, values in arrays.items():
            if not np.isfinite(values).all():
                step = (round_ + 1) * self._schedule.round_steps
                raise RunError(
                    f"Learning diverged: {name} is not finite at step {step}. Checkpoints are "
                    "untouched. Try a lower algo.lr, or smaller rewards."
                )

    @contextmanager
    def _computing(self) -> Iterator[None]:
        """The learner's arithmetic, which workers in the same process must not inherit."""
        torch.set_num_threads(int(self._config.threads))
        torch.set_flush_denormal(True)  # Adam's moments of dead units decay into slow numbers.
        try:
            with torch_defaults(), self._gpu.in_use() if self._gpu else nullcontext():
                yield
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(1)


def learner_state(algorithm: Arrays, features: Features) -> Arrays:
    return with_prefix("algorithm", algorithm) | with_prefix("features", to_arrays(features))


def observe(features: Features, rings: Rings, window: Window, task: Task) -> None:
    """Update the normalizer from these rows."""
    slots = rings.slots(*window.indices())
    rows = {leaf.name: rings.take(leaf.name, slots) for leaf in task.spec.of_kind("continuous")}
    few = slots[:: -(-len(slots) // _IMAGES_OBSERVED)]
    images = task.spec.of_kind("image") if features.pixels else ()
    rows |= {leaf.name: rings.take(leaf.name, few) for leaf in images}
    features.observe(rows)
    if task.config.replay.her and DESIRED_GOAL in rows:
        # Achieved goals will stand in for desired ones, which may hardly vary themselves.
        features.observe(rows | {DESIRED_GOAL: rings.take(ACHIEVED_GOAL, slots)})


def _next(blocks: Blocks, priorities: np.ndarray | None) -> Any:
    try:
        return blocks.send(priorities)
    except StopIteration:
        return None
