"""The copy that a run keeps of the user's source files, and turning to it when they are gone."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from gymnasium.envs.registration import EnvSpec

from rlrun.config.recipes import code_in
from rlrun.config.schema import Config
from rlrun.envs import registry
from rlrun.errors import DamagedFileError
from rlrun.formats import storage
from rlrun.store import relocation
from rlrun.store.folder import RunFolder
from rlrun.system import sources
from rlrun.system.copies import CODE_COPY, INDEX
from rlrun.trees import Tree, to_tree


def files_of(config: Config) -> dict[Path, Path]:
    """Map each of the user's source files that a run uses to the folder it is imported from."""
    references = [*code_in(config).values(), f"{config.env_package or ''}:"]
    if isinstance(registered := getattr(config.env, "target", None), EnvSpec):
        references.append(f"{registry.home(registered)}:")
    return sources.used_by(references, config.env_folder)


def keep(folder: RunFolder, config: Config) -> None:
    """Copy the files into the run. A copy of their earlier state moves to superseded/."""
    files, copy = files_of(config), folder.path / CODE_COPY
    if not files or any(file.is_relative_to(folder.location / CODE_COPY) for file in files):
        return
    places = {
        key: path
        for key, path in relocation.places_in(to_tree(config)).items()
        if key == "env_folder" or path in files
    }
    roots = [*dict.fromkeys(files.values())]
    root = os.path.commonpath(
        [*roots, *(file.parent for file in files), places.get("env_folder", roots[0])]
    )
    index = {
        "settings": {key: str(path.relative_to(root)) for key, path in places.items()},
        "path": [str(path.relative_to(root)) for path in roots],
    }
    contents = {file.relative_to(root): file.read_bytes() for file in files}
    contents[Path(INDEX)] = json.dumps(index, indent=1).encode()
    with suppress(OSError):
        if all((copy / name).read_bytes() == content for name, content in contents.items()):
            return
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
