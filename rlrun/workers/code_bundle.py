"""A task packed with the user's source files, for a machine that does not have them."""

from dataclasses import dataclass
from pathlib import Path

import cloudpickle

from rlrun.config.configuration import to_config
from rlrun.config.fields import Tree, flatten, merge, nest, to_tree
from rlrun.core import userfiles
from rlrun.core.spec import Spec
from rlrun.envs.environment import Task
from rlrun.envs.simulators import PYTHON_OBJECT

_FILE_KEYS = ("env", "algo.name", "algo.encoder")


@dataclass(frozen=True)
class CodeBundle:
    settings: Tree
    spec: Spec
    factory: bytes
    sources: dict[str, bytes]  # By absolute path.

    @classmethod
    def pack(cls, task: Task) -> "CodeBundle":
        """With the files that the settings name, and all that they imported from their folders."""
        settings = to_tree(task.config)
        files = (userfiles.split(flatten(settings)[key] or "") for key in _FILE_KEYS)
        folders = [file[0].parent for file in files if file]
        folders += [Path(task.config.env_folder)] if task.config.env_folder else []
        sources = {
            str(file): file.read_bytes()
            for file in userfiles.imported()
            if any(map(file.is_relative_to, folders))
        }
        factory = task.factory if task.config.env.startswith(PYTHON_OBJECT) else None
        return cls(settings, task.spec, cloudpickle.dumps(factory), sources)

    def open(self, root: Path) -> Task:
        """Unpack the files under `root`, and point the settings at them."""
        for name, content in self.sources.items():
            path = Path(f"{root}{name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        flat = flatten(self.settings)
        keys = [key for key in (*_FILE_KEYS, "env_folder") if (flat[key] or "").startswith("/")]
        settings = merge(self.settings, nest({key: f"{root}{flat[key]}" for key in keys}))
        return Task(to_config(settings), self.spec, cloudpickle.loads(self.factory))
