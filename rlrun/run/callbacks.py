"""The base class of the user's callbacks, and building those that the settings name."""

import copy
from collections import Counter
from typing import Any, Self

from rlrun.config.recipes import TARGET, arguments_of
from rlrun.config.schema import Config, EvalConfig
from rlrun.errors import InputError, summarize
from rlrun.run.live_run import LiveRun
from rlrun.store.folder import short_name
from rlrun.system import usercode
from rlrun.trees import Tree


class Callback:
    """The base class of a user's callbacks. Override any of its methods; see docs/callbacks.md."""

    __slots__ = ("_built_with",)  # Not among `vars(self)`, which many a `state_dict` returns.
    _built_with: list[Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # So that a resume can tell when it is given an instance with other plain arguments.
        callback, given = super().__new__(cls), (*enumerate(args), *sorted(kwargs.items()))
        plain = [pair for pair in given if isinstance(pair[1], int | float | str)]
        object.__setattr__(callback, "_built_with", plain)
        return callback

    def on_episodes(self, run: LiveRun, episodes: list[dict[str, float]]) -> None:
        """Called after each round, with the training episodes that ended in it, if any."""

    def on_evaluation(self, run: LiveRun, results: dict[str, float]) -> None:
        """Called after each evaluation.

        The run waits for each result if a callback has this method.
        """

    def on_metrics(self, run: LiveRun, row: dict[str, float]) -> None:
        """Called with each row of metrics.jsonl.

        Rows depend on timing, so use them only to watch.
        """

    def on_end(self, run: LiveRun) -> None:
        """Called once when the run has finished, but not when it is interrupted."""

    def state_dict(self) -> dict[str, Any]:
        """Return the state that a resume must give back to `load_state_dict`."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def build_callbacks(config: Config) -> dict[str, Callback]:
    """Build the callbacks, each under the name that its state has in checkpoints."""
    built, seen = {}, Counter[str]()
    for recipe in config.callbacks:
        found, arguments = usercode.load(name := recipe[TARGET]), arguments_of(recipe)
        try:
            is_built = isinstance(name, usercode.Instance) and not arguments
            callback = found if is_built else found(**copy.deepcopy(arguments))
        except Exception as error:
            raise InputError(f"Could not build the callback {name}. {summarize(error)}") from error
        _check(callback, short_name(name), config.eval)
        seen[kind := type(callback).__name__] += 1
        built[kind if seen[kind] == 1 else f"{kind} {seen[kind]}"] = callback
    return built


def check_states_fit(callbacks: dict[str, Callback], states: Tree) -> None:
    """Refuse to drop some callbacks of a class, since only their order tells their states apart."""
    for name in states.keys() - callbacks.keys():
        if (kind := name.partition(" ")[0]) in callbacks:
            raise InputError(
                f"This run has more callbacks of the class {kind}, and it is not clear whose "
                "state to keep. Keep them all, or drop them all."
            )


def overrides(callback: Callback, hook: str) -> bool:
    return getattr(getattr(callback, hook), "__func__", None) is not getattr(Callback, hook)


def _check(callback: Any, name: str, evaluation: EvalConfig) -> None:
    """Refuse a callback with a hook that would silently never be called."""
    if not isinstance(callback, Callback):
        raise InputError(f"The callback {name} must derive from rlrun.Callback.")
    hooks = [each for each in vars(Callback) if each.startswith("on_")]
    for each in dir(type(callback)):
        is_hook = each.startswith("on_") or each in ("_on_step", "_on_rollout_end")
        if is_hook and each not in hooks and callable(getattr(type(callback), each)):
            raise InputError(
                f"{name}.{each} would never be called. The hooks are {', '.join(hooks)}."
            )
    if overrides(callback, "state_dict") != overrides(callback, "load_state_dict"):
        raise InputError(
            f"The callback {name} needs both state_dict and load_state_dict, or neither."
        )
    if overrides(callback, "on_evaluation") and not evaluation.enabled:
        raise InputError(f"{name}.on_evaluation would never be called, with eval.enabled=false.")
