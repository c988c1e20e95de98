"""Having the learner compile its update, or saying why it runs without."""

from contextlib import ExitStack
from dataclasses import replace

from rlrun.compile.library import has_compiler
from rlrun.training.callbacks import Callback
from rlrun.training.loop import Loop
from rlrun.workers.learner import Learner


class Compilation(Callback):
    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        if not run.config.compile or run.result(run.learner.submit(Learner.compile, False)) is None:
            return
        if has_compiler():
            run.console.say("Compiling the update. The result is cached for later runs.")
        for _ in range(2):  # The compiler may have been killed, which should not change the run.
            if (problem := run.result(run.learner.submit(Learner.compile))) is None:
                return
        run.console.say(f"The update runs uncompiled, because compiling it failed. {problem}")
        if run.progress.updates:  # The fault may pass, so the next launch tries again.
            run.lose_exactness("It ran compiled until now.")
        else:  # It never ran compiled, and must not after a resume.
            run.change_config(replace(run.config, compile=False))
