"""Scoring the policy every so often, keeping the best, and ending a run that is good enough.

The run goes on while the evaluator plays. A result counts as of the step at which its weights were
taken, so everything is stored as if the learner had waited. Later rows of the metrics wait for the
result, and a run that it finds solved returns to the checkpoint of that step. The learner really
waits only if a user's callback may act on the result.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from statistics import fmean, pstdev

from rlrun.backends.handles import Handle
from rlrun.config.schedule import is_due
from rlrun.envs.opening import index_of
from rlrun.envs.task import Task, for_evaluation
from rlrun.errors import RunError, suggest
from rlrun.formats import storage
from rlrun.run.metrics_log import MetricsLog
from rlrun.run.state import RunState
from rlrun.run.workers import Wait, Workers
from rlrun.store.checkpoints import PendingEvaluation
from rlrun.store.metrics import Row
from rlrun.store.names import BEST
from rlrun.workers.evaluator import Evaluator, Scores

# This many evaluators keep their processes. Any others play one by one, once they are waited for.
_MOST_RESIDENT = 4


class Evaluation:
    """`is_awaited` makes the run wait for each result. `stop_actors` is for `env_exclusive`."""

    def __init__(
        self,
        state: RunState,
        workers: Workers,
        log: MetricsLog,
        wait: Wait,
        stop_actors: Callable[[], None],
        is_awaited: bool,
    ) -> None:
        self._state, self._log, self._stop_actors = state, log, stop_actors
        self._is_awaited, self._training_returns = is_awaited, deque[float](maxlen=20)
        variants = [None, *state.config.eval.variants] if state.config.eval.enabled else []
        self._slots = [_EvaluatorSlot(state, workers, wait, *each) for each in enumerate(variants)]
        self._resident = [] if state.config.env_exclusive else self._slots[:_MOST_RESIDENT]

    @property
    def is_being_awaited(self) -> bool:
        return self._is_awaited and self._state.pending is not None

    def start(self) -> None:
        """Start the evaluators, and give them the evaluation that a checkpoint left pending."""
        state = self._state
        for slot in self._resident:
            slot.spawn()
        if state.pending and self._slots and (state.is_ending or not state.config.env_exclusive):
            self._submit(state.pending)
        elif state.pending:  # It was for the end of an exclusive run, which has been extended.
            self._log.log_evaluation({})

    def stop(self) -> None:
        for slot in self._slots:
            slot.stop()

    def advance(self) -> Row | None:
        """Begin an evaluation if one is due, and return the results of one that has finished."""
        if results := self._finish_if_due():
            return results
        state, progress, settings = self._state, self._state.progress, self._state.config.eval
        every = 0 if state.config.env_exclusive else settings.every
        is_time = state.is_ending or is_due(every, progress.evaluated_step, progress.step)
        if not (is_time and progress.evaluated_step < progress.step and self._slots):
            return None
        progress.evaluated_step = progress.step
        state.write_policy()
        weights = {name: values.copy() for name, values in state.weights.items()}
        state.checkpoint.pending = PendingEvaluation(weights, state.stamp, settings.has_target)
        self._submit(state.checkpoint.pending)
        return self._finish_if_due()

    def finish_before_failing(self) -> Row | None:
        """Wait for a pending evaluation, which may show that the run had already been solved."""
        pending = None if self._is_awaited else self._state.pending
        return self._finish(pending, interruptible=False) if pending else None

    def note_training_episodes(self, episodes: list[Row]) -> None:
        self._training_returns += (episode["return"] for episode in episodes)

    def _submit(self, pending: PendingEvaluation) -> None:
        if self._state.config.env_exclusive:
            self._stop_actors()
        for slot in self._resident:
            slot.submit(pending)

    def _finish_if_due(self) -> Row | None:
        if not (pending := self._state.pending):
            return None
        is_done = all(slot.is_done for slot in self._slots)
        return self._finish(pending) if is_done or self._must_wait_for(pending) else None

    def _must_wait_for(self, pending: PendingEvaluation) -> bool:
        """A result must precede the next evaluation, and anything stored if it may end the run."""
        state, config = self._state, self._state.config
        intervals = [config.eval.every]
        if pending.may_end_run:
            intervals += [config.checkpoint.every, config.gif.every * config.gif.enabled]
        is_overtaken = any(is_due(n, pending.step, state.progress.step) for n in intervals)
        return self._is_awaited or state.is_ending or is_overtaken

    def _finish(self, pending: PendingEvaluation, interruptible: bool = True) -> Row | None:
        found, state = self._collect(pending, interruptible), self._state
        if None not in found:
            state.progress.score = None
            self._log.log_evaluation({})
            return None
        self._note_score(pending, found[None].summary())
        results = {
            "/".join(filter(None, ["eval", variant, key.removeprefix("mean_")])): value
            for variant, scores in found.items()
            for key, value in scores.summary().items()
        }
        self._log.log_evaluation(results)
        self._keep_if_best(pending, results)
        for variant, scores in found.items():
            self._report(f"Step {pending.step:,}: {variant or 'evaluation'}", scores)
        if state.is_ending:
            self._compare_with_training(found[None].summary())
            self._compare_with_limit(results.get("eval/cost"))
        return results

    def _collect(self, pending: PendingEvaluation, interruptible: bool) -> dict[str | None, Scores]:
        found, console = {}, self._state.console
        with self._log.timing("evaluation"):
            for place, slot in enumerate(self._slots):
                if self._resident and place + 1 < len(self._slots):
                    self._slots[place + 1].submit(pending)
                if scores := slot.scores(pending, interruptible):
                    found[slot.variant] = scores
                else:
                    which = f" of {slot.variant}" if slot.variant else ""
                    console.say(f"The evaluation{which} at step {pending.step:,} is skipped.")
                if slot not in self._resident:
                    slot.stop()
        return found

    def _note_score(self, pending: PendingEvaluation, summary: Row) -> None:
        state, settings = self._state, self._state.config.eval
        score, success = summary["mean_return"], summary.get("success_rate")
        targets = ((score, settings.stop_at), (success, settings.stop_at_success))
        solved = any(got is not None and goal is not None and got >= goal for got, goal in targets)
        solved &= state.config.cost.is_kept_by(summary.get("mean_cost"))
        if solved and state.is_provisional:
            # The run ends at the evaluation's step, so the workers need not be told.
            spent, seconds = state.progress.spent, self._log.seconds
            state.restore_checkpoint()
            state.progress.spent, state.progress.seconds = spent, seconds
            self._log.reset_clock()
        state.progress.score, state.progress.solved = score, solved and pending.may_end_run

    def _keep_if_best(self, pending: PendingEvaluation, results: Row) -> None:
        state, metric = self._state, self._state.config.eval.metric
        if not state.config.cost.is_kept_by(results.get("eval/cost")):
            return
        if metric not in results:
            problem = f"An evaluation gave no {metric}, so it cannot be the best."
            state.console.say_once(f"{problem} {suggest(metric, results)}")
            return
        sign, best = -1 if state.config.eval.minimize else 1, state.progress.best_score
        if best is None or sign * results[metric] >= sign * best:
            state.progress.best_score = results[metric]
            state.checkpoint.best = state.encode_policy(pending.weights, pending.step)
            storage.write_bytes(state.folder.path / BEST, state.checkpoint.best)

    def _compare_with_training(self, summary: Row) -> None:
        """Say if the most likely actions do far worse than the sampled ones of training."""
        settings, returns = self._state.config.eval, self._training_returns
        is_other_task = settings.has_own_task or self._state.config.self_play.enabled is True
        if settings.sample or is_other_task or len(returns) < 10:
            return
        trained, spread = fmean(returns), max(pstdev(returns), summary["std_return"])
        if trained - summary["mean_return"] > max(2 * spread, abs(trained) / 2):
            self._state.console.say(
                f"Training episodes return {trained:.5g}, and evaluations only "
                f"{summary['mean_return']:.5g}. Evaluations take the most likely action, and this "
                "policy may need its randomness. eval.sample=true samples in them too."
            )

    def _compare_with_limit(self, cost: float | None) -> None:
        settings, console = self._state.config.cost, self._state.console
        if settings.is_kept_by(cost):
            return
        if self._state.progress.best_score is None:
            console.say(
                f"No evaluation kept the cost limit of {settings.limit:g}, so "
                "there is no best policy."
            )
        else:
            console.say(
                f"The last policy breaks the cost limit of {settings.limit:g}. "
                "policy=best is one that kept it."
            )

    def _report(self, title: str, scores: Scores) -> None:
        console, summary = self._state.console, scores.summary()
        for notice in scores.notices:
            console.say_once(notice)
        if scores.cut:
            limit = self._state.config.eval.max_steps
            console.say_once(f"Evaluation cuts episodes at {limit:,} steps (eval.max_steps).")
        text = f"{title} return {summary['mean_return']:.5g} ± {summary['std_return']:.3g}"
        if self._state.config.cost.limit is not None:
            text += f", cost {summary['mean_cost']:.4g}"
        if "wins" in summary:
            text += ", with {wins} wins, {draws} draws and {losses} losses".format(**summary)
        success = summary.get("success_rate")
        console.say(text if success is None else f"{text}, success {success:.0%}")


class _EvaluatorSlot:
    """Keeps the evaluator of the run's own evaluation, or that of one of `eval.variants`."""

    def __init__(
        self, state: RunState, workers: Workers, wait: Wait, number: int, variant: str | None
    ) -> None:
        self._state, self._workers, self._wait = state, workers, wait
        self._number, self.variant = number, variant
        self._worker: Handle[Evaluator] | None = None
        self._call: Future[Scores] | None = None

    @property
    def is_done(self) -> bool:
        return not self._call or self._call.done()

    def spawn(self) -> Handle[Evaluator]:
        config = self._state.config
        if not self._worker:
            task = Task(for_evaluation(config, self.variant), self._state.spec)
            own = (task, config.eval.episodes, False, index_of(config, "evaluator", self._number))
            name = f"The evaluator of {self.variant}" if self.variant else "The evaluator"
            self._worker = self._workers.spawn(self._workers.backend, name, Evaluator, *own)
        return self._worker

    def submit(self, pending: PendingEvaluation) -> Future[Scores]:
        config, values = self._state.config, self._state.checkpoint.values_at(pending.step)
        own = (pending.weights, config.seed, config.eval.sample, values)
        self._call = self._call or self.spawn().submit(Evaluator.evaluate, *own)
        return self._call

    def scores(self, pending: PendingEvaluation, interruptible: bool) -> Scores | None:
        """Wait for the evaluation. If it fails, play it once more before skipping it."""
        for _ in range(2):
            try:
                scores, self._call = self._wait(self.submit(pending), interruptible), None
                return scores
            except RunError as error:
                self._state.console.say(str(error))
                self.stop()
        return None

    def stop(self) -> None:
        if self._worker:
            self._worker.stop()
        self._worker = self._call = None
