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

CODE_COPY = "code-copy"  # The copy's folder in a run.
INDEX = "index.json"  # The path that each of the `settings` leads to, and the `path` for imports.

_importing: list[list[Path]] = []  # The search paths of copies whose modules are being asked for.


def search_path(folder: Path) -> list[Path]:
    """Return the folders from which a copy imports, or none if this folder is not in a copy."""
    for copy in (each for each in (folder, *folder.parents) if each.name == CODE_COPY):
        with suppress(OSError):
            return [folder, *(copy / x for x in json.loads((copy / INDEX).read_bytes())["path"])]
    return []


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
        script = getattr(sys.modules["__main__"], "__file__", None) or "script"
        callers = {os.getcwd(), os.path.dirname(os.path.abspath(script))}
        entries = (os.path.abspath(entry) for entry in sys.path)
        installed = [x for x in entries if x not in callers and CODE_COPY not in x]
        return PathFinder.find_spec(name, [*installed, *map(str, folders)])
