"""One job of a sweep or study, as a process. It plans its run, and trains once it has CPUs."""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from rlrun import algos
from rlrun.backends import forkserver, serving
from rlrun.cli.main import exit_after
from rlrun.config.request import Composition
from rlrun.config.sweeps import Outcome
from rlrun.errors import InputError, MachineError, RunError, gist, is_machines_fault
from rlrun.run import launch
from rlrun.run.observers import Observer, RunView
from rlrun.run.setup.device import gpus_for
from rlrun.run.setup.plan import Plan
from rlrun.store.metrics import Row
from rlrun.system.signals import STOP_SIGNALS
from rlrun.trees import Tree, to_tree

_EVALUATED = "evaluated"


class Job:
    """The sweep's handle on one job. It has an `outcome` once the job's process has ended."""

    def __init__(self, composition: Composition, log: Path) -> None:
        self.log, (self._pipe, theirs) = log, forkserver.CONTEXT.Pipe()
        self.cpus: int | None = None  # Once it has said.
        self.gpus: list[int] = []  # Those that it may take, and once it is admitted, its own.
        self.is_admitted = self.was_killed = False
        self.outcome: Outcome | None = None
        self._said: Outcome | None = None
        self._began = time.monotonic()
        log.parent.mkdir(parents=True, exist_ok=True)
        # A variable may count only if it is set before Python starts, or before torch is imported.
        is_warm = forkserver.FORKS and not composition.variables
        context = forkserver.CONTEXT if is_warm else multiprocessing.get_context("spawn")
        asked = (to_tree(composition.config), composition.notices, sys.orig_argv)
        with theirs, composition.setting_variables(), forkserver.starting():
            arguments = (serving.Variables(), theirs, log, is_warm, *asked)
            self._process = context.Process(target=_serve, args=arguments)
            self._process.start()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def sources(self) -> list[Connection | int]:
        """The objects to wait on. One becomes readable when there is something to `receive`."""
        return [self._process.sentinel] + [self._pipe] * (not self._pipe.closed)

    def receive(self) -> bool:
        """Read the job's messages, and return whether its metrics hold a new evaluation."""
        status, has_evaluated = self._process.exitcode, False
        try:
            while not self._pipe.closed and self._pipe.poll():
                if isinstance(message := self._pipe.recv(), tuple):
                    self.cpus, self.gpus = message
                elif message == _EVALUATED:
                    has_evaluated = True
                else:
                    self._said = message
        except (EOFError, OSError):
            self._pipe.close()
        if status is not None:
            self.outcome = self._failure() if self._said is None else self._said
            self.was_killed = self._said is None and not 0 <= status <= 128
            self._pipe.close()
            self._process.close()
        return has_evaluated

    def admit(self, gpu: int | None) -> None:
        self.is_admitted, self.gpus = True, [] if gpu is None else [gpu]
        with suppress(OSError):  # If it has died, `receive` says so.
            self._pipe.send(gpu)

    def terminate(self) -> None:
        self._process.terminate()

    def join(self) -> None:
        self._process.join()

    def _failure(self) -> RunError:
        ending = "\n    ".join(self.log.read_text(errors="replace").splitlines()[-3:])
        return RunError(f"status {self._process.exitcode}; see {self.log}\n    {ending}")


class _EvaluationNotifier(Observer):
    """Tells the sweep when the job has a new evaluation."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def on_evaluation(self, run: RunView, results: Row) -> None:
        with suppress(OSError):  # The sweep has died, and this job is about to be stopped.
            self._pipe.send(_EVALUATED)


def _serve(
    _: None,
    pipe: Connection,
    log: Path,
    is_warm: bool,
    settings: Tree,
    notices: list[str],
    command: list[str],
) -> None:
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    multiprocessing.set_start_method(None, force=True)
    sys.orig_argv, admitted = command, Future[int | None]()
    if is_warm:
        atexit._clear()  # The server's.
        forkserver.fork_off(pipe)
    else:
        forkserver.warm_up()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def follow_sweep() -> None:
        with suppress(EOFError, OSError):  # The pipe closes with the sweep, however that dies.
            while True:
                admitted.set_result(pipe.recv())
        os.kill(os.getpid(), signal.SIGTERM)

    def admit(plan: Plan) -> int | None:
        pipe.send((plan.cpus, gpus_for(plan.config.device)))
        return admitted.result()

    def run() -> None:
        try:
            composition = Composition(algos.to_config(settings, is_stored=False), notices, {})
            score = launch.train(composition, admit, [_EvaluationNotifier(pipe)]).score
            pipe.send(float("nan") if score is None else float(score))
        except InputError as error:
            pipe.send(InputError(str(error)))
            raise
        except (RunError, OSError) as error:
            kind = MachineError if is_machines_fault(error) else RunError
            pipe.send(kind(f"{gist(error)} See {log}"))
            raise
        finally:
            atexit._run_exitfuncs()  # A forked process would end without.

    threading.Thread(target=follow_sweep, daemon=True).start()
    exit_after(run)
