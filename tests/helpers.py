import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import warm

import rlrun
from rlrun.config.command_line import CommandLine
from rlrun.config.request import Request
from rlrun.config.validation import canonical
from rlrun.formats import storage
from rlrun.replay.chunks import Chunk
from rlrun.run.setup.plan import ALGORITHMS, compose_run, make_plan
from rlrun.store import checkpoints
from rlrun.store.folder import RunFolder
from rlrun.trees import flatten, merge

ROOT = Path(__file__).resolve().parents[1]
ENVS, TASKS = ROOT / "tests" / "toy_envs.py", ROOT / "examples" / "tasks.py"
DOCKING = f"{ROOT}/examples/batched.py:Docking"
ENV_FOR = {"sac": "Pendulum-v1", "td3": "Pendulum-v1", "ddpg": "Pendulum-v1", "drq": "Pendulum-v1"}
ENV_FOR |= {"dqn": "CartPole-v1", "pqn": "CartPole-v1", "ppo": "CartPole-v1"}
# A callback that stops a run once, at its first episode after step 70.
STOP = """
import os, signal, rlrun
class Stop(rlrun.Callback):
    def on_episodes(self, run, episodes):
        if run.step >= 70 and not os.path.exists("stopped"):
            open("stopped", "w").close()
            os.kill(os.getpid(), signal.SIGTERM)
"""


def tiny(algo="sac", **changes):
    """The settings of a run that takes about a second. `a__b=` stands for the key a.b."""
    off_policy = {"warmup_steps": 40, "updates_per_step": 0.25}
    own = {"epochs": 2} if algo in ("ppo", "pqn") else off_policy
    base = {
        "env": ENV_FOR.get(algo, "Pendulum-v1"),
        "algo": {"name": algo, "hidden": [16], "batch_size": 16} | own,
        "actors": {"count": 1, "envs": 1, "steps": 20},
        "eval": {"every": 0, "episodes": 1, "max_steps": 50},
        "gif": {"enabled": False},
        "steps": 160,
        "preset": "none",
        "threads": 1,
        "compile": False,
    }
    return merge(base, canonical({key.replace("__", "."): value for key, value in changes.items()}))


def train(algo="sac", **changes):
    return rlrun.train(**tiny(algo, **changes))


def plan_for(settings):
    return make_plan(compose_run(Request.from_python(settings)).config)


def config_of(*arguments):
    """What `rlrun train` would run with."""
    request = CommandLine(list(arguments), ALGORITHMS).request
    return make_plan(compose_run(request).config).config


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def overrides(settings):
    def spelt(value):
        return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))

    return [f"{key}={spelt(value)}" for key, value in flatten(settings).items()]


def command(*arguments):
    return [sys.executable, "-m", "rlrun", *map(str, arguments)]


def cli(*arguments, status=0, **options):
    """Run a command. Only one that needs a new interpreter, for its `options`, gets one."""
    is_warm = options.keys() <= {"cwd", "env"} and warm.suits(options.get("env", os.environ))
    line = warm.python("-m", "rlrun", *arguments) if is_warm else command(*arguments)
    result = subprocess.run(line, capture_output=True, text=True, timeout=200, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@contextmanager
def background(*arguments):
    """The command in a process group of its own, which is gone afterwards."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    if warm.suits(os.environ):
        process = warm.Process("-m", "rlrun", *arguments, **streams)
    else:
        process = subprocess.Popen(command(*arguments), start_new_session=True, **streams)
    try:
        yield process
    finally:
        for member in group_of(process):
            member.kill()
        process.wait()


def group_of(process):
    members = []
    for member in psutil.process_iter():
        try:
            if os.getsid(member.pid) == process.pid and member.status() != psutil.STATUS_ZOMBIE:
                members.append(member)
        except (ProcessLookupError, psutil.NoSuchProcess):
            continue
    return members


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def metrics(run, key=None):
    path = Path(run, "metrics.jsonl")
    rows = [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
    return [row for row in rows if key is None or key in row]


def step_of(run):
    return max((row["step"] for row in metrics(run)), default=0)


def policy_bytes(run):
    return Path(run, "policy.safetensors").read_bytes()


def weights(run):
    return storage.read(Path(run, "policy.safetensors"), "policy")[0]


def last_checkpoint(run):
    return checkpoints.load_newest(RunFolder(Path(run)))[0]


def stored_rows(run):
    """For each ring, the rows in the run's last checkpoint."""
    return Chunk.join(last_checkpoint(run).read_rows()).rows


def same_arrays(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)
