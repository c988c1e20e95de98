"""Calling the user's callbacks, at points that the schedule fixes.

Events are saved with the run until their callback has received them, so a resume loses none. A
callback that raises is called again after the resume, from the state that it had before.
"""

import copy
import signal
import sys
import traceback
import zlib
from contextlib import nullcontext
from dataclasses import FrozenInstanceError
from typing import Any

from rlrun.data.values import freeze, thaw
from rlrun.errors import RunError, Stopped
from rlrun.run.callbacks import Callback, overrides
from rlrun.run.live_run import LiveRun
from rlrun.run.metrics_log import MetricsLog
from rlrun.run.observers import Observer, RunView
from rlrun.run.state import Interrupted, RunState
from rlrun.seeds import Stream, derive, seeded_globals
from rlrun.store.callback_state import Event
from rlrun.store.metrics import Row


class CallbackCalls(Observer):
    """Queues events as an observer, and hands them to the callbacks when the loop says so.

    `env_methods` has the signatures against which a callback's environment calls are checked.
    """

    def __init__(
        self,
        state: RunState,
        log: MetricsLog,
        callbacks: dict[str, Callback],
        env_methods: dict[str, Any] | None,
    ) -> None:
        self._state, self._log = state, log
        self._callbacks, self._env_methods = callbacks, env_methods
        self._rows: list[Row] = []
        self._is_loaded = self._is_showing_rows = self.is_first_delivery_due = False

    @property
    def need_evaluations_at_once(self) -> bool:
        """Whether a callback could act on a result, or on steps that a result would undo."""
        may_end_run = bool(self._callbacks) and self._state.config.eval.has_target
        return may_end_run or bool(self._having("on_evaluation"))

    def on_start(self, run: RunView) -> None:
        self.is_first_delivery_due = bool(self._callbacks)
        states = self._state.checkpoint.callbacks.states
        known = set(states)
        self._load()
        if states.keys() != known:  # The learner may be lost before the next checkpoint.
            self._state.write_checkpoint()

    def on_metrics(self, run: RunView, row: Row) -> None:
        if not self._is_showing_rows and self._having("on_metrics"):
            self._rows.append(row)

    def on_episodes(self, run: RunView, episodes: list[Row]) -> None:
        self._queue("on_episodes", episodes)

    def on_evaluation(self, run: RunView, results: Row) -> None:
        self._queue("on_evaluation", results)

    def deliver(self) -> None:
        """Call the callbacks with the events that they have not yet received."""
        self.is_first_delivery_due, events = False, self._state.checkpoint.callbacks.undelivered
        try:
            while events:
                if events[0].callback in self._callbacks:  # A resume may have dropped it.
                    self._call(events[0].callback, events[0].hook, events[0].argument)
                del events[0]
            self._show_rows()
        except RunError as failure:
            raise Interrupted(failure, even_if_solved=True) from None
        except KeyboardInterrupt as stop:
            if isinstance(stop, Stopped):  # A second Ctrl-C.
                raise
            raise Interrupted(Stopped(signal.SIGINT), even_if_solved=True) from None

    def on_end(self, run: RunView) -> None:
        """Call each `on_end` once, and amend the last checkpoint with what it has done."""
        ended, step = self._state.checkpoint.callbacks.ended, run.progress.step
        for name in [name for name in self._callbacks if ended.get(name) != step]:
            if not self._is_loaded:
                self._load()
            with self._log.opened():
                self._show_rows()
                self._call(name, "on_end")
                self._show_rows()
                ended[name] = step
                self._log.sync()
            self._state.write_checkpoint()

    def _having(self, hook: str) -> list[str]:
        return [name for name, callback in self._callbacks.items() if overrides(callback, hook)]

    def _queue(self, hook: str, argument: Any) -> None:
        events = [Event(name, hook, argument) for name in self._having(hook)]
        self._state.checkpoint.callbacks.undelivered += events

    def _show_rows(self) -> None:
        """Call `on_metrics`. Rows that it logs are not shown, or there would be no end of them."""
        rows, self._rows, self._is_showing_rows = self._rows, [], True
        try:
            for row in rows:
                for name in self._having("on_metrics"):
                    self._call(name, "on_metrics", row)
        finally:
            self._is_showing_rows = False

    def _load(self) -> None:
        self._is_loaded, states = True, self._state.checkpoint.callbacks.states
        for name, callback in self._callbacks.items():
            try:
                if name in states:
                    callback.load_state_dict(thaw(states[name]))
                self._remember(name)
            except Exception:
                raise _failure(name, "state") from None

    def _call(self, name: str, hook: str, *arguments: Any) -> None:
        """Call a hook. If it fails, undo its environment calls, its new values and its stop."""
        checkpoint, progress = self._state.checkpoint, self._state.progress
        env_calls, stream = checkpoint.callbacks.env_calls, zlib.crc32(f"{name}.{hook}".encode())
        seed = derive(self._state.config.seed, Stream.CALLBACK, stream, progress.round)
        calls, changes, stopped = len(env_calls), len(checkpoint.changes), progress.stopped
        live = LiveRun(self._state, self._log, self._env_methods, name, hook, seed)
        try:
            with nullcontext() if hook == "on_metrics" else seeded_globals(seed):
                getattr(self._callbacks[name], hook)(live, *copy.deepcopy(arguments))
            self._remember(name)
        except BaseException as error:
            del env_calls[calls:], checkpoint.changes[changes:]
            progress.stopped = stopped
            if isinstance(error, KeyboardInterrupt):
                raise
            raise _failure(name, hook) from None

    def _remember(self, name: str) -> None:
        if overrides(callback := self._callbacks[name], "state_dict"):
            frozen = freeze(callback.state_dict(), f"{name}.state_dict()")
            self._state.checkpoint.callbacks.states[name] = frozen


def _failure(name: str, place: str) -> RunError:
    text = f"The callback {name} failed in its {place}:\n{traceback.format_exc().rstrip()}"
    if isinstance(sys.exception(), FrozenInstanceError):
        text += '\nrun.config is read-only. To change a value, call run.set("algo.lr", 1e-4).'
    return RunError(text)
