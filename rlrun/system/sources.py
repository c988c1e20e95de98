"""Finding the user's source files that some files import, without running any of them."""

import ast
import filecmp
import glob
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rlrun.errors import InputError

Found = dict[Path, Path]  # Files, each with the folder from which it is imported.

_HOMES = (*map(sysconfig.get_path, ("purelib", "stdlib")), str(Path(__file__).parents[1]))
# Each ends in a slash, so that a project called rlrun-study is not taken for rlrun.
_INSTALLED = tuple({f"{path}/" for home in _HOMES for path in (home, Path(home).resolve())})
_NAMED_FILES = (".py", ".xml", ".urdf")  # Code, and the models of robots.
_ENTRY_POINT = re.compile(r"([\w.]+):\w+")  # As in gymnasium's registrations.


def is_installed(path: str | Path) -> bool:
    """Whether this lies in the standard library, among the installed packages or in rlrun."""
    return f"{path}/".startswith(_INSTALLED) or bool(
        re.search("/(site|dist)-packages/", f"{path}/")
    )


def files_of(source: str, roots: Iterable[Path]) -> Found:
    """Find a FILE.py, or a module with its packages in the first root that has any of those."""
    if source.endswith(".py") and os.path.isabs(source):
        return {Path(source): Path(source).parent}
    parts = [*filter(None, source.split("."))]
    for root in roots:
        paths = (root.joinpath(*parts[: count + 1]) for count in range(len(parts)))
        files = (file for path in paths for file in (path / "__init__.py", Path(f"{path}.py")))
        if found := {file: root for file in files if os.path.isfile(file)}:
            return found
    return {}


def with_imports(files: Found, roots: list[Path]) -> Found:
    """Add all the files under these roots that the given ones may import, at any depth."""
    pending, found = [*files.items()], Found()
    while pending:
        file, root = pending.pop(0)
        if file in found or not os.path.isfile(file) or is_installed(file):
            continue
        found[file] = root
        for level, name in _imports(file):
            if level < 0:
                beside = (
                    file.parent / name,
                    *file.parent.glob(f"*/{glob.escape(Path(name).name)}"),
                )
                pending += ((each.resolve(), root) for each in beside if not os.path.isabs(name))
            elif level:
                pending += (
                    (each, root) for each in files_of(name, file.parents[level - 1 : level])
                )
            else:
                pending += files_of(name, roots).items()
    return found


def check_unmixed(files: Found) -> None:
    """Refuse files whose names this process has already given to other code of the user's."""
    for file, root in files.items():
        name = (
            os.path.relpath(file.with_suffix(""), root).replace("/", ".").removesuffix(".__init__")
        )
        other = getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""
        is_another = file.suffix == ".py" and os.path.isfile(other) and not is_installed(other)
        if is_another and not filecmp.cmp(file, other, shallow=False):
            raise InputError(
                f"The run needs {file}, but this process has already imported another {name}, "
                f"from {other}. Load the run in a new process."
            )


def _imports(file: Path) -> Iterator[tuple[int, str]]:
    """Yield each module that the file may import, with the number of dots before its name.

    Also yield the names of files that it may load by their paths, with -1.
    """
    with suppress(SyntaxError, ValueError):  # It will say so itself, if it is ever imported.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((0, each.name) for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = f"{node.module}." if node.module else ""
                yield from ((node.level, package + each.name) for each in node.names)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield from ((0, x[1]) for x in [_ENTRY_POINT.fullmatch(node.value)] if x)
                if node.value.endswith(_NAMED_FILES) and node.value.isprintable():
                    yield -1, node.value
