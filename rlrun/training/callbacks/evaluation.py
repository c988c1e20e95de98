"""Scoring the policy every so often, keeping the best, and ending a run that is good enough.

The run goes on while the evaluator plays. A result counts as of the step at which its weights were
taken, so all that is stored is what it would be had the learner waited: later rows of the metrics
wait for it, and a run that it finds solved returns to the checkpoint of that step.
"""

from concurrent.futures import Future
from contextlib import ExitStack

from rlrun.backends.handles import Handle
from rlrun.config.schedule import is_due
from rlrun.core import storage
from rlrun.core.errors import RunError, Stopped
from rlrun.envs.opening import index_of
from rlrun.policy.policy import encode_policy
from rlrun.store.checkpoints import PendingEvaluation
from rlrun.store.folder import BEST
from rlrun.training.callbacks import Callback
from rlrun.training.loop import Loop
from rlrun.workers.evaluator import Evaluator, Scores


class Evaluation(Callback):
    _call: Future[Scores]

    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        self._evaluator = None if run.config.env_exclusive else _spawn(run)
        cleanup.callback(self._stop)
        if run.state.pending and (self._evaluator or run.is_ending):
            self._submit(run, run.state.pending)
        elif run.state.pending:  # That of an exclusive run's end, which has been put off.
            run.close_evaluation({})

    def on_round(self, run: Loop) -> None:
        if run.state.pending and (self._call.done() or _is_needed(run, run.state.pending)):
            self._finish(run)
        progress, settings = run.progress, run.config.eval
        every = 0 if run.config.env_exclusive else settings.every
        is_time = run.is_ending or is_due(every, progress.evaluated_step, progress.step)
        if is_time and progress.evaluated_step < progress.step:
            progress.evaluated_step = progress.step
            run.write_policy()
            weights = {name: values.copy() for name, values in run.weights.items()}
            has_target = settings.stop_at is not None or settings.stop_at_success is not None
            run.state.pending = PendingEvaluation(weights, run.stamp, has_target)
            self._submit(run, run.state.pending)
            if self._call.done() or run.is_ending:
                self._finish(run)

    def on_interrupt(self, run: Loop, reason: BaseException) -> None:
        """An actor's failure may lie beyond the run's end. A signal does not wait to see."""
        if run.state.pending and not isinstance(reason, Stopped):
            self._finish(run, interruptible=False)

    def _submit(self, run: Loop, pending: PendingEvaluation) -> None:
        if not self._evaluator:
            if run.config.env_exclusive:
                run.stop_actors()
            self._evaluator = _spawn(run)
        self._call = self._evaluator.submit(Evaluator.evaluate, pending.weights, run.config.seed)

    def _finish(self, run: Loop, interruptible: bool = True) -> None:
        pending = run.state.pending
        assert pending is not None
        with run.meter.timing("evaluation"):
            if not (scores := self._wait(run, interruptible)):
                self._submit(run, pending)
                scores = self._wait(run, interruptible)
        if scores:
            _apply(run, pending, scores)
        else:
            run.progress.score = None
            run.close_evaluation({})
            run.console.say(f"The evaluation at step {pending.step:,} is skipped.")

    def _wait(self, run: Loop, interruptible: bool) -> Scores | None:
        try:
            return run.result(self._call, interruptible)
        except RunError as error:
            run.console.say(str(error))
            self._stop()
            return None

    def _stop(self) -> None:
        if self._evaluator:
            self._evaluator.stop()
        self._evaluator = None


def _spawn(run: Loop) -> Handle[Evaluator]:
    config = run.config
    arguments = (run.task, config.eval.episodes, False, index_of(config, "evaluator"))
    return run.supervisor.spawn(run.backend, "The evaluator", Evaluator, *arguments)


def _is_needed(run: Loop, pending: PendingEvaluation) -> bool:
    """Before the next evaluation and, if it may end the run, before anything else is stored."""
    config = run.config
    intervals = [config.eval.every]
    if pending.may_end_run:
        intervals += [config.checkpoint.every, config.gif.every * config.gif.enabled]
    return run.is_ending or any(is_due(n, pending.step, run.progress.step) for n in intervals)


def _apply(run: Loop, pending: PendingEvaluation, scores: Scores) -> None:
    settings, summary = run.config.eval, scores.summary()
    score, success = summary["mean_return"], summary.get("success_rate")
    targets = ((score, settings.stop_at), (success, settings.stop_at_success))
    solved = any(got is not None and goal is not None and got >= goal for got, goal in targets)
    if solved and run.is_provisional:
        run.return_to_checkpoint()
    progress = run.progress
    progress.score, progress.solved = score, solved and pending.may_end_run
    run.close_evaluation({f"eval/{k.removeprefix('mean_')}": v for k, v in summary.items()})
    if progress.best_score is None or score >= progress.best_score:
        progress.best_score = score
        run.state.best = encode_policy(run.config, run.task.spec, pending.weights, pending.step)
        storage.write_bytes(run.folder.path / BEST, run.state.best)
    for notice in scores.notices:
        run.console.say_once(notice)
    if scores.cut:
        run.console.say_once(
            f"Evaluation cuts episodes at {settings.max_steps:,} steps (eval.max_steps)."
        )
    text = f"Step {pending.step:,}: evaluation return {score:.5g} ± {summary['std_return']:.3g}"
    run.console.say(text if success is None else f"{text}, success {success:.0%}")
