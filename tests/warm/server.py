"""Runs `python -m rlrun ...` and `python -c ...` in forks of one process that has imported torch.

A new interpreter spends some seconds on imports, and its workers' fork server as many again. The
suite has hundreds of commands, so it lets client.py ask this server for them instead.
"""

import atexit
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback
import types

from rlrun.backends import forkserver
from rlrun.cli.main import COMMANDS
from rlrun.system.imports import import_for_good
from rlrun.system.signals import STOP_SIGNALS

LIBRARIES = ("matplotlib.figure", "optuna", "torch._dynamo", "onnxscript", "moviepy", "minari")


def become(request, descriptors):
    """Make this process what a new interpreter would be, and run the command."""
    os.setsid()
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"] | forkserver.HASH_SEED)
    kind, target, *arguments = request["arguments"]
    sys.orig_argv, sys.argv = [sys.executable, kind, target, *arguments], [kind, *arguments]
    sys.path[0] = request["folder"] if kind == "-m" else ""
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    importlib.invalidate_caches()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    forkserver.fork_off()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    # The command would otherwise take that server for a process of its caller's, and spare it.
    shut_down = forkserver.shut_down
    forkserver.shut_down = lambda spared: shut_down([])
    status = 0
    try:
        if kind == "-m":
            runpy.run_module(target, run_name="__main__")
        else:
            exec(compile(target, "<string>", "exec"), vars(main))
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)


def answer(connection):
    """Tell the client the command's process id, and later its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    descriptors = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile() as lines:
        request = json.loads(lines.readline())
    if not (child := os.fork()):
        connection.close()
        become(request, descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    connection.sendall(b"%d\n" % child)
    connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def serve(listener):
    for name in ("rlrun.workers.preload", "rlrun.cli.preload", "rlrun.api", *LIBRARIES):
        import_for_good(name)
    for name in COMMANDS:
        import_for_good(f"rlrun.cli.{name}")
    assert threading.active_count() == 1, "a fork would lose the other threads"
    atexit._clear()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as connection:
            if not os.fork():
                try:
                    listener.close()
                    answer(connection)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
