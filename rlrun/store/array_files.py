"""Steps in an npz or HDF5 file, under the keys that D4RL (Fu et al., 2020) gave them."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.data.spec import Arrays
from rlrun.errors import InputError, summarize
from rlrun.replay.chunks import Chunk
from rlrun.replay.layout import NEXT, Layout, to_columns
from rlrun.replay.rings import BOOKKEEPING

_NAMES = {
    "observations": "observation",
    "next_observations": "next_observation",
    "actions": "action",
    "rewards": "reward",
    "terminals": "terminated",
    "timeouts": "truncated",
    # Gymnasium's and Minari's names for the two endings.
    **dict.fromkeys(("terminated", "terminations"), "terminated"),
    **dict.fromkeys(("truncated", "truncations"), "truncated"),
}


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".h5", ".hdf5") and path.is_file()


def read_steps(path: Path) -> tuple[Chunk, Layout, list[str]]:
    """Return its steps as rows, their layout, and notices. Keys such as infos are left out."""
    try:
        keys, arrays = _read(path)
        steps = to_columns(arrays)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot read {path}. {summarize(error)}") from error
    given = {name.partition("/")[0] for name in steps}
    for key in ("observations", "actions", "rewards", "terminals"):
        if _NAMES[key] not in given:
            raise InputError(
                f"{path} has no {key} among its keys {', '.join(keys[:8])}. It needs observations, "
                "actions, rewards and terminals, and timeouts where episodes are cut short."
                + (" A single `dones` cannot tell those apart." if key == "terminals" else "")
            )
    if len(lengths := {values.shape[:1] for values in steps.values()}) > 1 or lengths == {()}:
        listed = ", ".join(f"{name} {values.shape}" for name, values in steps.items())
        raise InputError(f"The arrays in {path} should have a row for each step: {listed}.")
    for name in ("reward", "terminated", "truncated"):
        if name in steps and steps[name].shape[1:] == (1,):
            steps[name] = steps[name][:, 0]
    notices = []
    if "next_observation" not in given:
        steps = _with_next_observations(steps)
        if "truncated" not in given:
            notices.append(f"{path} has no timeouts, so its episodes end only at its terminals.")
    if not len(steps["reward"]):
        raise InputError(f"{path} holds no steps.")
    try:
        layout = Layout.infer(steps)
        rows = layout.to_rows(layout.check(steps), None)
    except InputError as error:
        raise InputError(f"{path}: {error!s:.200}") from None
    rows["last"][:-1] |= rows["t"][1:] == 0
    rows |= {"t": rows["t"].astype("int32"), "serial": np.cumsum(rows["t"] > 0)}
    return Chunk(layout.fields | BOOKKEEPING, [0], [rows]), layout, notices


def _read(path: Path) -> tuple[list[str], dict[str, Any]]:
    """Return all the keys of the file, and the arrays that are wanted, under our names."""
    if path.suffix.lower() == ".npz":
        with np.load(path) as file:
            return [*file], {name: file[key] for key in file if (name := _our_name(key))}
    if not importlib.util.find_spec("h5py"):
        raise InputError(f"{path} needs h5py. Install rlrun's minari extra.")
    import h5py

    with h5py.File(path, "r") as file:
        keys: list[str] = []
        file.visit(keys.append)
        if any(key.startswith("episode_") for key in keys):
            raise InputError(f"{path} is part of a Minari data set. Name that set's folder.")
        arrays = (key for key in keys if isinstance(file[key], h5py.Dataset))
        return keys, {name: file[key][()] for key in arrays if (name := _our_name(key))}


def _our_name(key: str) -> str | None:
    """Translate a key. A Dict's parts follow a slash, as in observations/goal."""
    first, slash, rest = key.partition("/")
    return _NAMES[first] + slash + rest if first in _NAMES else None


def _with_next_observations(steps: Arrays) -> Arrays:
    """Take each step's next observation from the next row, and drop steps that were cut short."""
    terminal = steps["terminated"].astype(bool)
    is_cut = steps.get("truncated", np.zeros_like(terminal)).astype(bool)
    is_cut[-1:] = True
    is_cut &= ~terminal
    # What a terminal step led to is never used, so its own observation stands in.
    following = np.arange(len(terminal)) + ~(terminal | is_cut)
    observed = {k: values for k, values in steps.items() if k.partition("/")[0] == "observation"}
    steps = steps | {NEXT + name: values[following] for name, values in observed.items()}
    steps["truncated"] = np.roll(is_cut, -1) & ~terminal
    return {name: values[~is_cut] for name, values in steps.items()}
