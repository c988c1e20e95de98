"""Scoring the policy every so often, keeping the best, and ending a run that is good enough.

The run goes on while the evaluator plays. A result counts as of the step at which its weights were
taken, so all that is stored is what it would be had the learner waited: later rows of the metrics
wait for it, and a run that it finds solved returns to the checkpoint of that step. Only for
a user's callback, which may act on the result at once, does the learner wait.
"""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from statistics import fmean, pstdev

from rlrun.backends.handles import Handle
from rlrun.config.schedule import is_due
from rlrun.core import storage
from rlrun.core.errors import RunError, Stopped, suggest
from rlrun.envs.opening import index_of
from rlrun.envs.task import Task, for_evaluation
from rlrun.store.checkpoints import PendingEvaluation
from rlrun.store.folder import BEST
from rlrun.store.metrics import Row
from rlrun.training.duties import Duty
from rlrun.training.loop import Loop
from rlrun.workers.evaluator import Evaluator, Scores

# So many evaluators keep their processes. The others play in turn, once they are waited for.
_MOST_RESIDENT = 4


class _Judge:
    """The evaluator of the run's own evaluation, or of one of `eval.variants`."""

    def __init__(self, run: Loop, number: int, variant: str | None) -> None:
        self._run, self._number, self.variant = run, number, variant
        self._worker: Handle[Evaluator] | None = None
        self._call: Future[Scores] | None = None

    @property
    def is_done(self) -> bool:
        return not self._call or self._call.done()

    def spawn(self) -> Handle[Evaluator]:
        run, config = self._run, self._run.config
        if not self._worker:
            task = Task(for_evaluation(config, self.variant), run.task.spec)
            own = (task, config.eval.episodes, False, index_of(config, "evaluator", self._number))
            name = f"The evaluator of {self.variant}" if self.variant else "The evaluator"
            self._worker = run.supervisor.spawn(run.backend, name, Evaluator, *own)
        return self._worker

    def submit(self, pending: PendingEvaluation) -> Future[Scores]:
        config, values = self._run.config, self._run.state.values_at(pending.step)
        own = (pending.weights, config.seed, config.eval.sample, values)
        self._call = self._call or self.spawn().submit(Evaluator.evaluate, *own)
        return self._call

    def scores(self, pending: PendingEvaluation, interruptible: bool) -> Scores | None:
        """Wait for the evaluation. If it fails, play it once more before skipping it."""
        for _ in range(2):
            try:
                scores, self._call = self._run.result(self.submit(pending), interruptible), None
                return scores
            except RunError as error:
                self._run.console.say(str(error))
                self.stop()
        return None

    def stop(self) -> None:
        if self._worker:
            self._worker.stop()
        self._worker = self._call = None


class Evaluation(Duty):
    def __init__(self, is_awaited: bool) -> None:
        self._is_awaited = is_awaited
        self._training_returns = deque[float](maxlen=20)

    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        settings, is_exclusive = run.config.eval, run.config.env_exclusive
        variants = [None, *settings.variants] if settings.enabled else []
        self._judges = [_Judge(run, *each) for each in enumerate(variants)]
        for judge in self._judges:
            cleanup.callback(judge.stop)
        self._resident = [] if is_exclusive else self._judges[:_MOST_RESIDENT]
        for judge in self._resident:
            judge.spawn()
        if run.state.pending and self._judges and (run.is_ending or not is_exclusive):
            self._submit(run, run.state.pending)
        elif run.state.pending:  # That of an exclusive run's end, which has been put off.
            run.close_evaluation({})

    def last_round(self, run: Loop) -> float:
        """What a callback orders on this result is for the round after."""
        is_held = self._is_awaited and run.state.pending
        return run.progress.round + run.config.actors.lag - 1 if is_held else math.inf

    def on_round(self, run: Loop) -> None:
        self._finish_if_due(run)
        progress, settings = run.progress, run.config.eval
        every = 0 if run.config.env_exclusive else settings.every
        is_time = run.is_ending or is_due(every, progress.evaluated_step, progress.step)
        if is_time and progress.evaluated_step < progress.step and self._judges:
            progress.evaluated_step = progress.step
            run.write_policy()
            weights = {name: values.copy() for name, values in run.weights.items()}
            run.state.pending = PendingEvaluation(weights, run.stamp, settings.has_target)
            self._submit(run, run.state.pending)
            self._finish_if_due(run)

    def on_episodes(self, run: Loop, episodes: list[Row]) -> None:
        self._training_returns += (episode["return"] for episode in episodes)

    def on_interrupt(self, run: Loop, reason: BaseException) -> None:
        """An actor's failure may lie beyond the run's end. A signal does not wait to see."""
        if run.state.pending and not isinstance(reason, Stopped) and not self._is_awaited:
            self._finish(run, run.state.pending, interruptible=False)

    def _submit(self, run: Loop, pending: PendingEvaluation) -> None:
        if run.config.env_exclusive:
            run.stop_actors()
        for judge in self._resident:
            judge.submit(pending)

    def _finish_if_due(self, run: Loop) -> None:
        if pending := run.state.pending:
            is_done = all(judge.is_done for judge in self._judges)
            if is_done or self._is_awaited or _is_needed(run, pending):
                self._finish(run, pending)

    def _finish(self, run: Loop, pending: PendingEvaluation, interruptible: bool = True) -> None:
        found = {}
        with run.meter.timing("evaluation"):
            for place, judge in enumerate(self._judges):
                for following in self._judges[place + 1 : place + 2] if self._resident else ():
                    following.submit(pending)
                if scores := judge.scores(pending, interruptible):
                    found[judge.variant] = scores
                else:
                    which = f" of {judge.variant}" if judge.variant else ""
                    run.console.say(f"The evaluation{which} at step {pending.step:,} is skipped.")
                if judge not in self._resident:
                    judge.stop()
        if None in found:
            _apply(run, pending, found)
            if run.is_ending:
                _compare_with_training(run, found[None], self._training_returns)
        else:
            run.progress.score = None
            run.close_evaluation({})


def _is_needed(run: Loop, pending: PendingEvaluation) -> bool:
    """Before the next evaluation and, if it may end the run, before anything else is stored."""
    config = run.config
    intervals = [config.eval.every]
    if pending.may_end_run:
        intervals += [config.checkpoint.every, config.gif.every * config.gif.enabled]
    return run.is_ending or any(is_due(n, pending.step, run.progress.step) for n in intervals)


def _apply(run: Loop, pending: PendingEvaluation, found: dict[str | None, Scores]) -> None:
    settings, summary = run.config.eval, found[None].summary()
    score, success = summary["mean_return"], summary.get("success_rate")
    targets = ((score, settings.stop_at), (success, settings.stop_at_success))
    solved = any(got is not None and goal is not None and got >= goal for got, goal in targets)
    if solved and run.is_provisional:
        run.return_to_checkpoint()
    progress = run.progress
    progress.score, progress.solved = score, solved and pending.may_end_run
    results = {
        "/".join(filter(None, ["eval", variant, key.removeprefix("mean_")])): value
        for variant, scores in found.items()
        for key, value in scores.summary().items()
    }
    run.close_evaluation(results)
    _keep_if_best(run, pending, results)
    for variant, scores in found.items():
        _report(run, f"Step {pending.step:,}: {variant or 'evaluation'}", scores)
    for duty in run.duties:
        duty.on_evaluation(run, results)


def _keep_if_best(run: Loop, pending: PendingEvaluation, results: Row) -> None:
    metric, best = run.config.eval.metric, run.progress.best_score
    if metric not in results:
        advice = suggest(metric, results)
        run.console.say_once(f"An evaluation gave no {metric}, so it cannot be the best. {advice}")
        return
    sign = -1 if run.config.eval.minimize else 1
    if best is None or sign * results[metric] >= sign * best:
        run.progress.best_score = results[metric]
        run.state.best = run.encode_policy(pending.weights, pending.step)
        storage.write_bytes(run.folder.path / BEST, run.state.best)


def _compare_with_training(run: Loop, scores: Scores, returns: Sequence[float]) -> None:
    """Say if the most likely actions do far worse than the sampled ones of the last episodes."""
    settings, summary = run.config.eval, scores.summary()
    if settings.sample or settings.has_own_task or len(returns) < 10:
        return
    trained, spread = fmean(returns), max(pstdev(returns), summary["std_return"])
    if trained - summary["mean_return"] > max(2 * spread, abs(trained) / 2):
        run.console.say(
            f"Training episodes return {trained:.5g}, and evaluations only "
            f"{summary['mean_return']:.5g}. Evaluations take the most likely action, and this "
            "policy may need its randomness. eval.sample=true samples in them too."
        )


def _report(run: Loop, title: str, scores: Scores) -> None:
    for notice in scores.notices:
        run.console.say_once(notice)
    if scores.cut:
        limit = run.config.eval.max_steps
        run.console.say_once(f"Evaluation cuts episodes at {limit:,} steps (eval.max_steps).")
    summary = scores.summary()
    text = f"{title} return {summary['mean_return']:.5g} ± {summary['std_return']:.3g}"
    success = summary.get("success_rate")
    run.console.say(text if success is None else f"{text}, success {success:.0%}")
