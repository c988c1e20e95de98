"""Having the learner compile its update during the warm-up, or saying why it runs without."""

import math
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

from rlrun.compile.library import compiler
from rlrun.training.duties import Duty
from rlrun.training.loop import Loop
from rlrun.workers.learner import Learner

_SECONDS_BETWEEN_LINES = 2


class Compilation(Duty):
    _is_under_way = False

    def last_round(self, run: Loop) -> float:
        """After the warm-up, actors must know whether they too run compiled."""
        return run.schedule.warmup_rounds - 1 if self._is_under_way else math.inf

    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        run.is_compiled = False
        if not run.config.compile:
            return
        self._is_under_way = True
        builds = run.result(run.learner.submit(Learner.begin_compiling))
        if isinstance(builds, str):
            return self._give_up(run, builds)
        if builds and compiler():
            run.console.say("Compiling the update. The result is cached for later runs.")

    def on_round(self, run: Loop) -> None:
        if not self._is_under_way:
            return
        if run.schedule.is_before_updates(run.progress.round) and not run.is_ending:
            return
        learner = run.learner
        with run.meter.timing("start-up"):
            waiting = (Learner.await_library, _SECONDS_BETWEEN_LINES)
            while (built := run.result(learner.submit(*waiting))) is not None:
                run.console.say(f"Waiting for the compiler: {built:.0%} is built.")
            left = run.result(learner.submit(Learner.finish_compiling))
        if isinstance(left, str):
            return self._give_up(run, left)
        # That tells the actors to compile too, and a CUDA graph needed no compiler.
        run.is_compiled, self._is_under_way = not run.gpu or bool(compiler()), False
        if left:
            counts = ", ".join(f"{count} × {name}" for name, count in Counter(left).items())
            run.console.log(f"The compiled update leaves these to torch: {counts}.")

    def _give_up(self, run: Loop, problem: str) -> None:
        self._is_under_way = False
        run.console.say(f"The update runs uncompiled, because compiling it failed: {problem}")
        if run.progress.updates:  # The fault may pass, so the next launch tries again.
            run.lose_exactness("It ran compiled until now.")
        else:  # It never ran compiled, and must not after a resume.
            run.change_config(replace(run.config, compile=False))
