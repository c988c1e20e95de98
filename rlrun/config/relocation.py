"""Finding the files that a run's settings name, after the run or its project has moved.

Settings hold absolute paths. Each is looked for where it would be if it had moved with the run,
then where it was, and last in the run's own copy of the user's code.
"""

import os
import re
from pathlib import Path

from rlrun.config.fields import Role, named
from rlrun.config.recipes import code_in, spelt_out
from rlrun.config.schema import Config
from rlrun.system import usercode
from rlrun.trees import Tree, flatten, merge, nest

_PATHS = [key for key in (*named(Config, Role.PATH), "algo.teacher") if key != "run_dir"]


def places_in(settings: Tree) -> dict[str, Path]:
    """Return the path of each file or folder that the settings name, by its dotted key."""
    flat = flatten(settings)
    texts = {key: flat.get(key) for key in _PATHS}
    texts |= {key: str(name).rpartition(":")[0] for key, name in code_in(settings).items()}
    return {k: Path(x) for k, x in texts.items() if isinstance(x, str) and os.path.isabs(x)}


def with_places(settings: Tree, places: dict[str, Path]) -> Tree:
    code = code_in(settings)
    names = {
        key: f"{path}:{code[key].rpartition(':')[2]}" if key in code else str(path)
        for key, path in places.items()
    }
    return merge(settings, nest(names))


def moved_along(settings: Tree, run: Path) -> Tree:
    """Follow the paths that have moved together with the run, which is now at `run`."""
    if not isinstance(was := settings.get("run_dir"), str) or Path(was) == run:
        return settings
    moved = {k: (run / os.path.relpath(x, was)).resolve() for k, x in places_in(settings).items()}
    return with_places(settings, {k: x for k, x in moved.items() if serves(settings, k, x)})


def placed_like(older: Tree, current: Tree) -> Tree:
    """Give the settings of a policy or a checkpoint the paths that their run has now."""
    older = merge(older, {"eval": {"task": spelt_out(older["eval"]["task"])}})
    was, now, names, others = places_in(older), places_in(current), code_in(older), code_in(current)

    def is_same(key: str) -> bool:
        return (
            Path(names.get(key, was[key])).name == Path(others.get(key, now[key])).name
            or key == "env_folder"
        )

    return with_places(older, {k: now[k] for k in was if k in now and is_same(k)})


def serves(settings: Tree, key: str, path: Path) -> bool:
    """Whether this path has what the setting needs. Another project may have a file of its name."""
    code = code_in(settings)
    if key in code:
        name = re.escape(code[key].rpartition(":")[2]).encode()
        # A file may also take the name from another module, with `import *`.
        return path.is_file() and bool(re.search(rb"\b%b\b|import\s+\*" % name, path.read_bytes()))
    if key == "env_folder":
        modules = [*code.values(), f"{settings.get('env_package') or ''}:"]
        packages = filter(str.isidentifier, map(usercode.package_of, modules))
        return any(usercode.holds_module(path, package) for package in packages)
    return path.exists()
