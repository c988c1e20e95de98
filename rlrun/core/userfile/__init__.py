"""A user's FILE.py is a module of this package, whose name spells its path.

So a file called `random.py` displaces nothing, and any process that is given one of its functions
can import it, as those that an environment starts must.
"""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

PREFIX = f"{__name__}."


def name_for(file: Path) -> str:
    return PREFIX + bytes(file).hex()


class _Finder:
    @staticmethod
    def find_spec(name: str, *_: object, **__: object) -> ModuleSpec | None:
        if not name.startswith(PREFIX):
            return None
        file = Path(os.fsdecode(bytes.fromhex(name.removeprefix(PREFIX))))
        if str(file.parent) not in sys.path:
            sys.path.insert(0, str(file.parent))  # It may import its siblings.
        return importlib.util.spec_from_file_location(name, file)


sys.meta_path.append(_Finder())
