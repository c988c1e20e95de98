"""A run's teacher, of which it keeps a copy so that the teacher's own folder may go."""

import shutil
from contextlib import suppress
from pathlib import Path

from rlrun import algos
from rlrun.config.schema import Config
from rlrun.errors import InputError
from rlrun.formats import storage
from rlrun.store.folder import RunFolder, policy_file
from rlrun.store.names import CONFIG, POLICY
from rlrun.system.copies import CODE_COPY

_TEACHER = "teacher"


def teacher_file(config: Config) -> Path | None:
    """Return the policy of the teacher that the algorithm's view names, if it names one."""
    if not (source := getattr(algos.view_of(config.algo), "teacher", None)):
        return None
    kept = Path(config.run_dir or "", _TEACHER, POLICY)
    is_kept = config.run_dir and RunFolder(Path(config.run_dir)).holds_run and kept.is_file()
    return kept if is_kept else policy_file(source)


def keep(folder: RunFolder, config: Config) -> None:
    """Copy the teacher's policy into the run, with the settings and the code that it needs."""
    source, home = teacher_file(config), folder.path / _TEACHER
    if source is None or (home.is_dir() and source.samefile(home / POLICY)):
        return
    (staging := folder.path / f".partial-{_TEACHER}").mkdir()
    storage.write_bytes(staging / POLICY, source.read_bytes())
    with suppress(InputError):  # The file need not lie in a run.
        run = RunFolder.find(source.resolve().parent)[0].path
        if (run / CODE_COPY).is_dir():
            shutil.copytree(run / CODE_COPY, staging / CODE_COPY)
            shutil.copyfile(run / CONFIG, staging / CONFIG)
    if home.exists():
        home.rename(folder.new_superseded_folder() / _TEACHER)
    staging.rename(home)
