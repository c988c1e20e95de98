"""Finding the command, and turning its outcome into an exit status."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

import psutil

import rlrun
from rlrun.backends import forkserver
from rlrun.errors import InputError, RunError, Stopped, suggest
from rlrun.system import streams
from rlrun.system.imports import import_for_good
from rlrun.system.signals import STOP_SIGNALS

COMMANDS = {
    "train": "Train a policy, or with -m a sweep of them",
    "tune": "Search for good settings",
    "resume": "Carry a run on, or extend it",
    "eval": "Score a policy",
    "render": "Record a policy, as a GIF or MP4",
    "status": "List runs: how far each is, and how it ended",
    "plot": "Draw learning curves, and print final scores",
    "report": "Write a page of curves, statistics and runs, and a paper's figures",
    "export": "Write a policy as ONNX, or as a C header",
    "check": "See how rlrun reads an environment, and find its wiring mistakes",
}
_HELP, _COMPLETION = {"--help", "-h"}, {"--shell-completion", "-sc"}
_SWEEP = {"-m", "--multirun"}
_NO_WORKERS = {"-c", "--cfg", "-i", "--info", *_COMPLETION}


def main() -> NoReturn:
    _fix_hash_seed()
    arguments, sys.argv[1:] = sys.argv[1:], []  # An environment may parse them as its own.
    exit_after(lambda: _dispatch(arguments))


def exit_after(command: Callable[[], None]) -> NoReturn:
    # Workers are many and small; a pool of BLAS threads in each would only get in the way.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    streams.open_closed_descriptors()
    status, inherited = 0, psutil.Process().children()  # Such as the tee of `> >(tee log)`.
    with streams.forgiving():
        try:
            command()
        except (InputError, RunError, OSError) as error:
            print(f"rlrun: {error}", file=sys.stderr)
            status = 2 if isinstance(error, InputError) else 1
        except KeyboardInterrupt as stop:
            status = 128 + (stop.signal_number if isinstance(stop, Stopped) else signal.SIGINT)
        finally:
            for number in STOP_SIGNALS:  # All is over; a late one would only spoil the status.
                signal.signal(number, signal.SIG_IGN)
            forkserver.shut_down(spared=inherited)
    if sum(not thread.daemon for thread in threading.enumerate()) > 1:
        os._exit(status)  # Python would wait for a thread that an environment has left.
    sys.exit(status)


def _fix_hash_seed() -> None:
    """Start again with the workers' seed, unless rlrun is run by a debugger or the like."""
    start = sys.orig_argv[1:3]
    is_direct = start == ["-m", "rlrun"] or os.path.basename(start[0] if start else "") == "rlrun"
    if is_direct and not forkserver.HASH_SEED.keys() & os.environ.keys():
        os.execve(
            sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | forkserver.HASH_SEED
        )


def _dispatch(arguments: list[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name in _COMPLETION:  # As Hydra's shell scripts call it.
        name, rest = "train", arguments
    if name == "--version":
        print(rlrun.__version__)
    elif name in _HELP:
        print("Usage: rlrun COMMAND [key=value ...]\n")
        print("\n".join(f"  {command:8}{summary}" for command, summary in COMMANDS.items()))
        print("\n`rlrun COMMAND --help` lists a command's keys.")
    elif name not in COMMANDS:
        raise InputError(f"There is no command {name}. {suggest(name, COMMANDS)}")
    elif _HELP & {*rest}:
        command = import_for_good(f"rlrun.cli.{name}")
        print(f"Usage: rlrun {name} {command.usage(rest) if name == 'train' else command.USAGE}")
    else:
        load = import_for_good
        if name == "tune" or (name == "train" and _SWEEP & {*rest}):
            forkserver.warm_up("rlrun.cli.preload")
        elif name in ("train", "resume", "check") and not _NO_WORKERS & {*rest}:
            load = forkserver.import_for_both
        load(f"rlrun.cli.{name}").run(rest)
