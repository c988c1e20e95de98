"""A task packed with the user's source files, for a machine that does not have them."""

from dataclasses import dataclass, replace
from pathlib import Path

from rlrun import algos
from rlrun.config.recipes import code_in
from rlrun.data.spec import Spec
from rlrun.envs.task import Task
from rlrun.store import code_copy
from rlrun.trees import Tree, merge, nest, to_tree


@dataclass(frozen=True)
class CodeBundle:
    settings: Tree
    spec: Spec
    code: Tree  # The dotted keys that say where code is.
    sources: dict[str, bytes]  # By absolute path.

    @classmethod
    def pack(cls, task: Task) -> "CodeBundle":
        """Pack a task with the files that its settings name, and those that they imported."""
        code = code_in(config := replace(task.config, callbacks=()))
        sources = {str(file): file.read_bytes() for file in code_copy.files_of(config)}
        # Only an object that no file supplies travels itself.
        code = {k: to_tree(v) if ":" in (v or "") else v for k, v in code.items()}
        return cls(to_tree(config), task.spec, code | {"env_folder": config.env_folder}, sources)

    def unpack(self, root: Path) -> Task:
        """Write the files under `root`, and point the settings at them."""
        for name, content in self.sources.items():
            path = Path(f"{root}{name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        moved = {k: f"{root}{v}" if v and v.startswith("/") else v for k, v in self.code.items()}
        config = algos.to_config(merge(self.settings, nest(moved)), is_stored=False)
        return Task(config, self.spec)
