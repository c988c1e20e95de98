"""A user's FILE.py is a module of this package, whose name spells its path.

So a file called `random.py` displaces nothing, and any process that is given one of its functions
can import it, as those that an environment starts must.
"""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType

from rlrun.system import copies

PREFIX = f"{__name__}."


def name_for(file: Path) -> str:
    return PREFIX + bytes(file).hex()


def label(module: str) -> str:
    """Name a module alike wherever its file is, and whether it was named by that or imported."""
    return _file_of(module).stem if module.startswith(PREFIX) else module


def _file_of(module: str) -> Path:
    return Path(os.fsdecode(bytes.fromhex(module.removeprefix(PREFIX))))


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        """Run the file so that its imports find its siblings first, as a script's do.

        A run's copy may be anyone's code, so its siblings come after all that is installed.
        """
        folder = os.path.dirname(self.path)
        if copied := copies.search_path(Path(folder)):
            with copies.importing(copied):
                return super().exec_module(module)
        is_new = folder not in sys.path
        if is_new:
            sys.path.insert(0, folder)
        try:
            super().exec_module(module)
        finally:
            if is_new and folder in sys.path:
                sys.path.remove(folder)
                sys.path.append(folder)


class _Finder:
    @staticmethod
    def find_spec(name: str, *_: object, **__: object) -> ModuleSpec | None:
        if not name.startswith(PREFIX):
            return None
        file = str(_file_of(name))
        return importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file))


sys.meta_path.append(_Finder())
