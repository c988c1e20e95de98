"""Users' config folders and files."""

from dataclasses import dataclass
from pathlib import Path

from hydra._internal.core_plugins import file_config_source
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from rlrun.config import yaml_files
from rlrun.config.configuration import canonical
from rlrun.core.errors import InputError
from rlrun.store.folder import VERSION_KEY


class FileConfigSource(file_config_source.FileConfigSource):
    """Reads files in any usual encoding. Hydra requires a replacement to keep the name."""

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        text = yaml_files.read_text(path)
        if not text.strip() and path.stem != "config":  # That one is often a placeholder.
            raise InputError(f"{path} is empty. If it should change nothing, write {{}} in it.")
        header = self._get_header_dict(text)
        if config_path.startswith("experiment/"):
            header["package"] = header["package"] or "_global_"
        settings = canonical(yaml_files.read(path))
        settings.pop(VERSION_KEY, None)  # So that a run's config.yaml can serve as an experiment.
        if config_path.startswith("algo/") and not header["package"] and "defaults" not in settings:
            settings.setdefault("name", path.stem)
        source = f"file://{self.path}"
        return ConfigResult(self.provider, source, OmegaConf.create(settings), header)


@dataclass(frozen=True)
class UserFiles:
    folder: Path | None = None
    primary: str | None = None

    @classmethod
    def find(cls, folder: Path | None, name: str | None) -> "UserFiles":
        """From --config-dir and --config-name. The latter alone may be a path."""
        if name and folder is None:
            folder, name = Path(name).parent, Path(name).name
        if folder is None:
            return cls()
        if not folder.is_dir():
            raise InputError(f"There is no config folder {folder}.")
        if (folder / "presets").is_dir():
            raise InputError(f"{folder}/presets is not read. Use {folder}/experiment instead.")
        primary = (name or "config").removesuffix(".yaml")
        exists = (folder / f"{primary}.yaml").is_file()
        if name and not exists:
            raise InputError(f"There is no file {folder / primary}.yaml. Hydra needs that ending.")
        return cls(folder.resolve(), primary if exists else None)

    def holds(self, group: str, options: str) -> bool:
        """Whether `group=options` chooses among these files, rather than sets a value."""
        home = self.folder and self.folder / group
        found = [
            bool(home and home.is_dir() and (home / f"{name}.yaml").is_file())
            for name in options.split(",")
        ]
        if not all(found) and (any(found) or group == "experiment"):
            missing = options.split(",")[found.index(False)]
            raise InputError(f"There is no file {group}/{missing}.yaml in --config-dir.")
        return all(found)

    def has_default_for(self, group: str) -> bool:
        if self.folder is None or self.primary is None:
            return False
        defaults = yaml_files.read(self.folder / f"{self.primary}.yaml").get("defaults", [])
        return any(isinstance(entry, dict) and group in entry for entry in defaults)
