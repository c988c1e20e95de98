"""What goes into composing a run's settings, and what comes out."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.utils import env_override

from rlrun.config import yaml_files
from rlrun.config.fields import Role, named
from rlrun.config.recipes import as_recipes
from rlrun.config.schema import Config
from rlrun.config.sources import PRIMARY, find_file
from rlrun.config.validation import canonical, check_storable
from rlrun.errors import InputError
from rlrun.formats.migrations import FORMAT_VERSION, VERSION_KEY
from rlrun.system import usercode
from rlrun.trees import Tree, flatten, merge, nest


@dataclass(frozen=True)
class Request:
    """All that the user asked for."""

    overrides: tuple[str, ...] = ()  # In Hydra's grammar.
    folder: Path | None = None
    primary: str = PRIMARY
    settings: Tree = field(default_factory=dict)  # From Python.
    job: str | None = None  # Its name, if it is one of a sweep.
    resolver_cache: Tree = field(default_factory=dict)  # So that a sweep has one ${now:...}.

    @property
    def is_of_earlier_run(self) -> bool:
        """Whether its primary config is one that an earlier version wrote."""
        file = self.folder and find_file(self.folder, self.primary)
        settings = yaml_files.read(file).settings if file else {}
        return bool(settings.get(VERSION_KEY, FORMAT_VERSION) != FORMAT_VERSION)

    @classmethod
    def from_python(cls, settings: Mapping[str, Any]) -> "Request":
        tree = canonical(settings)
        for key in named(Config, Role.CODE):
            if callable(code := flatten(tree).get(key)):
                tree = merge(tree, nest({key: usercode.refer_to(code)}))
            elif not isinstance(code, str | os.PathLike | None):
                raise InputError(
                    f"Every worker builds its own {key.removesuffix('.name')}: give a name, "
                    f"a class or a factory, not an instance of {type(code).__name__}."
                )
        for key in tree.keys() & named(Config, Role.RECIPES):
            tree[key] = list(as_recipes(key, tree[key]))
        for key in ("env_args", "reset_options", "vars", *named(Config, Role.RECIPES)):
            check_storable(key, tree.get(key))
        for key in ("env_args", "variants") if isinstance(tree.get("eval"), Mapping) else ():
            check_storable(f"eval.{key}", tree["eval"].get(key))
        return cls(("+python=settings",), settings=tree)


class Composition(NamedTuple):
    config: Config  # Only what depends on the machine is still `auto`.
    notices: list[str]
    variables: dict[str, str]  # From hydra.job.env_set.

    def setting_variables(self) -> AbstractContextManager[None]:
        return env_override(self.variables)
