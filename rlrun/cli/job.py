"""One job of a sweep, as a process: `python -m rlrun.cli.job JSON`."""

import json
import os
import signal
import sys
import threading

from rlrun.backends import forkserver
from rlrun.cli.main import exit_after


def _stop_with_sweep() -> None:
    os.read(sys.stdin.fileno(), 1)  # It ends when the sweep's process does, however that dies.
    os.kill(os.getpid(), signal.SIGTERM)


def _run() -> None:
    forkserver.warm_up()
    threading.Thread(target=_stop_with_sweep, daemon=True).start()
    from rlrun import algos
    from rlrun.config.request import Composition
    from rlrun.training import launch

    settings, notices = json.loads(sys.argv.pop())
    run = launch.train(Composition(algos.to_config(settings), notices, {}))
    print(json.dumps({"score": run.score}))


if __name__ == "__main__":
    exit_after(_run)
