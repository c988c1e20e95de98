"""The functions of the public API."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlrun import algos
from rlrun.agent import Agent, read_agent
from rlrun.config.request import Request
from rlrun.config.validation import canonical
from rlrun.policy.policy import Policy
from rlrun.run import launch
from rlrun.run.setup.plan import compose_run
from rlrun.store.folder import PathLike, policy_file
from rlrun.store.policies import read_policy
from rlrun.system import streams, usercode
from rlrun.system.process_state import preserved, torch_defaults
from rlrun.trees import Tree, merge


@contextmanager
def _as_guest() -> Iterator[None]:
    """Run a function of the API, and leave the caller's process as it was found."""
    with usercode.one_command(), preserved(), torch_defaults(), streams.forgiving():
        yield


@_as_guest()
def train(**settings: Any) -> launch.Run:
    """Train to the end, with the command line's settings.

    Groups are dicts, as in `algo={"name": "sac", "lr": 1e-3}`, or dotted keys. `env`, `algo` and
    `algo.encoder` also take the class itself. Raises InputError, RunError, or Stopped once a
    checkpoint is saved.
    """
    return launch.train(compose_run(Request.from_python(_read(settings))))


@_as_guest()
def resume(run: PathLike, /, **changes: Any) -> launch.Run:
    """Carry a run on from its latest checkpoint, or from the one named. `steps` extends it."""
    return launch.resume(run, _read(changes), getattr(run, "_code", {}))


@_as_guest()
def load_policy(run: PathLike, /, policy: str | int | None = None, agent: Any = None) -> Policy:
    """Load the policy of a run, a checkpoint or a file.

    `policy` may be "latest", "best", a step or a name that a callback saved. With several
    agents, `agent` says whose policy it is, unless they all act alike.
    """
    file = policy_file(run, None if policy is None else str(policy))
    return read_policy(file, getattr(run, "_code", {}), None if agent is None else str(agent))


@_as_guest()
def load_agent(run: PathLike, /, agent: Any = None) -> Agent:
    """Load the whole algorithm from a run's latest checkpoint, or from the one named."""
    return read_agent(Path(run), getattr(run, "_code", {}), None if agent is None else str(agent))


def _read(settings: Tree) -> Tree:
    """Normalize the caller's settings.

    A built-in class is replaced by its name, for its presets.
    """
    tree = canonical(settings)
    given = tree.get("algo", {}).get("name")
    name = next((name for name, algorithm in algos.BUILT_IN.items() if algorithm is given), None)
    return merge(tree, {"algo": {"name": name}}) if name else tree
