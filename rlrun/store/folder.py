"""A run's folder: its layout, its settings, and the lock that keeps it to one writer."""

import fcntl
import functools
import importlib.metadata
import itertools
import json
import os
import platform
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rlrun.config import relocation, yaml_files
from rlrun.config.schema import Config
from rlrun.errors import DamagedFileError, InputError, MachineError, is_machines_fault
from rlrun.formats import migrations, storage
from rlrun.formats.migrations import VERSION_KEY
from rlrun.store.names import (
    BEST,
    CHANGES,
    CHECKPOINTS,
    CONFIG,
    DEMONSTRATIONS,
    LOCK,
    METRICS,
    ORIGIN,
    POLICY,
)
from rlrun.system import usercode
from rlrun.system.platforms import IS_LINUX
from rlrun.trees import Tree, to_tree

_NAME_OR_VERSION = re.compile(r"^(Name|Version): *(.*)", re.MULTILINE)
_LONGEST_NAME = 100  # In bytes, so that two fit in the name of a file.
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, config: Config, prefix: str = "") -> "RunFolder":
        """Create the folder that `run_dir` names, or a new one under outputs/."""
        try:
            if config.run_dir:
                Path(config.run_dir).mkdir(parents=True, exist_ok=True)
                return cls(Path(config.run_dir))
            env = short_name(usercode.env_name(config.env))
            stem = f"{prefix}{env}-{short_name(config.algo.name)}"
            path = Path("outputs", f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}").resolve()
            for attempt in itertools.count(1):  # Another launch may have the same second.
                with suppress(FileExistsError):
                    folder = cls(path if attempt == 1 else Path(f"{path}-{attempt}"))
                    folder.path.mkdir(parents=True)
                    break
            return folder
        except OSError as error:
            kind = MachineError if is_machines_fault(error) else InputError
            raise kind(f"Cannot create {error.filename}: {error.strerror}. Set run_dir.") from None

    @classmethod
    def find(cls, run: PathLike) -> tuple["RunFolder", Path | None]:
        """Return the run that a path names, and the checkpoint if it names one."""
        path = Path(run).expanduser().resolve()
        if (path / CONFIG).is_file():
            return cls(path), None
        if not path.exists():
            raise InputError(f"{run} is not a run folder or a checkpoint: it does not exist.")
        if path.is_dir() and path.parent.name == CHECKPOINTS:
            return cls.find(path.parents[1])[0], path
        problem = f"it has no {CONFIG}" if path.is_dir() else "it is a file"
        raise InputError(f"{run} is not a run folder or a checkpoint: {problem}.")

    @property
    def holds_run(self) -> bool:
        if (self.path / CONFIG).is_file():
            return True
        for name in (METRICS, POLICY, BEST, CHECKPOINTS, DEMONSTRATIONS):
            if (self.path / name).exists():
                raise InputError(
                    f"{self.path} holds {name} but no {CONFIG}. Choose another run_dir."
                )
        return False

    @property
    def location(self) -> Path:
        return self.path.resolve()

    @contextmanager
    def pinned(self) -> Iterator["RunFolder"]:
        """Yield the folder under a path that follows it if it moves, and leads nowhere else."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            pin = Path(f"/proc/{os.getpid()}/fd/{descriptor}")
            yield RunFolder(pin) if IS_LINUX and pin.exists() and pin.samefile(self.path) else self
        finally:
            os.close(descriptor)

    def gif(self, env: str, step: int) -> Path:
        return self.path / "gifs" / f"{short_name(usercode.env_name(env))}_{step}.gif"

    def read_settings(self) -> Tree:
        settings = yaml_files.read(path := self.path / CONFIG).settings
        settings = migrations.upgrade_settings(settings, settings.pop(VERSION_KEY, None), path)
        return relocation.moved_along(settings, self.location) | {"run_dir": str(self.path)}

    def read_origin(self) -> Tree:
        """Return the format version and the `steps` that the run began with.

        A resume may change both.
        """
        file = ORIGIN if (self.path / ORIGIN).is_file() else CONFIG
        settings = yaml_files.read(self.path / file).settings
        return {key: settings.get(key) for key in (VERSION_KEY, "steps")}

    def write_config(self, config: Config) -> None:
        version = {VERSION_KEY: migrations.FORMAT_VERSION}
        origin = self.read_origin() if self.holds_run else version | {"steps": config.steps}
        settings = version | to_tree(config) | {"run_dir": str(self.location)}
        for name, tree in ((ORIGIN, origin), (CONFIG, settings)):
            storage.write_bytes(self.path / name, yaml_files.dump(tree).encode())

    def read_changes(self) -> list[Tree]:
        path = self.path / CHANGES
        try:
            changes: list[Tree] = json.loads(path.read_bytes()) if path.is_file() else []
        except ValueError as error:
            raise DamagedFileError(f"{path} is damaged: {error}. Delete it.") from None
        settings = self.read_settings() if changes else {}
        for change in changes:
            key = change["key"]
            for when in ("was", "now"):
                change["key"], change[when] = migrations.upgrade_value(key, change[when], settings)
        return changes

    def write_changes(self, changes: list[Tree]) -> None:
        if changes:
            storage.write_bytes(self.path / CHANGES, json.dumps(changes, indent=1).encode())
        else:
            (self.path / CHANGES).unlink(missing_ok=True)

    def record_launch(self) -> None:
        """Note the command and the versions of everything installed."""
        launch = {
            "time": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
            "command": sys.orig_argv,
            "python": platform.python_version(),
            "platform": platform.platform(),
            "packages": installed_packages(),
        }
        with (self.path / "launches.jsonl").open("a") as file:
            file.write(json.dumps(launch) + "\n")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The kernel frees the lock if we die."""
        try:
            file = (self.path / LOCK).open("a")
        except OSError as error:
            kind = MachineError if is_machines_fault(error) else InputError
            raise kind(f"Cannot write to {self.path}: {error.strerror}.") from None
        with file:
            try:
                _take_lock(file)
            except BlockingIOError:
                raise InputError(
                    f"Another process is training in {self.path}. Choose another run_dir."
                ) from None
            except OSError as error:  # As on Lustre, unless it is mounted with `flock`.
                print(
                    f"The file system of {self.path} has no locks ({error.strerror}), so nothing "
                    "stops a second process from training there. Start only one.",
                    file=sys.stderr,
                )
            yield

    def wait_until_free(self) -> None:
        with suppress(OSError), (self.path / LOCK).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)

    def new_superseded_folder(self) -> Path:
        """Create a folder for what a resume replaces, so that nothing is lost."""
        (home := self.path / "superseded").mkdir(exist_ok=True)
        aside = home / time.strftime(f"%Y%m%d-%H%M%S-{len(list(home.iterdir())) + 1}")
        aside.mkdir(exist_ok=True)
        return aside

    def remove_partial_files(self) -> None:
        for folder in (self.path, self.path / "gifs", self.path / CHECKPOINTS):
            for path in folder.glob(".partial-*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _take_lock(file: IO[str]) -> None:
    for _ in range(20):  # `rlrun status` holds it for an instant, to see whether it is free.
        with suppress(BlockingIOError):
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.01)
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@functools.cache
def installed_packages() -> dict[str, str]:
    # In reverse, so that of two copies the one that is imported counts. Parsing the whole of their
    # metadata would take as long as a short run does.
    found = [*importlib.metadata.distributions()][::-1]
    texts = (each.read_text("METADATA") or each.read_text("PKG-INFO") or "" for each in found)
    fields = (dict(_NAME_OR_VERSION.findall(text.partition("\n\n")[0])[::-1]) for text in texts)
    return {each["Name"]: each["Version"] for each in fields if len(each) == 2}


def short_name(reference: str) -> str:
    """Return an environment or algorithm, as it appears in file names and legends."""
    name = reference.rpartition(":")[2].removeprefix(usercode.IN_MEMORY)
    plain = re.sub(r"[^\w.-]+", "-", name).strip("-")
    return plain.encode()[:_LONGEST_NAME].decode(errors="ignore")


def policy_file(run: PathLike, which: str | None = None) -> Path:
    """Return the policy of a run, a checkpoint or a file.

    `which` is latest, best, a step or a name.
    """
    path = Path(run).expanduser()
    if not path.exists():
        raise InputError(f"There is no run, checkpoint or policy file at {run}.")
    if path.is_file():
        if which not in (None, "latest"):
            raise InputError(f"policy={which} needs a run folder, and {run} is a file.")
        return path
    names = {None: POLICY, "latest": POLICY, "best": BEST}
    file = path / names.get(which, f"{CHECKPOINTS}/{which}/{POLICY}")
    file = file if file.is_file() or which in names else path / f"{which}.safetensors"
    if not file.is_file():
        held = sorted(
            "latest" if p.name == POLICY else p.stem for p in path.glob("[!.]*.safetensors")
        )
        held += sorted((p.name for p in path.glob(f"{CHECKPOINTS}/*") if p.name.isdigit()), key=int)
        advice = f"Choose policy= from {', '.join(held)}." if held else "It is not a run folder."
        raise InputError(f"{run} holds no {which or 'saved'} policy. {advice}")
    return file
