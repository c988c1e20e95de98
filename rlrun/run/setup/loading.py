"""Bringing the experience that `replay.load` names into a run's rings."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from gymnasium.envs.registration import EnvSpec

from rlrun.envs.task import Task
from rlrun.errors import InputError
from rlrun.formats import storage
from rlrun.replay.chunks import Chunk
from rlrun.replay.rings import Rings
from rlrun.store.array_files import is_array_file, read_steps
from rlrun.store.experience import in_environments_terms, rows_of_run
from rlrun.store.folder import RunFolder
from rlrun.store.minari_reader import DataSet, is_data_set
from rlrun.store.origins import check_origin, check_registration, origin_of
from rlrun.store.row_checks import RowChecks
from rlrun.trees import Tree, to_tree


class Experience:
    """The rows that `replay.load` names, of which there are at most `rows`.

    `made` is how gymnasium made the run's environment. Experience that `is_new` to the run must
    have been recorded there.
    """

    def __init__(self, task: Task, source: str, made: EnvSpec | None, is_new: bool = True) -> None:
        self._task, self._source, self.steps, self.notices = task, source, 0, list[str]()
        self._must_match = is_new and not task.config.replay.other_env and task.config.has_env
        self._is_encoded = False
        self._chunks: Iterable[Chunk]
        if is_data_set(source):
            self.rows, self._chunks = self._open_data_set(made)
        else:
            self._chunks = [chunk := self._read(Path(source))]
            self.rows = sum(len(rows["t"]) for rows in chunk.rows)

    def append_to(self, rings: Rings) -> None:
        checks = RowChecks(self._task.spec, self._source)
        for chunk in (checks.checked(each, self._is_encoded) for each in self._chunks):
            if limit := self._task.config.reward_clip:
                for rows in chunk.rows:
                    rows["reward"] = rows["reward"].clip(-limit, limit)
            chunk.append_to(rings)
            self.steps += chunk.steps
        if checks.clipped_steps:
            self.notices.append(
                f"{checks.clipped_steps:,} steps of the data set have actions beyond their bounds, "
                "which are clipped."
            )
        if not self.steps and self._task.config.keeps_loaded_rows:
            raise InputError(f"{self._source} holds no steps.")

    def _open_data_set(self, made: EnvSpec | None) -> tuple[int, Iterable[Chunk]]:
        data = DataSet(self._source, self._task.config)
        data.check_fits(self._task.spec)
        self._compare_repeat(data.action_repeat)
        if self._must_match and data.environments and made:
            check_registration(self._source, data.environments, made)
        elif self._must_match:
            place = next((each.id for each in data.environments), "an environment of unknown name")
            self.notices.append(
                f"The data set was recorded in {place}. Only its spaces could be compared with "
                "this environment's."
            )
        if data.has_jpeg:
            self.notices.append(
                "The data set's images are stored as JPEG, so their pixels are not those that were "
                "seen. Record it with jpeg_encoding=False."
            )
        return data.rows, data.episodes(self._task.spec)

    def _read(self, path: Path) -> Chunk:
        """Read the rows of a file of arrays, a saved replay or a run."""
        origin: Tree | None = None
        if is_array_file(path):
            chunk, _, notices = read_steps(path)
            self.notices += notices
        elif path.is_dir():
            chunk, checkpoint = rows_of_run(path)
            origin = origin_of(RunFolder.find(path)[0].read_settings())
            self._is_encoded = checkpoint.spec.action == self._task.spec.action
            chunk = chunk if self._is_encoded else in_environments_terms(chunk, checkpoint.spec)
        else:
            arrays, header = storage.read(path, "replay")
            chunk, origin = Chunk.from_arrays(arrays, header), header.get("origin")
        if origin:
            self._compare_repeat(origin["action_repeat"])
            ours = self._task.config.cost.key
            if self._task.spec.has_cost and (theirs := origin.get("cost_key", ours)) != ours:
                raise InputError(f"The costs in {self._source} are those of cost.key={theirs}.")
        if origin and self._must_match:
            check_origin(self._source, origin, origin_of(to_tree(self._task.config)))
        return chunk

    def _compare_repeat(self, recorded: int) -> None:
        if (repeat := self._task.config.action_repeat) != recorded:
            self.notices.append(
                f"The loaded steps seem to be of action_repeat={recorded}, and this run's are of "
                f"{repeat}. They are taken as they are, so you may want action_repeat={recorded}."
            )


def digest(rings: Rings) -> str:
    """Hash all in the rings that is learned from, but not where or how it was stored."""
    columns = {name: hashlib.sha256() for name in rings.fields if name not in ("time", "serial")}
    for piece in rings.in_pieces():
        slots = rings.slots(*piece.indices())
        for name, column in columns.items():
            column.update(rings.take(name, slots).data)
    return hashlib.sha256(b"".join(columns[name].digest() for name in sorted(columns))).hexdigest()
