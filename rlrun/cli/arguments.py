"""The arguments and help of the commands that take paths and a few keys."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from rlrun.config.fields import Key, keys
from rlrun.config.overrides import key_of, parse_value
from rlrun.config.validation import canonical, parse
from rlrun.errors import InputError
from rlrun.store.names import CHECKPOINTS
from rlrun.trees import Tree, to_tree

Options = TypeVar("Options")
WHICH_POLICY = "Of a run: latest (the default), best, a checkpoint's step or a saved name"


def split(arguments: list[str], schema: type, several: bool = False) -> tuple[list[str], Tree]:
    """Return the paths, which may hold any character, and the `key=value` settings."""

    def is_path(argument: str) -> bool:
        key, has_value, _ = argument.lstrip("+").partition("=")
        return os.path.exists(argument) or not (has_value and key.replace(".", "").isidentifier())

    paths = [argument for argument in arguments if is_path(argument)]
    if flags := [path for path in paths if path.startswith("-") and not Path(path).exists()]:
        raise InputError(
            f"There is no option {flags[0]}. Settings are written key=value; see --help."
        )
    if not paths:
        raise InputError("Name a run: the path of its folder. See --help.")
    if len(paths) > 1 and not several:
        raise InputError(f"Expected one run and then key=value settings, not {paths[1]}.")
    pairs = (argument.lstrip("+").split("=", 1) for argument in arguments if argument not in paths)
    return paths, canonical({key: parse_value(text, keys(schema).get(key)) for key, text in pairs})


def take_options(arguments: list[str], schema: type[Options]) -> tuple[Options, list[str]]:
    """Parse the command's own keys, and return them with the other arguments, which are train's."""
    fields: type = schema
    known = keys(fields)
    own = [text for text in arguments if key_of(text) in known and "=" in text]
    given = {key_of(x): parse_value(x.partition("=")[2], known[key_of(x)]) for x in own}
    return parse(schema, given), [text for text in arguments if text not in own]


def list_keys(described: Mapping[str, Key]) -> str:
    lines = []
    for name, key in described.items():
        default = json.dumps(to_tree(key.default), default=str).replace(" ", "").replace('"', "")
        lines.append(f"  {f'{name}={default}':32} {key.meaning}")
    return "\n".join(lines)


def output_path(text: str | Path, *endings: str) -> Path:
    """Check that a file can be written, before the work that fills it, and return its path."""
    path = Path(text).expanduser().resolve()
    if endings and path.suffix.lower() not in endings:
        raise InputError(f"The name {text} should end in {' or '.join(endings)}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create the folder of {text}: {error.strerror}.") from None
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {text}: it is a folder, or its folder is read-only.")
    return path


def beside(run: str, name: str) -> Path:
    """Return the default place of an output: in the run's folder, or next to the policy file."""
    path = Path(run)
    if path.resolve().parent.name == CHECKPOINTS:  # Those get pruned.
        return path.resolve().parents[1] / name
    return path / name if path.is_dir() else path.with_name(name)
