"""The rows of a run's replay, for use outside that run."""

from pathlib import Path

import numpy as np

from rlrun.config.fields import keys
from rlrun.config.schema import OffPolicyConfig
from rlrun.data.columns import Field
from rlrun.data.spec import Arrays, Spec
from rlrun.errors import InputError
from rlrun.formats import storage
from rlrun.replay.chunks import Chunk
from rlrun.store import checkpoints
from rlrun.store.array_files import is_array_file, read_steps
from rlrun.store.folder import RunFolder
from rlrun.trees import Tree


def rows_of_run(path: Path) -> tuple[Chunk, checkpoints.Checkpoint]:
    """Return the rows of a run's newest checkpoint, or of the one named, and that checkpoint."""
    checkpoint, algo = checkpoints.newest_of(path), RunFolder.find(path)[0].read_settings()["algo"]
    if checkpoint.spec.agents:
        raise InputError(f"{path} has several agents, and recorded experience is for one.")
    # By its keys, so that the run's own code need not be at hand.
    if not checkpoint.chunks or not algo.keys() >= keys(OffPolicyConfig).keys():
        raise InputError(
            f"{path} holds no experience, being new, offline or on-policy. "
            "`rlrun eval RUN save=FILE` records some."
        )
    return Chunk.join(checkpoint.read_rows()), checkpoint


def as_environment_has(rows: Arrays, spec: Spec) -> Arrays:
    """Convert rows to the environment's own actions and to its own shape of reward."""
    rows, reward = dict(rows), rows["reward"].astype("float32")
    actions = np.where(rows["t"][:, None] > 0, rows.pop("action"), 0)
    rows["reward"] = reward if spec.reward_size > 1 else reward[:, 0]
    return rows | spec.action.to_columns(actions)


def in_environments_terms(chunk: Chunk, spec: Spec) -> Chunk:
    rows = [as_environment_has(each, spec) for each in chunk.rows]
    changed = ["reward", *(piece.name for piece in spec.action.pieces)]
    fields = {name: field for name, field in chunk.fields.items() if name != "action"}
    fields |= {name: Field(rows[0][name].shape[1:], rows[0][name].dtype.name) for name in changed}
    return Chunk(fields, chunk.starts, rows)


def as_saved_replay(path: Path) -> tuple[Chunk, Tree, Arrays]:
    """Read a file's rows or a run's, with the header and the arrays that `Replay.save` writes."""
    if is_array_file(path):
        chunk, layout, _ = read_steps(path)
        sizes = {"capacity": len(chunk.rows[0]["t"]), "writers": 1, "prioritized": False}
        return chunk, {"options": sizes, "observed": layout.observed}, {}
    if not path.is_dir():
        arrays, header = storage.read(path, "replay")
        return Chunk.from_arrays(arrays, header), header, arrays
    (chunk, checkpoint), settings = rows_of_run(path), RunFolder.find(path)[0].read_settings()
    writers, replay = len(chunk.rows), settings["replay"]
    options = {"capacity": -(-replay["capacity"] // writers) * writers, "writers": writers}
    options |= {"gamma": settings["algo"]["gamma"], "compress": replay["compress"]}
    options |= {"prioritized": False}
    observed = [leaf.name for leaf in checkpoint.spec.leaves]
    header = {"options": options, "observed": observed}
    return in_environments_terms(chunk, checkpoint.spec), header, {}
