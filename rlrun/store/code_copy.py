"""The copy that a run keeps of the user's source files, and turning to it when they are gone."""

import filecmp
import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from gymnasium.envs.registration import EnvSpec

from rlrun.config import relocation
from rlrun.config.recipes import code_in
from rlrun.config.schema import Config
from rlrun.envs import registry
from rlrun.errors import DamagedFileError
from rlrun.formats import storage
from rlrun.store.folder import RunFolder
from rlrun.system import sources, usercode
from rlrun.system.copies import CODE_COPY, INDEX
from rlrun.trees import Tree, to_tree

_LISTED = 12


def files_of(config: Config) -> dict[Path, Path]:
    """Map each of the user's source files that a run uses to the folder it is imported from.

    What only the calling script imports is left out, since it may hold a password.
    """
    references = [*code_in(config).values(), f"{config.env_package or ''}:"]
    if isinstance(registered := getattr(config.env, "target", None), EnvSpec):
        references.append(f"{registry.home(registered)}:")
    homes, named = [Path(config.env_folder)] if config.env_folder else [], sources.Found()
    for reference in references:
        named |= sources.files_of(reference.rpartition(":")[0], homes)
    homes += named.values()
    # Code may also import from elsewhere in its project, by the current folder or `sys.path`.
    entries = (Path(entry).resolve() for entry in sys.path if homes)
    near = [x for x in entries if any(h.is_relative_to(x) or h.parent in x.parents for h in homes)]
    roots = [*dict.fromkeys([*homes, *near])]
    # And it may compute the names of its imports.
    ran = {x: home for home in homes for x in usercode.imported_by_runs() if home in x.parents}
    found = sources.with_imports(named, roots)
    return sources.with_imports({x: ran[x] for x in ran.keys() - found.keys()}, roots) | found


def keep(folder: RunFolder, config: Config) -> list[str]:
    """Copy the files into the run, and return a notice. An earlier copy moves to superseded/."""
    files, copy = files_of(config), folder.path / CODE_COPY
    if not files or any(file.is_relative_to(folder.location / CODE_COPY) for file in files):
        return []
    places = {
        key: path
        for key, path in relocation.places_in(to_tree(config)).items()
        if key == "env_folder" or path in files
    }
    roots = sorted({*files.values()}, reverse=True)
    root = os.path.commonpath(
        [*roots, *(file.parent for file in files), places.get("env_folder", roots[0])]
    )
    index = {
        "settings": {key: str(path.relative_to(root)) for key, path in places.items()},
        "path": [str(path.relative_to(root)) for path in roots],
        "files": (names := sorted(str(file.relative_to(root)) for file in files)),
    }
    contents = {file.relative_to(root): file.read_bytes() for file in files}
    contents[Path(INDEX)] = json.dumps(index, indent=1).encode()
    with suppress(OSError):
        if all((copy / name).read_bytes() == content for name, content in contents.items()):
            return []
    staging = folder.path / f".partial-{CODE_COPY}"
    try:
        for name, content in contents.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            storage.write_bytes(staging / name, content)
        if copy.exists():
            copy.rename(folder.new_superseded_folder() / CODE_COPY)
        staging.rename(copy)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return [f"The run keeps a copy of your code in {CODE_COPY}/: {_some(names)}."]


def edits(folder: RunFolder, settings: Tree) -> str | None:
    """Say which of the files that these settings lead to are not as in the run's copy."""
    copy, places = folder.location / CODE_COPY, relocation.places_in(settings)
    with suppress(OSError, ValueError, LookupError):
        index = json.loads((copy / INDEX).read_bytes())
        known = (
            (places[key], Path(name)) for key, name in index["settings"].items() if key in places
        )
        roots = {[path, *path.parents][len(name.parts)] for path, name in known}
        pairs = ((root / name, copy / name) for root in sorted(roots) for name in index["files"])
        if changed := [
            str(x) for x, kept in pairs if x.is_file() and not filecmp.cmp(x, kept, False)
        ]:
            return f"Code that differs from the run's own copy in {copy} is used: {_some(changed)}."
    return None


def _some(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (
        f" and {len(names) - _LISTED} more" if names[_LISTED:] else ""
    )


def usable_settings(folder: RunFolder) -> Tree:
    """Read a run's settings. Code that is no longer where they say is taken from the run's copy."""
    settings, copy = folder.read_settings(), folder.location / CODE_COPY
    places = relocation.places_in(settings)
    missing = [key for key, path in places.items() if not relocation.serves(settings, key, path)]
    if not (missing and (copy / INDEX).is_file()):
        return settings
    try:
        index = json.loads((copy / INDEX).read_bytes())["settings"]
        kept = {key: copy / index[key] for key in missing if key in index}
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedFileError(f"{copy / INDEX} is damaged: {error}.") from None
    found = {key: path for key, path in kept.items() if relocation.serves(settings, key, path)}
    return relocation.with_places(settings, found)
