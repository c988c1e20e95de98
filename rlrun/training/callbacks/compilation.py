"""Having the learner compile its update, or saying why it runs without."""

from contextlib import ExitStack
from dataclasses import replace

from rlrun.training.callbacks import Callback
from rlrun.training.loop import Loop
from rlrun.workers.learner import Learner


class Compilation(Callback):
    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        if not run.config.compile or run.result(run.learner.submit(Learner.compile, False)) is None:
            return
        run.console.say("Compiling the update. The result is cached for later runs.")
        for _ in range(2):  # The compiler may have been killed, which should not change the run.
            if (problem := run.result(run.learner.submit(Learner.compile))) is None:
                return
        run.console.say(f"The update runs uncompiled, because compiling it failed. {problem}")
        if run.progress.updates:
            run.progress.exact = False
            run.console.say("It ran compiled until now, so the run is no longer exact.")
        run.task = replace(run.task, config=replace(run.config, compile=False))
        run.folder.write_config(run.config)
