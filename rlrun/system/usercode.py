"""Users' classes and factories, as settings name them: FILE.py:NAME, module:NAME, or in person."""

import importlib
import importlib.util
import inspect
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from rlrun.errors import InputError, suggest, summarize
from rlrun.system import copies, sources, userfile
from rlrun.system.sources import is_installed

IN_MEMORY = "<python>"  # Opens the name of an object that no file can supply again.

_LIBRARIES = ("rlrun", "torch", "gymnasium", *sys.stdlib_module_names)

_folders: list[str] = []  # Where settings say that modules of the user's lie.
_packages: set[str] = set()  # Those from which settings have named a class or a function.
_stored: dict[str, bool] = {}  # The sources that files name, and whether each has been announced.
# Whether a command imported each module, as against the script that calls rlrun.
_is_for_runs: dict[str, bool] = {}


class Reference(str):
    """A name that brings its object along, to other processes too."""

    target: Any

    def __reduce__(self) -> tuple[Any, ...]:
        # Plain pickle cannot send a class that was defined in a notebook or a function.
        return _receive, (cloudpickle.dumps(self.target), str(self))

    def __deepcopy__(self, memo: object) -> "Reference":
        return self


class Instance(Reference):
    """An object that stays in this process. Its name leads to nothing that could build another."""

    @classmethod
    def of(cls, target: Any) -> "Instance":
        instance = cls(f"{IN_MEMORY}{type(target).__name__}()")
        instance.target = target
        return instance

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def _receive(pickled: bytes, name: str) -> Reference:
    return refer_to(cloudpickle.loads(pickled), name)


def refer_to(target: Any, name: str | None = None) -> Reference:
    if isinstance(target, Reference):
        return target
    reference = Reference(name or _name_of(target))
    reference.target = target
    return reference


def _name_of(target: Any) -> str:
    """Return the name by which later commands can find this object again, if they can."""
    module, name = inspect.getmodule(target), getattr(target, "__name__", type(target).__name__)
    file = module and module.__name__ != "__main__" and getattr(module, "__file__", None)
    if not (module and file) or vars(module).get(name) is not target:
        return IN_MEMORY + name
    is_packaged = module.__package__ and not module.__name__.startswith(userfile.PREFIX)
    return f"{module.__name__ if is_packaged else Path(file).resolve()}:{name}"


def split(reference: str) -> tuple[Path, str] | None:
    """Split FILE.py:NAME into the file and the name, or return None for any other form."""
    file, _, name = reference.rpartition(":")
    if reference.endswith(".py"):
        raise InputError(f"{reference} needs the name of what to use in it: {reference}:NAME.")
    return (Path(file).expanduser(), name) if file.endswith(".py") else None


def locate(reference: str) -> str:
    """Make a reference valid from any folder, and attach its object if this script defines it."""
    if reference.startswith(IN_MEMORY):
        found = getattr(sys.modules["__main__"], reference.removeprefix(IN_MEMORY), None)
        return refer_to(found) if getattr(found, "__module__", "") == "__main__" else reference
    parts = split(reference)
    return f"{parts[0].resolve()}:{parts[1]}" if parts else reference


def package_of(reference: str) -> str:
    """Return the top-level module of `module:NAME`, or an empty string for any other form."""
    package = reference.rpartition(":")[0].partition(".")[0]
    return package if package.isidentifier() and not split(reference) else ""


def holds_module(folder: Path, package: str) -> bool:
    return (folder / f"{package}.py").is_file() or any((folder / package).rglob("*.py"))


def module_folder(reference: str) -> str | None:
    """Return the folder that holds the module of `module:NAME`, unless it is installed."""
    if not (package := package_of(reference)):
        return None
    is_regular = _origin(package)  # Then a folder without an __init__.py is not the package.
    for folder in (Path(entry).resolve() for entry in [*sys.path, "."]):
        is_bare = not any(
            (folder / x).is_file() for x in (f"{package}.py", f"{package}/__init__.py")
        )
        if not (is_regular and is_bare) and holds_module(folder, package):
            return None if is_installed(folder) else str(folder)
    return None


def look_in(folder: str | None) -> None:
    """Note a folder in which to look for a named module, if that is not installed."""
    if folder:
        _folders[:] = [folder, *(each for each in _folders if each != folder)]


def note_stored(references: Iterable[object]) -> None:
    """Note that a file names this code, so that it is announced before it is imported."""
    for reference in references:
        if type(reference) is str and (source := reference.rpartition(":")[0]):
            _stored.setdefault(_canonical(source), False)


@contextmanager
def one_command() -> Iterator[None]:
    """Run a command, which announces its own imports and has them told from its caller's."""
    _stored.clear()
    _folders.clear()
    _note_imports(is_for_runs=False)
    try:
        yield
    finally:
        _note_imports(is_for_runs=True)


def _note_imports(is_for_runs: bool) -> None:
    _is_for_runs.update(dict.fromkeys(sys.modules.keys() - _is_for_runs.keys(), is_for_runs))


def import_source(source: str) -> ModuleType:
    """Import a FILE.py or a module that the settings name. No other function does."""
    source = _canonical(source)
    is_file, package = source.endswith(".py"), source.partition(".")[0]
    folders = (Path(folder).resolve() for folder in _folders)
    holding = (folder for folder in folders if holds_module(folder, package))
    home = Path(source).parent if is_file else next(holding, None)
    copied = copies.search_path(home) if home else []
    if _stored.get(source) is False:
        _announce(source, home, copied)
        _stored[source] = True
    if is_file:
        if not Path(source).is_file():
            raise InputError(f"There is no file {source}.")
        return importlib.import_module(userfile.name_for(Path(source)))
    origin = _origin(package)
    if home and (copied or not (origin and Path(origin).resolve().is_relative_to(home))):
        # Nothing in the folder can stand in for an installed module, nor the caller's for its own.
        with copies.importing(copied or [home]):
            return importlib.import_module(source)
    if not origin and holds_module(Path.cwd(), package) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return importlib.import_module(source)


def _origin(package: str) -> str | None:
    """Say where Python finds a top-level module. A folder without an __init__.py has no origin."""
    spec = (
        sys.modules[package].__spec__
        if package in sys.modules
        else importlib.util.find_spec(package)
    )
    return spec.origin if spec else None


def _announce(source: str, home: Path | None, copied: list[Path]) -> None:
    """Say what a run is about to import, and refuse it if other code would stand in for its own.

    `copied` is the search path of the run's copy, if the source is in that.
    """
    where = f" It is in {home}." if home and not source.endswith(".py") else ""
    where = f" The original is missing, so this is the run's copy in {home}." if copied else where
    print(f"Importing {source}, which the run names.{where}", file=sys.stderr, flush=True)
    if home:
        roots = copied or [home]
        files = sources.with_imports(sources.files_of(source, roots), roots)
        files.pop(Path(source), None)  # A FILE.py gets a name of its own.
        sources.check_unmixed(files)
        copies.check_unshadowed(files)


def env_name(reference: str) -> str:
    """Return the part of `env` that names the task. In PettingZoo's manner, that is the module."""
    home, _, name = reference.rpartition(":")
    is_module = re.fullmatch(r"[\w.]+", home) and not home.endswith(".py")
    return (
        home.rpartition(".")[2]
        if is_module and re.fullmatch("(parallel_|raw_)?env", name)
        else name
    )


def is_code(reference: str) -> bool:
    """Whether this names code, as against a built-in name or an id."""
    return ":" in reference or reference.endswith(".py") or reference.startswith(IN_MEMORY)


def load(reference: str) -> Any:
    """Return the class or the function that a setting names."""
    if isinstance(reference, Reference):
        _packages.add(str(getattr(reference.target, "__module__", "")).partition(".")[0])
        return reference.target
    if reference.startswith(IN_MEMORY):
        raise InputError(
            f"This run's {reference.removeprefix(IN_MEMORY)} was a Python object, which no file "
            "supplies. Pass it to rlrun.train or rlrun.resume again. It can also be put in a "
            "file, and named as in env=FILE.py:NAME."
        )
    if not is_code(reference):
        raise InputError(f"{reference} should have the form FILE.py:NAME or module:NAME.")
    split(reference)  # It refuses a file with no name.
    source, _, name = reference.rpartition(":")
    try:
        module = import_source(source)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"Importing {source} failed. {summarize(error)}") from error
    if not callable(getattr(module, name, None)):
        own = (
            k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        )
        raise InputError(f"{source} defines no class or function {name}. {suggest(name, own)}")
    _packages.add(module.__name__.partition(".")[0])
    return getattr(module, name)


def is_users(module: str) -> bool:
    """Whether this imported module is the user's own code, as against a library."""
    package = module.partition(".")[0]
    if module == "__main__" or module.startswith(userfile.PREFIX):
        return True
    if package in _LIBRARIES:
        return False
    found = getattr(sys.modules.get(module), "__dict__", {})
    # A package without an __init__.py has only its folder.
    place = found.get("__file__") or next(iter(found.get("__path__", ())), None)
    return package in _packages or (isinstance(place, str) and not is_installed(place))


def would_be_users(package: str) -> bool:
    """Whether this top-level module, which need not have been imported, is the user's own code."""
    if package in sys.modules or package in _LIBRARIES:
        return is_users(package)
    spec = importlib.util.find_spec(package)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(place and not is_installed(place) for place in places)


def imported(modules: Iterable[str] | None = None) -> set[Path]:
    """Return the files of the modules loaded so far that are neither installed nor rlrun's."""
    loaded = map(sys.modules.get, list(sys.modules if modules is None else modules))
    names = [getattr(each, "__dict__", {}).get("__file__") for each in loaded]
    own = (x for x in names if isinstance(x, str) and not is_installed(x))
    return {Path(name) for name in own if name.endswith(".py") and os.path.isfile(name)}


def imported_by_runs() -> set[Path]:
    """Return those that were first imported during a command, and not by its caller."""
    return imported(name for name in list(sys.modules) if _is_for_runs.get(name, True))


def files_of(references: Iterable[str | None], folder: str | None) -> dict[Path, Path]:
    """Map each file imported from `folder`, or from beside these files, to its path in there."""
    folders = [parts[0].parent for name in references if (parts := split(name or ""))]
    folders += [Path(folder)] if folder else []
    pairs = itertools.product(sorted(imported()), folders) if folders else ()
    return {file: file.relative_to(home) for file, home in pairs if file.is_relative_to(home)}


def _canonical(source: str) -> str:
    return str(Path(source).expanduser().resolve()) if source.endswith(".py") else source
