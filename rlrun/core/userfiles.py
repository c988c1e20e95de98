"""Importing `FILE.py:NAME`, the form in which users name their own code."""

import importlib.util
import sys
import sysconfig
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from rlrun.core.errors import InputError, suggest, summarize


def split(reference: str) -> tuple[Path, str] | None:
    """The file and the name, or None if `reference` does not have this form."""
    file, _, name = reference.rpartition(":")
    if reference.endswith(".py"):
        raise InputError(f"{reference} needs the name of what to use in it: {reference}:NAME.")
    return (Path(file).expanduser(), name) if file.endswith(".py") else None


def absolute(reference: str) -> str:
    """The same reference, valid from any folder."""
    parts = split(reference)
    return f"{parts[0].resolve()}:{parts[1]}" if parts else reference


def announce(*references: str | None) -> None:
    """Say which code a stored run is about to make us import."""
    for source in dict.fromkeys((reference or "").rpartition(":")[0] for reference in references):
        if source:
            print(f"Importing {source}, which the run names.", file=sys.stderr, flush=True)


def load(reference: str) -> Any:
    parts = split(reference)
    if parts is None:
        raise InputError(f"{reference} should have the form FILE.py:NAME.")
    file, name = parts
    module = _import(file.resolve())
    if not callable(getattr(module, name, None)):
        own = (
            k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        )
        raise InputError(f"{file} defines no class or function {name}. {suggest(name, own)}")
    return getattr(module, name)


def imported() -> set[Path]:
    """The source files of the modules loaded so far that are neither installed nor rlrun's."""
    installed: tuple[str | Path, ...] = (
        sysconfig.get_path("purelib"),
        sysconfig.get_path("stdlib"),
        Path(__file__).parents[1],
    )
    names = (
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    )
    files = {Path(name) for name in names if isinstance(name, str) and name.endswith(".py")}
    return {
        file for file in files if not any(map(file.is_relative_to, installed)) and file.is_file()
    }


def _import(file: Path) -> ModuleType:
    # A name of its own, so that a file called `random.py` or `env.py` displaces nothing.
    name = f"rlrun_user_{zlib.crc32(bytes(file)):08x}"
    if name in sys.modules:
        return sys.modules[name]
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))  # It may import its siblings.
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        raise InputError(f"Importing {file} failed. {summarize(error)}") from error
    return module
