"""Scoring the policy every so often, keeping the best, and ending a run that is good enough."""

from contextlib import ExitStack

from rlrun.backends.handles import Handle
from rlrun.config.schedule import is_due
from rlrun.core import storage
from rlrun.core.errors import RunError
from rlrun.store.folder import BEST
from rlrun.training.callbacks import Callback
from rlrun.training.loop import Loop
from rlrun.workers.evaluator import Evaluator, Scores


class Evaluation(Callback):
    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        self._evaluator = _spawn(run)
        cleanup.callback(lambda: self._evaluator.stop())

    def on_round(self, run: Loop) -> None:
        progress, last = run.progress, run.progress.evaluated_step
        is_time = run.is_ending or is_due(run.config.eval.every, last, progress.step)
        if is_time and last < progress.step:
            with run.meter.timing("evaluation"):
                scores = self._try(run) or self._try(run)
            progress.evaluated_step, progress.score = progress.step, None
            run.write_policy()
            if scores:
                _apply(run, scores)
            else:
                run.console.say(f"The evaluation at step {progress.step:,} is skipped.")

    def _try(self, run: Loop) -> Scores | None:
        played = (run.weights, run.config.eval.episodes, run.config.seed)
        try:
            return run.result(self._evaluator.submit(Evaluator.evaluate, *played))
        except RunError as error:
            run.console.say(str(error))
            self._evaluator.stop()
            self._evaluator = _spawn(run)
            return None


def _spawn(run: Loop) -> Handle[Evaluator]:
    return run.supervisor.spawn(run.backend, "The evaluator", Evaluator, run.task)


def _apply(run: Loop, scores: Scores) -> None:
    progress, settings, summary = run.progress, run.config.eval, scores.summary()
    if scores.cut:
        run.console.say_once(
            f"Evaluation cuts episodes at {settings.max_steps:,} steps (eval.max_steps)."
        )
    run.log({f"eval/{name.removeprefix('mean_')}": value for name, value in summary.items()})
    progress.score, success = summary["mean_return"], summary.get("success_rate")
    if progress.best_score is None or progress.score >= progress.best_score:
        progress.best_score, run.state.best = progress.score, run.state.policy
        storage.write_bytes(run.folder.path / BEST, run.state.best)
    targets = ((progress.score, settings.stop_at), (success, settings.stop_at_success))
    progress.solved = any(
        got is not None and wanted is not None and got >= wanted for got, wanted in targets
    )
    score = f"{progress.score:.5g} ± {summary['std_return']:.3g}"
    text = f"Step {progress.step:,}: evaluation return {score}"
    run.console.say(text if success is None else f"{text}, success {success:.0%}")
