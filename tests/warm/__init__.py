"""Commands that start in a tenth of a second, as forks of a warm process. See server.py."""

import atexit
import functools
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from rlrun.backends import forkserver

HERE = Path(__file__).parent
# These are read as the interpreter starts or as libraries are imported, which a fork has done.
EARLY = ("PYTHON", "OMP_", "GOMP_", "LD_", "LC_", "LANG")
FIRST_VARIABLES = dict(os.environ)


@functools.cache
def home():
    """Start the server, and return the folder with its socket and with an `rlrun` for PATH."""
    folder = tempfile.TemporaryDirectory()
    address, shim = Path(folder.name, "socket"), Path(folder.name, "rlrun")
    variables = FIRST_VARIABLES | forkserver.HASH_SEED
    variables |= {"OPENBLAS_NUM_THREADS": "1", "GOMP_SPINCOUNT": "2000"}
    with socket.create_server(str(address), family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, HERE / "server.py", str(listener.fileno())],
            pass_fds=[listener.fileno()],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
    atexit.register(lambda: (server.kill(), server.wait(), folder.cleanup()))
    shim.write_text(f'#!/bin/sh\nexec {shlex.join(client(address, -1))} -m rlrun "$@"\n')
    shim.chmod(0o755)
    return address.parent


def client(address, pid_pipe):
    return [sys.executable, "-SI", str(HERE / "client.py"), str(address), str(pid_pipe)]


def suits(variables):
    """Whether a command with these environment variables may be forked."""
    names = (name for name in {*variables, *FIRST_VARIABLES} if name.startswith(EARLY))
    return all(variables.get(name) == FIRST_VARIABLES.get(name) for name in names)


def python(*arguments, pid_pipe=-1):
    """The command line that does what `python ARGUMENTS` would."""
    return [*client(home() / "socket", pid_pipe), *map(str, arguments)]


class Process:
    """Like a Popen of `python ARGUMENTS` in a session of its own."""

    def __init__(self, *arguments, **options):
        reader, writer = os.pipe()
        line = python(*arguments, pid_pipe=writer)
        self.client = subprocess.Popen(line, pass_fds=[writer], **options)
        os.close(writer)
        with open(reader) as pid:
            self.pid = int(pid.readline())

    def send_signal(self, number):
        if self.client.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(15)

    def kill(self):
        self.send_signal(9)

    def __getattr__(self, name):
        return getattr(self.client, name)
