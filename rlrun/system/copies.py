"""Importing from the copy that a run keeps of the user's files, which may be anyone's code.

Its folders are searched after all that is installed. For the imports that the copy itself makes,
they come before the caller's own folders, where a file of the same name would be other code.
"""

import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from rlrun.errors import InputError
from rlrun.system.sources import is_installed

CODE_COPY = "code-copy"  # The copy's folder in a run.
# It lists the copy's `files`, where each of the `settings` leads, and the `path` for imports.
INDEX = "index.json"

_importing: list[list[Path]] = []  # The search paths of copies whose modules are being asked for.


def search_path(folder: Path) -> list[Path]:
    """Return the folders from which a copy imports, or none if this folder is not in a copy."""
    return [folder, *path] if (path := _listed(folder, "path")) else []


def check_unshadowed(files: dict[Path, Path]) -> None:
    """Refuse a copy that was trained with a module of its own in place of an installed one."""
    for file, root in files.items():
        name = file.relative_to(root).parts[0].removesuffix(".py") if root in file.parents else ""
        if name and file.suffix == ".py" and file in _listed(root, "files"):
            spec = PathFinder.find_spec(name, _installed_path())
            if spec and spec.origin and is_installed(spec.origin):
                raise InputError(
                    f"The run needs {file}, but a run's copy never replaces an installed module, "
                    f"and {spec.origin} has that name. If you trust the copy, move its files to "
                    "where the run's config.yaml names them."
                )


def _listed(folder: Path, key: str) -> list[Path]:
    for copy in (each for each in (folder, *folder.parents) if each.name == CODE_COPY):
        with suppress(OSError):
            return [copy / each for each in json.loads((copy / INDEX).read_bytes())[key]]
    return []


def _installed_path() -> list[str]:
    """Return `sys.path` without the caller's own folders and those of copies."""
    script = getattr(sys.modules["__main__"], "__file__", None) or "script"
    callers = {os.getcwd(), os.path.dirname(os.path.abspath(script))}
    return [x for x in map(os.path.abspath, sys.path) if x not in callers and CODE_COPY not in x]


@contextmanager
def importing(folders: list[Path]) -> Iterator[None]:
    """Wrap an import from a copy with this search path."""
    sys.path.extend(x for x in dict.fromkeys(map(str, folders)) if x not in sys.path)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
    _importing.append(folders)
    try:
        yield
    finally:
        _importing.pop()


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None:  # Its package has been found already.
            return None
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
        asking = (search_path(Path(file).parent) for file in files if CODE_COPY in file)
        if not (folders := _importing[-1] if _importing else next(asking, None)):
            return None
        return PathFinder.find_spec(name, [*_installed_path(), *map(str, folders)])
