"""Whether experience was recorded in the run's own environment. Equal spaces do not show that."""

import inspect
import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rlrun.config.recipes import TARGET
from rlrun.envs import registry
from rlrun.errors import InputError
from rlrun.store.folder import short_name
from rlrun.trees import Tree, differences, flatten, to_tree

# These wrappers and arguments change no observation, action or reward.
_WATCHING = {"TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "DataCollector", "RecordVideo"}
_WATCHING |= {"RecordEpisodeStatistics", "RenderCollection", "Monitor", "ForgetLastAction"}
_DRAWING = ("render_mode", "width", "height")


def origin_of(settings: Tree) -> Tree:
    """Return those of a run's settings that say what its steps mean, for a file to keep."""
    wrappers = [each | {TARGET: short_name(each[TARGET])} for each in settings["wrappers"]]
    own = {key: settings[key] for key in ("env_args", "action_repeat")}
    own["cost_key"] = settings["cost"]["key"]
    return to_tree({"env": short_name(settings["env"]), **own, "wrappers": wrappers})


def check_origin(source: str, theirs: Tree, ours: Tree) -> None:
    """Refuse the steps of a run, or of a file that `eval` saved, from another environment."""
    if found := differences(
        theirs | {key: ours[key] for key in ("action_repeat", "cost_key")}, ours
    ):
        raise _refusal(source, found, "")


def check_registration(source: str, recorded: Sequence[EnvSpec], ours: EnvSpec) -> None:
    """Refuse a Minari data set unless one of the environments that it names is ours.

    The last of `recorded` is the one that it is meant to be evaluated in.
    """
    defaults: Tree = {}
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(registry.creator(ours)).parameters.values()
        defaults = {
            each.name: each.default for each in parameters if each.default is not each.empty
        }
    found = [differences(_facts(each, defaults), _facts(ours, defaults)) for each in recorded]
    if all(found):
        raise _refusal(source, found[-1], f" To use its own: {overrides_for(recorded[-1])}\n")


def overrides_for(made: EnvSpec) -> str:
    """Spell the overrides that make this environment."""
    arguments = flatten({k: v for k, v in made.kwargs.items() if k not in _DRAWING}, "env_args.")
    settings: Tree = {"env": made.id, **arguments}
    if made.max_episode_steps:
        settings["max_episode_steps"] = made.max_episode_steps
    if wrappers := [each for each in made.additional_wrappers if each.name not in _WATCHING]:
        settings["wrappers"] = [{TARGET: x.entry_point, **(x.kwargs or {})} for x in wrappers]
    pairs = (f"{key}={value if key == 'env' else _spelt(value)}" for key, value in settings.items())
    return " ".join(map(shlex.quote, pairs))


def _facts(made: EnvSpec, defaults: Tree) -> Tree:
    arguments = {k: v for k, v in (defaults | made.kwargs).items() if k not in _DRAWING}
    wrappers = [each.name for each in made.additional_wrappers if each.name not in _WATCHING]
    facts = {"env": made.id, "env_args": arguments, "wrappers": wrappers}
    return dict(json.loads(json.dumps(to_tree(facts), default=str)))


def _refusal(source: str, found: dict[str, tuple[Any, Any]], way_on: str) -> InputError:
    found = {"env": found["env"]} if "env" in found else found
    facts = [f"{k} is {a!s:.60} there and {b!s:.60} here" for k, (a, b) in found.items()]
    return InputError(
        f"{source} was recorded in another environment: {'; '.join(facts[:3])}.{way_on or ' '}"
        "If that is meant, set replay.other_env=true."
    )


def _spelt(value: Any) -> str:
    """Write a value in Hydra's grammar, which is JSON's but for the bare keys."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_spelt(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_spelt, value)) + "]"
    return json.dumps(value, default=str)
