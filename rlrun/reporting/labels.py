"""Short names that still tell runs apart."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlrun.config.compare import is_among
from rlrun.config.fields import Role, named
from rlrun.config.recipes import TARGET, arguments_of
from rlrun.config.schema import Config
from rlrun.reporting.text import rounded
from rlrun.store.folder import short_name
from rlrun.trees import Tree, differences

# What is played, and what the agent sees of it.
_CONDITIONS = [
    key for key in named(Config, Role.TASK | Role.PLAYING) if not is_among(key, ["algo"])
]
_FACTORY = re.compile(
    r"(make|create|build|get|new|load|factory|env|lambda|parallel|raw)(_?(env\w*|fn))?", re.I
)


def title(envs: set[str]) -> dict[str, str]:
    """Title each environment briefly. A factory with a name such as `make` goes by its file."""
    titles = {}
    for env in envs:
        home, name = env.rpartition(":")[0], short_name(env)
        source = Path(home).stem if home.endswith(".py") else home.rpartition(".")[2]
        titles[env] = (source or "environment") if _FACTORY.fullmatch(name) else name
    used = list(titles.values())
    return {env: text if used.count(text) == 1 else env for env, text in titles.items()}


def label(everyone: list[Tree]) -> list[str]:
    """Name each group of runs by what sets it apart, with three digits or as many as it takes."""
    keys = _keys_by_kind(everyone)

    def labels(digits: int) -> list[str]:
        def text(own: Tree) -> str:
            told = keys[own["env"], own["algo.name"]]
            settings = (f"{key}={spelt(own.get(key), digits)}" for key in told)
            return " ".join([short_name(own["algo.name"]), *settings])

        return [*map(text, everyone)]

    envs = [own["env"] for own in everyone]
    tried = map(labels, range(3, 18))
    return next((x for x in tried if len({*zip(envs, x, strict=True)}) == len(x)), labels(3))


def telling_keys(everyone: list[Tree]) -> list[str]:
    """List the keys that any of these runs' labels has."""
    return sorted({key for keys in _keys_by_kind(everyone).values() for key in keys})


def _keys_by_kind(everyone: list[Tree]) -> dict[tuple[str, str], list[str]]:
    """Find the keys that tell runs apart, for each environment and algorithm."""
    firsts: dict[Any, Tree] = {}
    varied = defaultdict[Any, set[str]](set)
    pairs = {(own["env"], own["algo.name"]) for own in everyone}
    for own in everyone:
        for group in (own["env"], (own["env"], own["algo.name"])):
            varied[group].update(differences(own, firsts.setdefault(group, own)))
    return {
        (env, algo): sorted(
            varied[env, algo] | {k for k in varied[env] if is_among(k, _CONDITIONS)}
        )
        for env, algo in pairs
    }


def spelt(value: Any, digits: int) -> str:
    if isinstance(value, Mapping) and TARGET in value:
        given = ", ".join(f"{k}={spelt(v, digits)}" for k, v in arguments_of(dict(value)).items())
        return short_name(value[TARGET]) + f"({given})" * bool(given)
    if isinstance(value, list):
        return f"[{', '.join(spelt(item, digits) for item in value)}]"
    return rounded(value, digits) if isinstance(value, float) else str(value)
