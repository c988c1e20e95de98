"""Which settings may differ when a run is carried on."""

import typing
from collections.abc import Iterable
from pathlib import Path

from rlrun.config.fields import Role, keys, named, select
from rlrun.config.schema import AlgoConfig, Config
from rlrun.errors import InputError
from rlrun.trees import Tree, differences, to_tree

RESUMABLE = named(Config, Role.RESUMABLE)


def is_among(key: str, names: Iterable[str]) -> bool:
    """Whether a dotted key is one of these, or lies in one, as env_args.size does in env_args."""
    return any(f"{key}.".startswith(f"{name}.") for name in names)


def retunable(algo: AlgoConfig) -> list[str]:
    """Return the keys of the rates, coefficients and schedules that may change within a run."""
    hints, marked = typing.get_type_hints(type(algo)), named(type(algo), Role.RESUMABLE)
    own = (name for name in vars(algo) if hints[name] in (float, float | None) or name in marked)
    return [f"algo.{name}" for name in own]


def with_gained_keys(settings: Tree, algo: AlgoConfig) -> Tree:
    """Add the keys that the algorithm's class has gained since, with their default values."""
    return settings | {"algo": declared_defaults(algo) | settings["algo"]}


def declared_defaults(algo: AlgoConfig) -> Tree:
    schema: type = type(algo)
    return {name: to_tree(key.default) for name, key in keys(schema).items()}


def check_same(stored: Config, wanted: Config, asked: Config) -> None:
    """Refuse a `train` whose folder holds another run. `asked` is `wanted` with its `auto`s."""
    # What `auto` chose stays chosen, even if a requeued job lands on another machine.
    settled = {key for key, value in select(asked, Role.ARITHMETIC).items() if value == "auto"}
    settled |= {"compile"} if wanted.compile else set()  # Compiling may have failed.
    differing = {k: pair for k, pair in differences(stored, wanted).items() if k not in settled}
    if "algo.name" in differing:
        differing = {"algo": differing["algo.name"]}
    if differing:
        listed = "; ".join(f"{k}={old} there, {new} here" for k, (old, new) in differing.items())
        raise InputError(
            f"{stored.run_dir} holds a run with other settings: {listed}. "
            "Choose another run_dir, or extend that run with `rlrun resume`."
        )


def _resumable(config: Config) -> list[str]:
    """Return the keys that `resume` may change. Offline data may move, since a hash checks it."""
    return [*RESUMABLE, "replay.load"] if config.offline else RESUMABLE


def check_resumable(stored: Config, wanted: Config) -> None:
    free = [*_resumable(stored), *retunable(stored.algo)]
    for key in differences(stored, wanted):
        if not is_among(key, free):
            raise InputError(
                f"{key} cannot change within a run; start a new one with init_from. "
                f"These can: {', '.join(free)}."
            )


def check_unedited(saved: Tree | None, stored: Config, changes: list[Tree], file: Path) -> None:
    """Refuse a config.yaml that was edited since the checkpoint, in a key that cannot change.

    `saved` has the checkpoint's settings, if it knows them. `changes` are those that `resume` has
    made, perhaps after that checkpoint.
    """
    edited = differences(saved, stored) if saved else {}
    made = [(change["key"], change["now"]) for change in changes if "callback" not in change]
    free = [*_resumable(stored), "run_dir", *(k for k in edited if (k, edited[k][1]) in made)]
    if fixed := [key for key in edited if not is_among(key, free)]:
        listed = "; ".join(
            f"{key} was {edited[key][0]} and is {edited[key][1]}" for key in fixed[:5]
        )
        raise InputError(
            f"{file} has been edited or cut since the checkpoint: {listed}. Put those settings "
            "back. `rlrun resume RUN key=value` changes those that can change."
        )
