"""Finding the user's source files that some files import, without running any of them."""

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rlrun.system import usercode

_ENTRY_POINT = re.compile(r"([\w.]+):\w+")  # As in gymnasium's registrations.


def used_by(references: Iterable[str], folder: str | None) -> dict[Path, Path]:
    """Find the files that these references name, and all of the user's that those import.

    Map each to the folder from which it is imported. `folder` is where named modules lie that are
    not installed. What only the calling script imports is left out, since runs are shared and such
    a file may hold a password.
    """
    homes, pending = [Path(folder)] if folder else [], list[tuple[Path, Path]]()
    for reference in references:
        if parts := usercode.split(reference):
            pending.append((parts[0], parts[0].parent))
            homes.append(parts[0].parent)
        elif folder:
            pending += _files_of(reference.rpartition(":")[0], [Path(folder)])
    if not homes:
        return {}
    # Code may compute the names of its imports.
    ran = usercode.imported_by_runs()
    pending += ((file, home) for file in ran for home in homes if file.is_relative_to(home))
    # It may also import from elsewhere in its project, by the current folder or `sys.path`.
    entries = (Path(entry).resolve() for entry in sys.path)
    near = [x for x in entries if any(h.is_relative_to(x) or h.parent in x.parents for h in homes)]
    roots, found = [*dict.fromkeys([*homes, *near])], dict[Path, Path]()
    while pending:
        file, root = pending.pop(0)
        if file not in found and file.is_file() and not usercode.is_installed(file):
            found[file] = root
            for level, name in _imports(file):
                beside = (
                    (each, root) for each, _ in _files_of(name, file.parents[level - 1 : level])
                )
                pending += beside if level else _files_of(name, roots)
    return found


def _imports(file: Path) -> Iterator[tuple[int, str]]:
    """Yield each module that the file may import, with the number of dots before its name."""
    with suppress(SyntaxError, ValueError):  # It will say so itself, if it is ever imported.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((0, each.name) for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = f"{node.module}." if node.module else ""
                yield from ((node.level, package + each.name) for each in node.names)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield from ((0, x[1]) for x in [_ENTRY_POINT.fullmatch(node.value)] if x)


def _files_of(module: str, roots: Iterable[Path]) -> list[tuple[Path, Path]]:
    """List the files of a dotted name and of its packages, with the first root that has any."""
    parts = [*filter(None, module.split("."))]
    for root in roots:
        paths = (root.joinpath(*parts[: count + 1]) for count in range(len(parts)))
        files = (file for path in paths for file in (path / "__init__.py", Path(f"{path}.py")))
        if found := [(file, root) for file in files if os.path.isfile(file)]:
            return found
    return []
