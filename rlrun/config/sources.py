"""Where Hydra finds configs: the user's folder, and behind it rlrun's configs/."""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import initialize_config_dir
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.version import VersionBase
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.config import yaml_files
from rlrun.config.recipes import note_stored
from rlrun.config.relocation import moved_along
from rlrun.config.schema import Config
from rlrun.config.validation import canonical
from rlrun.errors import InputError
from rlrun.formats.migrations import VERSION_KEY, upgrade_settings

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
BUILT_IN = sorted(file.stem for file in CONFIGS.glob("algo/*.yaml"))
PRIMARY = "config"
_SINGLETONS: Any = (GlobalHydra, HydraConfig, JobRuntime, VersionBase, ConfigStore)
_IN_USE = threading.RLock()


class UserFolder(ConfigSource):
    """A user's config files, completed with what rlrun lets them omit.

    `path` is FOLDER//PRIMARY.
    """

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, path)
        folder, _, self._primary = self.path.rpartition("//")
        self._folder = Path(folder)

    @staticmethod
    def scheme() -> str:
        return "rlrun"

    def available(self) -> bool:
        return True

    def is_config(self, config_path: str) -> bool:
        return find_file(self._folder, config_path) is not None

    def is_group(self, config_path: str) -> bool:
        # A folder that merely lies beside the user's file, such as env/, must not hide that key.
        is_key = config_path in Config.__dataclass_fields__
        folder = self._folder / config_path
        return folder.is_dir() and not (is_key and not any(map(_is_yaml, folder.iterdir())))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names: list[str] = []
        for path in (self._folder / config_path).iterdir():
            self._list_add_result(
                names, str(Path(config_path, path.name)), path.name, results_filter
            )
        return names

    def load_config(self, config_path: str) -> ConfigResult:
        file, group = find_file(self._folder, config_path), config_path.rpartition("/")[0]
        assert file is not None
        settings, text = yaml_files.read(file)
        if not text.strip() and file.stem != PRIMARY:  # That one is often a placeholder.
            raise InputError(f"{file} is empty. If it should change nothing, write {{}} in it.")
        if VERSION_KEY in settings:  # A run's own, in which nothing is left to resolve.
            settings = upgrade_settings(settings, settings.pop(VERSION_KEY), file)
            settings = literal(
                moved_along(settings, file.resolve().parent)
                if file.name == "config.yaml"
                else settings
            )
        settings, header = canonical(settings), self._get_header_dict(text.replace("\xa0", " "))
        note_stored({"algo": settings} if group == "algo" else settings)
        if config_path.startswith("experiment/"):
            header["package"] = header["package"] or "_global_"
        if group == "algo" and file.stem in BUILT_IN:
            is_global = header["package"] == "_global_"
            algo = settings.setdefault("algo", {}) if is_global else settings
            algo.setdefault("name", file.stem)
            header["package"] = header["package"] or "algo"
        if config_path.startswith("presets/") and "name" in settings.get("algo", {}):
            raise InputError(f"{file} cannot choose the algorithm, which chooses the presets.")
        if isinstance(listed := settings.get("defaults", []), list):
            settings["defaults"] = self._complete(config_path, listed)
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(settings), header)

    def _complete(self, config_path: str, listed: Any) -> Any:
        """Complete a defaults list, so that it has each entry of our config.yaml once."""
        ours = yaml_files.read(CONFIGS / f"{PRIMARY}.yaml").settings["defaults"]
        ours.remove("_self_")
        listed = [entry for entry in listed if entry != PRIMARY or self.is_config(PRIMARY)]
        listed += ["_self_"] * ("_self_" not in listed)
        if config_path == self._primary:
            missing = [entry for entry in ours if _subject(entry) not in map(_subject, listed)]
            listed = missing + listed
        else:
            listed = [entry for entry in listed if entry not in ours]
            for entry in listed:
                if isinstance(entry, dict) and _subject(entry) == "algo":
                    entry["override /algo"] = entry.popitem()[1]
        return sorted(listed, key=lambda entry: _subject(entry).startswith("override "))


def _subject(entry: Any) -> str:
    """Return the config or group that an entry of a defaults list is about."""
    text = next(iter(entry), "") if isinstance(entry, dict) else entry
    return re.sub(r"optional |(^|(?<= ))/", "", str(text))


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and path.is_file()


def find_file(folder: Path, name: str) -> Path | None:
    path = folder / name
    found = (file for file in path.parent.glob("*") if path.name in (file.name, file.stem))
    return min(filter(_is_yaml, found), key=lambda file: file.suffix != ".yaml", default=None)


def exists(config_path: str) -> bool:
    """Whether the Hydra of `hydra_in` can find this config."""
    sources = GlobalHydra.instance().config_loader().get_sources()
    return any(source.is_config(config_path) for source in sources)


def literal(value: Any) -> Any:
    """Escape all text that OmegaConf would take for an interpolation or a missing value."""
    if isinstance(value, Mapping):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    if value == "???":
        return "${oc.decode:'???'}"
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


class _UserFolderFirst(SearchPathPlugin):
    path: str | None = None  # Set only while `hydra_in` starts, for Hydra calls every plug-in.

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.path:
            search_path.prepend("user", self.path)


@contextmanager
def hydra_in(folder: Path | None, primary: str) -> Iterator[Any]:
    """Start a Hydra of our own, beside any that the caller has. Its errors count as bad input."""
    with _IN_USE:
        for plugin in (UserFolder, _UserFolderFirst):
            Plugins.instance().register(plugin)
        singletons, stored = [kind.instance() for kind in _SINGLETONS], ConfigStore.instance().repo
        outer = [dict(vars(singleton)) for singleton in singletons]
        try:
            for singleton in singletons:
                type(singleton).__init__(singleton)
            hydras_own = {k: node for k, node in stored.items() if k == "hydra" or k[0] == "_"}
            ConfigStore.instance().repo.update(hydras_own)
            _UserFolderFirst.path = f"rlrun://{folder}//{primary}" if folder else None
            initialize_config_dir(str(CONFIGS), "rlrun", version_base="1.3")
            _UserFolderFirst.path = None
            yield GlobalHydra.instance().hydra
        except (HydraException, OmegaConfBaseException, ValueError, RecursionError) as error:
            text = str(error) or str(error.__cause__)
            text = re.split(r"Config search path|    full_key|See https", text)[0]
            raise InputError(text.strip()) from None
        finally:
            for singleton, attributes in zip(singletons, outer, strict=True):
                vars(singleton).update(attributes)
