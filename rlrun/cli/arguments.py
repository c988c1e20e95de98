"""The arguments and help of the commands that take paths and a few keys."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rlrun.cli.hydra_bridge import parse_value
from rlrun.config.configuration import canonical
from rlrun.config.fields import Tree, describe, to_tree
from rlrun.core.errors import InputError
from rlrun.store.folder import CHECKPOINTS


def split(arguments: list[str], several: bool = False) -> tuple[list[str], Tree]:
    """The paths, which may hold any character, and the `key=value` settings."""

    def is_path(argument: str) -> bool:
        key = argument.partition("=")[0].lstrip("+")
        return (
            Path(argument).exists()
            or "=" not in argument
            or not key.replace(".", "").isidentifier()
        )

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
    return paths, canonical({key: parse_value(key, value) for key, value in pairs})


def help_text(summary: str | None, usage: str, schema: type) -> str:
    return f"Usage: rlrun {usage}\n\n{summary}\n\n{list_keys(describe(schema))}"


def list_keys(
    fields: Iterable[tuple[str, dataclasses.Field[Any]]], defaults: Tree | None = None
) -> str:
    lines = []
    for key, field in fields:
        default = to_tree((defaults or {}).get(key, field.default))
        shown = (
            "null" if default is None else "{}" if default is dataclasses.MISSING else str(default)
        )
        shown = shown.lower() if isinstance(default, bool) else shown.replace(" ", "")
        lines.append(f"  {f'{key}={shown}':32} {field.metadata.get('meaning', '')}")
    return "\n".join(lines)


def output_path(text: str | Path, *endings: str) -> Path:
    """A file to be written, checked before the work that fills it."""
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
    """The default place for what is made from a run: in its folder, or next to its policy file."""
    path = Path(run)
    in_checkpoint = path.resolve().parent.name == CHECKPOINTS  # Those get pruned.
    return (
        path.resolve().parents[1] / name
        if in_checkpoint
        else path / name
        if path.is_dir()
        else path.with_name(name)
    )
