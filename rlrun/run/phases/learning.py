"""Having the learner learn from each round."""

from dataclasses import replace

import numpy as np

from rlrun.backends.handles import Handle
from rlrun.compile.gpu import Gpu
from rlrun.replay.rings import Window
from rlrun.run.metrics_log import MetricsLog
from rlrun.run.state import RunState
from rlrun.run.workers import Wait, Workers
from rlrun.workers.actor import Report
from rlrun.workers.learner import Learner


class Learning:
    """A signal never interrupts a wait for the learner, since the state is not whole meanwhile."""

    def __init__(
        self, state: RunState, workers: Workers, log: MetricsLog, wait: Wait, gpu: Gpu | None
    ) -> None:
        self._state, self._workers, self._log = state, workers, log
        self._wait, self._gpu = wait, gpu

    def start(self) -> Handle[Learner]:
        state, workers = self._state, self._workers
        self._first_unsent_round = 0  # The learner has had the environment calls before it.
        self._values = state.checkpoint.values_at(state.progress.step)
        config = replace(state.config_at(state.progress.step), run_dir=str(state.folder.location))
        task = replace(state.task, config=config)
        own = (state.exchange, task, state.schedule, state.checkpoint.learner, self._gpu)
        self._learner = workers.spawn(workers.backend, "The learner", Learner, *own)
        return self._learner

    def step(self, reports: list[Report]) -> None:
        """Have the learner make the updates that this round earns, and count the round."""
        state, checkpoint, progress = self._state, self._state.checkpoint, self._state.progress
        self._send_env_calls()
        self._send_new_values()
        actors = [report.state for report in reports] or checkpoint.actors
        new = Window(checkpoint.heads, np.concatenate([actor.heads for actor in actors]))
        carry = np.concatenate([actor.carry for actor in checkpoint.actors])
        call = self._learner.submit(Learner.step, progress.round, new, carry)
        result = self._wait(call, interruptible=False)
        checkpoint.examples = checkpoint.examples or state.exchange.examples(state.spec, new)
        checkpoint.actors = actors
        progress.round += 1
        progress.step += state.schedule.round_steps
        progress.updates += result.updates
        progress.seconds = self._log.seconds
        self._log.add_losses(result.totals, result.counts)
        self._log.add_time(result.seconds)
        for notice in result.notices:
            state.console.say_once(notice)

    def fetch_state(self) -> None:
        """Bring the learner's part of the next checkpoint up to date."""
        state = self._state
        if state.learner_round != state.progress.round:
            call = self._learner.submit(Learner.state, state.progress.round)
            state.checkpoint.learner = self._wait(call, interruptible=False)
            state.learner_round = state.progress.round

    def _send_env_calls(self) -> None:
        """Pass on the callbacks' calls, which the learner's environment for hindsight needs too."""
        state, end = self._state, self._state.progress.round + 1
        env_calls = state.checkpoint.callbacks.env_calls_of(self._first_unsent_round, end)
        if env_calls and state.config.replay.her:
            self._wait(self._learner.submit(Learner.call_env, env_calls), interruptible=False)
        self._first_unsent_round = end

    def _send_new_values(self) -> None:
        state = self._state
        if (values := state.checkpoint.values_at(state.progress.step)) != self._values:
            self._values = values
            call = self._learner.submit(Learner.retune, state.progress.round, values)
            if problem := self._wait(call, interruptible=False):
                state.lose_exactness(f"The update runs uncompiled from now on: {problem}.")
