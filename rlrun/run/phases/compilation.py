"""Having the learner compile its update during the warm-up, or saying why it runs without."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from rlrun.backends.handles import Handle
from rlrun.compile.gpu import Gpu
from rlrun.compile.toolchain import compiler
from rlrun.config.schema import Config
from rlrun.run.metrics_log import MetricsLog
from rlrun.run.state import RunState
from rlrun.run.workers import Wait
from rlrun.workers.learner import Learner

_SECONDS_BETWEEN_LINES = 2


class Compilation:
    def __init__(
        self,
        state: RunState,
        log: MetricsLog,
        wait: Wait,
        save_config: Callable[[Config], None],
        gpu: Gpu | None,
    ) -> None:
        self._state, self._log, self._wait = state, log, wait
        self._save_config, self._gpu = save_config, gpu
        self.is_under_way = self.actors_may_compile = False

    def start(self, learner: Handle[Learner]) -> None:
        self._learner, self.actors_may_compile = learner, False
        self.is_under_way = bool(self._state.config.compile)
        if self.is_under_way:
            self._tracing = learner.submit(Learner.begin_compiling)

    def await_trace(self) -> None:
        """Wait until the learner has traced its update, and so knows whether it can be compiled."""
        if not self.is_under_way:
            return
        is_new = self._wait(self._tracing)
        if isinstance(is_new, str):
            self._give_up(is_new)
        elif is_new and compiler():
            self._state.console.say("Compiling the update. The result is cached for later runs.")

    def finish_if_due(self) -> None:
        """Wait for the compiler, if the next round is the first that earns updates."""
        state = self._state
        if not self.is_under_way:
            return
        if state.schedule.is_before_updates(state.progress.round) and not state.is_ending:
            return
        with self._log.timing("start-up"):
            waiting = (Learner.await_library, _SECONDS_BETWEEN_LINES)
            while (done := self._wait(self._learner.submit(*waiting))) is not None:
                state.console.say(f"Waiting for the compiler: {done:.0%} is built.")
            left = self._wait(self._learner.submit(Learner.finish_compiling))
        if isinstance(left, str):
            return self._give_up(left)
        # A CUDA graph needs no C++ compiler, but the actors do.
        self.actors_may_compile, self.is_under_way = not self._gpu or bool(compiler()), False
        if left:
            counts = ", ".join(f"{count} × {name}" for name, count in Counter(left).items())
            state.console.log(f"The compiled update leaves these to torch: {counts}.")

    def _give_up(self, problem: str) -> None:
        state, self.is_under_way = self._state, False
        state.console.say(f"The update runs uncompiled, because compiling it failed: {problem}")
        if state.progress.updates:  # The fault may pass, so the next launch tries again.
            state.lose_exactness("It ran compiled until now.")
        else:  # It never ran compiled, and must not after a resume.
            self._save_config(replace(state.config, compile=False))
