"""The worker that learns. It has a `PolicyLearner` for each of the run's policies."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from rlrun.compile.gpu import Gpu
from rlrun.config.schedule import Schedule
from rlrun.data.spec import Arrays
from rlrun.envs.task import Task
from rlrun.policy.team import carries_by_ring
from rlrun.replay.rings import Window
from rlrun.store.actor_state import EnvCall
from rlrun.system.heartbeat import Heartbeat
from rlrun.trees import Tree
from rlrun.workers.exchange import Exchange, rows_of
from rlrun.workers.policy_learner import PolicyLearner, StepResult


class Learner:
    """Learns from a round at a time, from a checkpoint's `state` on."""

    def __init__(
        self,
        heartbeat: Heartbeat,
        exchange: Exchange,
        task: Task,
        schedule: Schedule,
        state: Arrays,
        gpu: Gpu | None = None,
    ) -> None:
        self._spec = spec = task.spec
        self.policies = [
            PolicyLearner(part, Task(task.config, own), schedule, own.own(state), gpu)
            for own, part in zip(spec.each_policy, exchange.parts(spec), strict=True)
        ]
        self._pairs = list(zip(spec.each_policy, self.policies, strict=True))

    def step(self, round_: int, new: Window, carry: np.ndarray) -> StepResult:
        """Make the updates that the rows `new` earn, and publish the next weights."""
        carries = carries_by_ring(self._spec, [each.carry_size for each in self.policies], carry)
        results = [
            learner.step(round_, rows_of(self._spec, spec, new), own)
            for (spec, learner), own in zip(self._pairs, carries, strict=True)
        ]
        if len(results) == 1:
            return results[0]
        totals, counts, seconds = dict[str, float](), dict[str, int](), Counter[str]()
        for spec, result in zip(self._spec.policies, results, strict=True):
            totals |= {f"{spec.name}/{name}": value for name, value in result.totals.items()}
            counts |= {f"{spec.name}/{name}": value for name, value in result.counts.items()}
            seconds.update(result.seconds)
        updates = sum(result.updates for result in results)
        notices = [notice for result in results for notice in result.notices]
        return StepResult(updates, totals, counts, {**seconds}, notices)

    def state(self, round_: int) -> Arrays:
        """Return all that has been learned before this round."""
        states = (spec.named(learner.state(round_)) for spec, learner in self._pairs)
        return {name: values for state in states for name, values in state.items()}

    def retune(self, round_: int, values: Tree) -> str | None:
        """Go on with other values of the algorithm's, as a resume would.

        If the update was compiled and no longer can be, return the reason.
        """
        return _problem([each.retune(round_, values) for each in self.policies])

    def compare_with_cpu(self) -> tuple[str, str | None]:
        """Return the GPU's name, and what is wrong with an update there, if anything."""
        names, problems = zip(*(each.compare_with_cpu() for each in self.policies), strict=True)
        return names[0], _problem(problems)

    def begin_compiling(self) -> bool | str:
        """Begin to compile. Return whether a new library is being built, or why none can be."""
        outcomes = [each.begin_compiling() for each in self.policies]
        return self._give_up_together(outcomes) or any(outcomes)

    def await_library(self, seconds: float) -> float | None:
        """Wait up to `seconds`, and return the fraction compiled, or None once that has ended."""
        fractions = (each.await_library(seconds) for each in self.policies)
        return next((done for done in fractions if done is not None), None)

    def finish_compiling(self) -> list[str] | str:
        """Finish compiling. Return the operations that are left to torch, or why it failed."""
        outcomes = [each.finish_compiling() for each in self.policies]
        return self._give_up_together(outcomes) or [name for left in outcomes for name in left]

    def call_env(self, env_calls: list[EnvCall]) -> None:
        for each in self.policies:
            each.call_env(env_calls)

    def _give_up_together(self, outcomes: Iterable[object]) -> str | None:
        """If one policy runs uncompiled, all must, since a resume will compile none."""
        if problem := _problem(outcomes):
            for each in self.policies:
                each.give_up_compiling()
        return problem


def _problem(outcomes: Iterable[object]) -> str | None:
    return next((each for each in outcomes if isinstance(each, str)), None)
