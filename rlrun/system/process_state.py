"""What a process shares with all its code, and so with a caller and with every environment."""

import logging
import multiprocessing
import os
import random
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [  # How to read each, and set it.
    (os.getcwd, os.chdir),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (lambda: list(sys.argv), partial(setattr, sys, "argv")),
    (
        partial(multiprocessing.get_start_method, True),
        partial(multiprocessing.set_start_method, force=True),
    ),
]
_IMPORT_EFFECTS: dict[str, list[tuple[Callable[[Any], Any], Any]]] = {}


@contextmanager
def preserved(lasting: Collection[str] = ()) -> Iterator[None]:
    """Put it all back afterwards, but for the environment variables that are `lasting`."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_initialized():
            undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        undo.callback(torch.set_flush_denormal, _flushes_denormals())
        undo.enter_context(np.errstate(**np.geterr()))
        undo.callback(logging.disable, logging.root.manager.disable)
        undo.callback(_set_variables, dict(os.environ), lasting)
        for read, change in _SETTINGS:
            undo.enter_context(_restoring(read, change))
        if threading.current_thread() is threading.main_thread():
            undo.callback(_set_handlers, {n: signal.getsignal(n) for n in signal.Signals})
        yield


@contextmanager
def as_if_imported_anew(module: str) -> Iterator[None]:
    """Wrap an import, and redo what it did to this process the first time, which was undone."""
    for change, value in _IMPORT_EFFECTS.get(module, ()):
        change(value)
    variables, before = dict(os.environ), [read() for read, _ in _SETTINGS]
    yield
    changed = {name: text for name, text in os.environ.items() if variables.get(name) != text}
    effects = [
        (change, read())
        for (read, change), was in zip(_SETTINGS, before, strict=True)
        if read() != was
    ]
    _IMPORT_EFFECTS.setdefault(module, [(os.environ.update, changed), *effects])


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Give rlrun's own arithmetic torch's defaults, whatever a caller or an environment has set."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(dtype)


def _flushes_denormals() -> bool:
    return bool(torch.tensor(1e-30, dtype=torch.float32) * 1e-10 == 0)


def _set_variables(wanted: dict[str, str], lasting: Collection[str]) -> None:
    for name in os.environ.keys() - wanted.keys() - set(lasting):
        del os.environ[name]
    os.environ.update({k: v for k, v in wanted.items() if os.environ.get(k) != v})


@contextmanager
def _restoring(read: Callable[[], Any], change: Callable[[Any], Any]) -> Iterator[None]:
    value = read()
    try:
        yield
    finally:
        with suppress(OSError):  # A folder may have been moved.
            change(value)


def _set_handlers(handlers: dict[signal.Signals, object]) -> None:
    for number, handler in handlers.items():
        if handler is not None and signal.getsignal(number) is not handler:
            signal.signal(number, handler)  # type: ignore[arg-type]
