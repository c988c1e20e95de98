"""A Minari data set as rows. Its episodes are like ours: T + 1 observations and T actions."""

import importlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlrun.config.schema import Config
from rlrun.data.columns import Leaf
from rlrun.data.spec import MASK, MASK_KEYS, Arrays, Spec
from rlrun.envs import spaces
from rlrun.envs.checks.probe import with_mask
from rlrun.envs.info import info_name, is_reported
from rlrun.errors import InputError, summarize
from rlrun.replay.chunks import Chunk
from rlrun.replay.rings import BOOKKEEPING

_METADATA, _SPACES = "metadata.json", ("observation_space", "action_space")
_EPISODES_AN_OPENING = 64  # Until its file is closed, HDF5 holds about 70 kB for each that it read.


def import_minari(module: str = "minari") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError("Minari's data sets need Minari. Install rlrun's minari extra.") from None


def is_data_set(source: str) -> bool:
    """Whether `replay.load`, which is an absolute path unless it is an id, names a Minari set."""
    return not Path(source).is_absolute() or bool(_data_folder(source))


def _data_folder(source: str) -> Path | None:
    folders = (Path(source, "data"), Path(source)) if Path(source).is_absolute() else ()
    return next((folder for folder in folders if (folder / _METADATA).is_file()), None)


class DataSet:
    """A Minari data set. Its `spec` comes from its own spaces, read with the run's settings."""

    def __init__(self, source: str, config: Config) -> None:
        self._source, minari = source, import_minari()
        with self._reading():
            folder = _data_folder(source)
            if not folder and not Path(source).is_absolute():
                place = import_minari("minari.storage").get_dataset_path(source)
                folder = _data_folder(str(place.absolute()))
            if not folder:
                raise InputError(
                    f"{source} is neither a folder nor a Minari data set on this machine. rlrun "
                    f"downloads nothing; to fetch it, run: minari download {source}"
                )
            about = json.loads((folder / _METADATA).read_bytes())
            for key in (key for key in _SPACES if key not in about):
                raise InputError(
                    f"{source} does not state its {key}, and Minari would run the code that the "
                    "data set names to find it. If you trust it, load it with Minari, and add the "
                    f"spaces to its {_METADATA}."
                )
            self._data = minari.MinariDataset(folder)
            if not self._data.total_steps:
                raise InputError(f"{source} holds no steps.")
            first = self._data[0]
            observed, played = (
                _as_declared(getattr(self._data, key), json.loads(about[key])) for key in _SPACES
            )
        self.action_repeat: int = about.get("action_repeat", 1)  # As rlrun notes it.
        self.rows: int = self._data.total_steps + self._data.total_episodes
        # Where it was recorded, and then where it is meant to be evaluated, as far as it says.
        named = (self._data.env_spec, self._data._eval_env_spec)
        self.environments: list[EnvSpec] = [each for each in named if each]
        leaves, texts = spaces.observation_leaves(observed)
        is_image = import_minari("minari.dataset.minari_storage").is_image_space
        images = (is_image(leaf.find(observed)) for leaf in leaves)
        self.has_jpeg = self._data.storage.jpeg_encoding and any(images)
        self.notices = [f"{name} is text, and is left out." for name in texts]
        action = spaces.action_spec(played, config.action_bounds)
        if not action.continuous:
            leaves = with_mask(leaves, action, None, first.infos or {}, None)
        depths = (config.obs.frame_stack or 1, config.algo.actions_seen)
        self.spec = Spec(leaves, action, np.size(first.rewards[0]), *depths)

    def check_fits(self, spec: Spec) -> None:
        """Refuse a data set whose spaces differ from the environment's."""
        ours, theirs = _facts(spec), _facts(self.spec)
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                raise InputError(
                    f"{self._source} does not fit the environment: {name} is "
                    f"{theirs.get(name, 'missing')} in the data set, and "
                    f"{ours.get(name, 'missing')} in the environment."
                )

    def episodes(self, spec: Spec) -> Iterator[Chunk]:
        """Yield the rows of one episode after another, so the data is never in memory twice."""
        with self._reading():
            ids, count = self._data.episode_indices, _EPISODES_AN_OPENING
            groups = (ids[first : first + count] for first in range(0, len(ids), count))
            for episode in chain.from_iterable(map(self._data.iterate_episodes, groups)):
                try:
                    if len(episode.rewards):
                        yield Chunk(BOOKKEEPING, [0], [_rows(episode, spec)])
                except ValueError as error:
                    where = f"{self._source}, episode {episode.id}"
                    raise InputError(f"{where}: {error}.") from None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"Minari cannot read {self._source}. {summarize(error)}") from error


def _rows(episode: Any, spec: Spec) -> Arrays:
    """Return an episode's rows, in the environment's terms."""
    t, action = np.arange(len(episode.rewards) + 1, dtype="int32"), spec.action
    infos = episode.infos or {}
    if spec.mask and not spec.mask.path and not infos.keys() & MASK_KEYS:
        raise ValueError(f"its infos lack the {MASK}. Record with record_infos=True")
    rows = {x.name: spec.read(x, episode.observations, infos, t.shape) for x in spec.leaves}
    rows |= {leaf.name: _outcome(leaf, infos, len(t)) for leaf in spec.outcomes}
    parts = action.unnested(episode.actions) if action.parts else [episode.actions]
    steps = {piece.name: part for piece, part in zip(action.pieces, parts, strict=True)}
    steps |= {"reward": episode.rewards, "terminal": np.asarray(episode.terminations, bool)}
    opening = {x.name: x.scaling[0] if x.continuous else x.scaling[2] - 1 for x in action.pieces}
    opening |= {"reward": np.zeros(spec.reward_size), "terminal": np.zeros((), bool)}
    for name, values in steps.items():
        if np.size(values) != (len(t) - 1) * opening[name].size:
            raise ValueError(f"{name} has shape {np.shape(values)}, for {len(t) - 1} steps")
        rows[name] = np.concatenate(
            [[opening[name]], np.reshape(values, (-1, *opening[name].shape))]
        )
    # An episode that does not terminate is truncated, whether or not it says so.
    return rows | {"t": t, "last": t == t[-1], "time": np.zeros(len(t))}


def _as_declared(space: Any, stored: Any) -> Any:
    """Restore the environment's order of a Dict's keys, which Minari sorts as it reads them."""
    if stored and isinstance(space, gym.spaces.Dict):
        parts = stored["subspaces"].items()
        return gym.spaces.Dict([(key, _as_declared(space[key], part)) for key, part in parts])
    if stored and isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple(map(_as_declared, space, stored["subspaces"]))
    return space


def _outcome(leaf: Leaf, infos: dict[str, Any], count: int) -> np.ndarray:
    """Read a column of the steps, whose values may or may not begin with one for the reset."""
    if not is_reported(leaf, infos):
        raise ValueError(f"its infos lack {info_name(leaf)}. Record with record_infos=True")
    values = leaf.read(infos, {}, (count - (len(leaf.find(infos)) != count),))
    return np.concatenate([np.zeros_like(values[:1]), values[1 - count :]])


def _facts(spec: Spec) -> dict[str, str]:
    """Describe what two specs must share, field by field. A float's precision may differ."""
    facts = {"reward": f"{spec.reward_size} number{'s' * (spec.reward_size > 1)}"}
    for leaf in (leaf for leaf in spec.leaves if leaf.path is not None):
        kind = "float" if leaf.is_float else leaf.dtype
        if leaf.counts:
            kind = f"{list(leaf.counts)} options from {list(leaf.starts)}"
        facts[leaf.name] = f"{kind} {leaf.shape}"
    for piece in spec.action.pieces:
        low, high = (", ".join(f"{x:.5g}" for x in end) for end in (piece.low, piece.high))
        facts[piece.name] = f"{piece.space} {piece.shape} from [{low}] to [{high}]"
    return facts
