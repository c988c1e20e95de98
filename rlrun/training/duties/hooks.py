"""Calling the user's callbacks, at points that the schedule fixes.

What a callback is owed stays in the run's state until it has heard it. So one that raises is called
again after the resume, from the state that it had before.
"""

import copy
import math
import signal
import sys
import traceback
import zlib
from contextlib import ExitStack, nullcontext
from dataclasses import FrozenInstanceError
from typing import Any

from rlrun.core.errors import RunError, Stopped
from rlrun.core.seeds import Stream, derive, seeded_globals
from rlrun.core.values import freeze, thaw
from rlrun.store import checkpoints
from rlrun.store.hook_state import Event
from rlrun.store.metrics import Row
from rlrun.training.callbacks import Callback, LiveRun, overrides
from rlrun.training.duties import Duty
from rlrun.training.loop import Interrupted, Loop


class Hooks(Duty):
    def __init__(self, callbacks: dict[str, Callback], methods: dict[str, Any] | None) -> None:
        self._callbacks, self._methods = callbacks, methods
        self._rows: list[Row] = []
        self._is_loaded = self._is_starting = self._is_watching = False

    def any_has(self, hook: str) -> bool:
        return any(overrides(callback, hook) for callback in self._callbacks.values())

    def on_start(self, run: Loop, cleanup: ExitStack) -> None:
        self._is_starting = bool(self._callbacks)
        known = set(run.state.hooks.states)
        self._load(run)
        if run.state.hooks.states.keys() != known:  # For a learner that is lost before the next.
            checkpoints.save(run.folder, run.state, run.exchange.rings, run.config)

    def last_round(self, run: Loop) -> float:
        """The first callbacks of a launch may yet give orders for the round after this."""
        return run.progress.round + run.config.actors.lag - 1 if self._is_starting else math.inf

    def on_metrics(self, run: Loop, row: Row) -> None:
        if not self._is_watching and self.any_has("on_metrics"):
            self._rows.append(row)

    def on_episodes(self, run: Loop, episodes: list[Row]) -> None:
        self._owe(run, "on_episodes", episodes)

    def on_evaluation(self, run: Loop, results: Row) -> None:
        if self._owe(run, "on_evaluation", results):
            self.on_round(run)

    def on_round(self, run: Loop) -> None:
        self._is_starting, owed = False, run.state.hooks.owed
        try:
            while owed:
                if owed[0].callback in self._callbacks:  # A resume may have dropped it.
                    self._call(run, owed[0].callback, owed[0].hook, owed[0].argument)
                del owed[0]
            self._show_rows(run)
        except RunError as failure:
            raise Interrupted(failure, even_if_solved=True) from None
        except KeyboardInterrupt as stop:
            if isinstance(stop, Stopped):  # A second Ctrl-C.
                raise
            raise Interrupted(Stopped(signal.SIGINT), even_if_solved=True) from None

    def on_end(self, run: Loop) -> None:
        ended, step = run.state.hooks.ended, run.progress.step
        for name in [name for name in self._callbacks if ended.get(name) != step]:
            if not self._is_loaded:
                self._load(run)
            with run.amending():
                self._show_rows(run)
                self._call(run, name, "on_end")
                self._show_rows(run)
                ended[name] = step

    def _owe(self, run: Loop, hook: str, argument: Any) -> bool:
        names = [name for name, callback in self._callbacks.items() if overrides(callback, hook)]
        run.state.hooks.owed += [Event(name, hook, argument) for name in names]
        return bool(names)

    def _show_rows(self, run: Loop) -> None:
        """Rows that are logged meanwhile are not shown, or there would be no end of them."""
        rows, self._rows, self._is_watching = self._rows, [], True
        try:
            for row in rows:
                for name, callback in self._callbacks.items():
                    if overrides(callback, "on_metrics"):
                        self._call(run, name, "on_metrics", row)
        finally:
            self._is_watching = False

    def _load(self, run: Loop) -> None:
        self._is_loaded, states = True, run.state.hooks.states
        for name, callback in self._callbacks.items():
            try:
                if name in states:
                    callback.load_state_dict(thaw(states[name]))
                self._remember(run, name)
            except Exception:
                raise _failure(name, "state") from None

    def _call(self, run: Loop, name: str, hook: str, *arguments: Any) -> None:
        """Call a hook. One that fails leaves no order, no new value and no request to stop."""
        orders, progress = run.state.hooks.orders, run.progress
        stream = zlib.crc32(f"{name}.{hook}".encode())
        seed = derive(run.config.seed, Stream.CALLBACK, stream, progress.round)
        before = (len(orders), progress.stopped, len(run.state.changes))
        live = LiveRun(run, self._methods, name, hook, seed)
        try:
            with nullcontext() if hook == "on_metrics" else seeded_globals(seed):
                getattr(self._callbacks[name], hook)(live, *copy.deepcopy(arguments))
            self._remember(run, name)
        except BaseException as error:
            del orders[before[0] :], run.state.changes[before[2] :]
            progress.stopped = before[1]
            if isinstance(error, KeyboardInterrupt):
                raise
            raise _failure(name, hook) from None

    def _remember(self, run: Loop, name: str) -> None:
        if overrides(callback := self._callbacks[name], "state_dict"):
            run.state.hooks.states[name] = freeze(callback.state_dict(), f"{name}.state_dict()")


def _failure(name: str, place: str) -> RunError:
    text = f"The callback {name} failed in its {place}:\n{traceback.format_exc().rstrip()}"
    if isinstance(sys.exception(), FrozenInstanceError):
        text += '\nrun.config is read-only. To change a value, call run.set("algo.lr", 1e-4).'
    return RunError(text)
