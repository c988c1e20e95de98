"""The functions of the public API."""

from typing import Any

from rlrun.config.configuration import canonical
from rlrun.config.fields import Tree
from rlrun.core.errors import InputError
from rlrun.policy.policy import Policy, read_policy
from rlrun.store.folder import PathLike, policy_file
from rlrun.training import launch
from rlrun.training.plan import Factory


def train(**settings: Any) -> launch.Run:
    """Train to the end, with the command line's settings.

    Groups are dicts, as in `algo={"name": "sac", "lr": 1e-3}`, or dotted keys. `env` may also be a
    class or a factory. Raises InputError, RunError, or Stopped once a checkpoint is saved.
    """
    return launch.train(*_split(settings))


def resume(run: PathLike, /, **changes: Any) -> launch.Run:
    """Carry a run on from its latest checkpoint, or from the one named. `steps` extends it."""
    return launch.resume(run, *_split(changes))


def load_policy(run: PathLike, /, policy: str | int | None = None) -> Policy:
    """The policy of a run, checkpoint or file. Of a run: "latest", "best" or a saved step."""
    return read_policy(policy_file(run, None if policy is None else str(policy)))


def _split(settings: dict[str, Any]) -> tuple[Tree, Factory]:
    env = settings.get("env")
    if hasattr(env, "step") and not callable(env):
        raise InputError(
            "Every worker builds its own environment: pass a class or a factory, not an instance."
        )
    factory = settings.pop("env") if callable(env) else None
    return canonical(settings), factory
