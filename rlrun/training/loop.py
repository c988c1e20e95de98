"""The orchestrator: it walks the schedule, tells workers what is next, and does no training."""

import functools
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlrun.backends.handles import InlineWorker, Waiter, Worker
from rlrun.backends.processes import ProcessWorker
from rlrun.config.schedule import is_due
from rlrun.core import storage
from rlrun.core.errors import RunError, Stopped
from rlrun.core.signals import StopRequest
from rlrun.core.spec import Arrays
from rlrun.envs.environment import Task
from rlrun.policy.policy import encode_policy
from rlrun.replay.rings import Window
from rlrun.reporting.console import Console
from rlrun.store import checkpoints
from rlrun.store.actor_state import ActorState
from rlrun.store.checkpoints import Checkpoint
from rlrun.store.folder import BEST, POLICY, RunFolder
from rlrun.store.metrics import Metrics
from rlrun.training.actors import Collector
from rlrun.training.meter import Reporter
from rlrun.training.plan import schedule_of
from rlrun.training.recording import Filming
from rlrun.training.restarts import Restarts
from rlrun.workers.actor import Actor, Report
from rlrun.workers.evaluator import Evaluation, Evaluator
from rlrun.workers.exchange import Exchange
from rlrun.workers.learner import Learner


@dataclass
class Surroundings:
    """What outlasts a restart of the learner."""

    task: Task
    folder: RunFolder
    console: Console
    stop: StopRequest
    restarts: Restarts
    filming: Filming
    place_actor: Callable[..., Worker]


class _Interrupted(Exception):
    """Unwinds to where the run is saved, and then ends with `reason`."""

    def __init__(self, reason: BaseException) -> None:
        self.reason = reason


class Orchestrator:
    """Takes a run from `state` to its end, keeping `state` as of the latest whole turn."""

    def __init__(self, surroundings: Surroundings, state: Checkpoint, exchange: Exchange) -> None:
        self._around, self._state, self._exchange = surroundings, state, exchange
        self._task, self._config = surroundings.task, surroundings.task.config
        self._folder, self._console = surroundings.folder, surroundings.console
        self._progress = state.progress
        self._schedule = schedule_of(self._config, self._progress.loaded_steps)
        self._place = InlineWorker if self._config.runtime == "inline" else ProcessWorker
        self._waiter = Waiter()
        self._collectors: list[Collector] = []
        self._helpers: dict[str, Worker] = {}
        self._saved, self._first_round = replace(self._progress), self._progress.round
        self._earlier_restarts = self._progress.restarts - surroundings.restarts.count

    def run(self) -> None:
        """Raises WorkerLost if the learner is; every other fault of a worker is handled here."""
        with ExitStack() as cleanup:
            self._metrics = cleanup.enter_context(
                closing(Metrics(self._folder.path, self._progress))
            )
            steps = self._schedule.rounds * self._schedule.round_steps
            self._reporter = Reporter(self._progress, steps, self._metrics, self._console)
            cleanup.callback(self._stop_workers)
            try:
                with self._reporter.timing("start-up"):
                    self._start_workers()
                self._train()
            except _Interrupted as interruption:
                self._save()
                raise interruption.reason from None

    def _train(self) -> None:
        progress, config = self._progress, self._config
        while True:
            at_end = progress.round >= self._schedule.rounds
            if progress.evaluated_step < progress.step and (
                at_end or is_due(config.eval.every, progress.evaluated_step, progress.step)
            ):
                self._evaluate()
            if at_end or progress.solved:
                return self._save()
            if config.gif.enabled and is_due(config.gif.every, progress.filmed_step, progress.step):
                progress.filmed_step = progress.step
                if not self._around.filming.workers:
                    self._around.filming.start(
                        self._weights(), self._folder.gif(config, progress.step)
                    )
            overdue = progress.seconds - self._saved.seconds >= config.checkpoint.seconds
            if overdue or is_due(config.checkpoint.every, self._saved.step, progress.step):
                self._save()
            self._turn()

    def _turn(self) -> None:
        state, progress = self._state, self._progress
        # Actors are built during their first round.
        with self._reporter.timing("waiting" if progress.round > self._first_round else "start-up"):
            reports = self._gather_round()
        heads = np.array([head for report in reports for head in report.state.heads])
        carry = np.concatenate([actor.carry for actor in state.actors])
        turn = self._ask("learner", "step", progress.round, Window(state.heads, heads), carry)
        state.actors = [report.state for report in reports]
        progress.round += 1
        progress.step += self._schedule.round_steps
        progress.updates += turn.updates
        self._reporter.record(reports, turn)
        if progress.exact and any(report.inexact for report in reports):
            progress.exact = False
            self._console.say(
                "An episode could not be rebuilt from its seed and actions, and was closed as "
                "truncated. The run is no longer exact: it differs from an undisturbed one."
            )

    def _gather_round(self) -> list[Report]:
        self._wait_until(lambda: all(collector.reports for collector in self._collectors))
        reports = [collector.reports.popleft() for collector in self._collectors]
        for report in reports:
            if isinstance(report, RunError):
                raise _Interrupted(report)
        return reports  # type: ignore[return-value]

    def _evaluate(self) -> None:
        progress, settings = self._progress, self._config.eval
        with self._reporter.timing("evaluation"):
            evaluation = self._try_evaluation() or self._try_evaluation()
        progress.evaluated_step = progress.step
        self._write_policy()
        if evaluation is None:
            progress.score = None
            return self._console.say(f"The evaluation at step {progress.step:,} is skipped.")
        if evaluation.cut:
            self._console.say_once(
                f"Evaluation cuts episodes at {settings.max_steps:,} steps (eval.max_steps)."
            )
        summary = evaluation.summary()
        self._reporter.write({f"eval/{k.removeprefix('mean_')}": v for k, v in summary.items()})
        progress.score, success = summary["mean_return"], summary.get("success_rate")
        if progress.best_score is None or progress.score >= progress.best_score:
            progress.best_score, self._state.best = progress.score, self._state.policy
            storage.write_bytes(self._folder.path / BEST, self._state.best)
        targets = ((progress.score, settings.stop_at), (success, settings.stop_at_success))
        progress.solved = any(
            got is not None and wanted is not None and got >= wanted for got, wanted in targets
        )
        score = f"{progress.score:.5g} ± {summary['std_return']:.3g}"
        text = f"Step {progress.step:,}: evaluation return {score}"
        self._console.say(text + ("" if success is None else f", success {success:.0%}"))

    def _try_evaluation(self) -> Evaluation | None:
        if "evaluator" not in self._helpers:
            self._start_evaluator()
        try:
            arguments = (self._weights(), self._config.eval.episodes, self._config.seed)
            return self._ask("evaluator", "evaluate", *arguments, interruptible=True)
        except RunError as error:
            self._console.say(str(error))
            self._helpers.pop("evaluator").stop()
            return None

    def _save(self) -> None:
        state, progress = self._state, self._progress
        if (progress.step, progress.evaluated_step) == (
            self._saved.step,
            self._saved.evaluated_step,
        ):
            return
        with self._reporter.timing("checkpoints"):
            if progress.step > self._saved.step:
                state.learner = self._ask("learner", "state", progress.round)
            self._write_policy()
            self._reporter.tick(now=True)
            progress.metrics_bytes = self._metrics.sync()
            progress.restarts = self._earlier_restarts + self._around.restarts.count
            keep = self._config.checkpoint.keep
            checkpoints.save(
                self._folder, state, self._exchange.rings, self._schedule.kept_rows, keep
            )
        self._saved = replace(progress)
        self._console.log(f"Saved {state.path}")

    def _weights(self) -> Arrays:
        return self._exchange.weights(self._progress.round)

    def _write_policy(self) -> None:
        self._state.policy = encode_policy(
            self._config, self._task.spec, self._weights(), self._progress.step
        )
        storage.write_bytes(self._folder.path / POLICY, self._state.policy)

    def _start_workers(self) -> None:
        config, state = self._config, self._state
        arguments = (self._exchange, self._task, self._schedule, state.learner)
        self._helpers["learner"] = self._place(
            "The learner", config.actors.timeout, Learner, *arguments
        )
        for index, actor in enumerate(state.actors):
            on_loss = functools.partial(self._around.restarts.allow, f"actor {index}")
            hire = functools.partial(self._start_actor, index)
            self._collectors.append(Collector(hire, on_loss, actor, self._progress.round))
        self._start_evaluator()
        if config.compile:
            self._compile()

    def _compile(self) -> None:
        if self._ask("learner", "load_compiled", interruptible=True):
            return
        self._console.say("Compiling the update. Later runs with these settings skip this.")
        for _ in range(2):  # The compiler may have been killed, which should not change the run.
            if (problem := self._ask("learner", "compile", interruptible=True)) is None:
                return
        self._console.say(f"The update runs uncompiled, because compiling it failed. {problem}")
        if self._progress.updates:
            self._progress.exact = False
            self._console.say("It ran compiled until now, so the run is no longer exact.")
        self._around.task = replace(self._task, config=replace(self._config, compile=False))
        self._folder.write_config(self._around.task.config)

    def _start_actor(self, index: int, state: ActorState) -> Worker:
        arguments = (self._exchange, self._task, self._schedule, index, state)
        return self._around.place_actor(
            f"Actor {index}", self._config.actors.timeout, Actor, *arguments
        )

    def _start_evaluator(self) -> None:
        self._helpers["evaluator"] = self._place(
            "The evaluator", self._config.actors.timeout, Evaluator, self._task
        )

    def _workers(self) -> list[Worker]:
        return [*self._helpers.values(), *(collector.worker for collector in self._collectors)]

    def _stop_workers(self) -> None:
        for worker in self._workers():
            worker.stop()

    def _ask(self, helper: str, method: str, *arguments: Any, interruptible: bool = False) -> Any:
        worker = self._helpers[helper]
        worker.send(method, *arguments)
        self._wait_until(lambda: worker.done, interruptible)
        return worker.result()

    def _wait_until(self, condition: Callable[[], bool], interruptible: bool = True) -> None:
        """Keep the actors, the GIF and the console going meanwhile."""
        stop, schedule = self._around.stop, self._schedule
        while True:
            if stop.signal_number and interruptible:
                raise _Interrupted(Stopped(stop.signal_number))
            if not stop.signal_number:
                last_allowed = min(self._progress.round + schedule.actors.lag, schedule.rounds - 1)
                for collector in self._collectors:
                    collector.advance(last_allowed)
            self._around.filming.check()
            self._reporter.tick()
            if condition():
                return
            self._waiter.wait([*self._workers(), *self._around.filming.workers])
