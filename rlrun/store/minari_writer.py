"""Played episodes as a Minari data set."""

import itertools
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from rlrun.data.spec import Arrays
from rlrun.envs import simulators
from rlrun.envs.info import info_name
from rlrun.envs.task import Task
from rlrun.errors import InputError, summarize
from rlrun.store.minari_reader import import_minari
from rlrun.trees import nest


class DataSetWriter:
    """Writes episodes as a Minari data set.

    Build it before playing, so that it can refuse early.
    """

    def __init__(self, folder: Path, task: Task, simulator: Any) -> None:
        self._minari, self._folder, self._spec = import_minari(), folder, task.spec
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} exists. A data set needs a new or empty folder.")
        self._id = _id_for(folder)
        self._leaves = {leaf.path: leaf for leaf in task.spec.leaves if leaf.path is not None}
        observed, self._action_space = simulators.spaces_of(simulator)
        if task.config.obs.pixels is True:
            observed = spaces.Box(0, 255, self._leaves[()].shape, np.uint8)
        self._observation_space = self._recorded(observed, ())
        self._env_spec, self._repeat = _registration(task, simulator), task.config.action_repeat

    def write(self, rows: Arrays) -> None:
        """Write whole episodes, given with an algorithm's actions.

        The folder appears when complete.
        """
        ends = [*np.flatnonzero(rows["t"] == 0), len(rows["t"])]
        episodes = ({k: v[a:b] for k, v in rows.items()} for a, b in itertools.pairwise(ends))
        try:
            self._folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=self._folder.parent) as home:
                (scratch := Path(home, "set")).mkdir()
                storage = import_minari("minari.dataset.minari_storage").MinariStorage.new(
                    scratch / "data",
                    self._observation_space,
                    self._action_space,
                    self._env_spec,
                    jpeg_encoding=False,  # It loses detail.
                )
                about = {"dataset_id": self._id, "minari_version": self._minari.__version__}
                storage.update_metadata(about | {"action_repeat": self._repeat})
                storage.update_episodes(map(self._buffer, episodes))
                scratch.replace(self._folder)
        except Exception as error:
            raise InputError(f"Minari cannot write {self._folder}. {summarize(error)}") from error

    def _buffer(self, rows: Arrays) -> Any:
        terminations, action = rows["terminal"][1:], self._spec.action
        truncations = np.zeros_like(terminations)
        truncations[-1] = not terminations[-1]
        beside = {leaf.name: rows[leaf.name] for leaf in self._spec.leaves if leaf.path is None}
        beside |= nest({info_name(leaf): rows[leaf.name] for leaf in self._spec.outcomes}, "/")
        return import_minari("minari.data_collector").EpisodeBuffer(
            observations=self._nested(self._observation_space, (), rows),
            actions=action.to_array(rows["action"][1:]),
            rewards=rows["reward"][1:] if self._spec.reward_size > 1 else rows["reward"][1:, 0],
            terminations=terminations,
            truncations=truncations,
            infos=beside,
        )

    def _recorded(self, space: Any, path: tuple[Any, ...]) -> Any:
        """Return the space without the parts that rows leave out, or None if none remains."""
        if isinstance(space, spaces.Dict):
            if odd := [key for key in space if not isinstance(key, str) or "/" in key]:
                raise InputError(f"Minari cannot store the key {odd[0]!r}. Use format=replay.")
            parts = [(key, self._recorded(part, (*path, key))) for key, part in space.items()]
            return spaces.Dict(kept) if (kept := [x for x in parts if x[1] is not None]) else None
        if isinstance(space, spaces.Tuple):
            items = [self._recorded(part, (*path, key)) for key, part in enumerate(space)]
            if None in items:
                raise InputError("A Tuple that holds text cannot be recorded. Use format=replay.")
            return spaces.Tuple(items)
        return space if path in self._leaves else None

    def _nested(self, space: Any, path: tuple[Any, ...], rows: Arrays) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: self._nested(part, (*path, key), rows) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(self._nested(part, (*path, key), rows) for key, part in enumerate(space))
        return rows[self._leaves[path].name].reshape(-1, *space.shape).astype(space.dtype)


def _id_for(folder: Path) -> str:
    """Return the data set's id.

    In Minari's own folder it must match its place, or listing fails.
    """
    root = import_minari("minari.storage").get_dataset_path().resolve()
    place = str(folder.relative_to(root)) if root in folder.parents else None
    name = re.sub(r"[^\w/-]+", "_", place or folder.name)
    name = name if re.search(r"[^/]-v\d+$", name) else f"{name}-v0"
    is_valid = import_minari("minari.dataset.minari_dataset").DATASET_ID_RE.fullmatch(name)
    if place and not (name == place and is_valid):
        example = root / (name if is_valid else "mine/steps-v0")
        raise InputError(f"In Minari's folder, a data set needs a name such as {example}.")
    return name


def _registration(task: Task, simulator: Any) -> EnvSpec | None:
    """Return the registration, but only if Minari would recover the played task from it."""
    config, found = task.config, getattr(simulator, "spec", None)
    changes: list[Any] = [
        config.action_repeat > 1,
        config.obs.pixels,
        config.obs.atari,
        config.wrappers,
    ]
    changes += [config.max_episode_steps, config.reset_options]
    if any(changes) or simulators.is_vector(simulator) or not isinstance(found, EnvSpec):
        return None
    wrappers = tuple(x for x in found.additional_wrappers if not x.entry_point.startswith("rlrun."))
    is_whole = isinstance(found.entry_point, str) and all(x.kwargs is not None for x in wrappers)
    return replace(found, additional_wrappers=wrappers) if is_whole else None
