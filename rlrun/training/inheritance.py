"""What a new run takes from another: weights by `init_from`, and experience by `replay.load`."""

import json
import math
from pathlib import Path

import numpy as np
from torch import nn

from rlrun.config.fields import Role, select
from rlrun.core import storage
from rlrun.core.errors import InputError
from rlrun.core.spec import Arrays, Spec
from rlrun.core.trees import to_tree
from rlrun.nets.optimizer import Adam
from rlrun.policy.network import PolicyNetwork, check_shapes, to_arrays
from rlrun.replay.chunks import Chunk
from rlrun.store import checkpoints
from rlrun.store.experience import in_environments_terms, rows_of_run
from rlrun.store.folder import policy_file, short_name
from rlrun.training.plan import Plan


def take_weights(plan: Plan, network: PolicyNetwork, source: str) -> None:
    """The actor and the normalizer; from a run of the same algorithm, its other networks too."""
    weights, header = storage.read(policy_file(source), "policy")
    has_state = any(Path(source).glob(f"**/{checkpoints.STATE}"))
    is_same = short_name(header["config"]["algo"]["name"]) == short_name(plan.config.algo.name)
    saved = checkpoints.newest_of(Path(source)) if has_state and is_same else None
    if saved and saved.progress.step != header["step"]:  # The run is live, or was killed.
        if saved.progress.step:
            weights, header = storage.decode(saved.policy, Path(source), "policy")
            plan.notices.append(f"init_from takes the checkpoint of step {header['step']:,}.")
        else:
            saved = None
    theirs, ours = header["config"]["algo"], to_tree(select(plan.config.algo, Role.SHAPING))
    differing = {key: theirs[key] for key in ours if theirs.get(key, ours[key]) != ours[key]}
    settings = "".join(f" algo.{k}={json.dumps(v).replace(' ', '')}" for k, v in differing.items())

    # No shape would show these.
    if "activation" in differing:
        raise InputError(
            f"init_from={source} was trained with algo.activation={theirs['activation']}."
        )
    if any(name.startswith("features.pixels.") for name in weights) and not network.features.pixels:
        raise InputError(f"init_from={source} was trained with obs.normalize_images=true.")

    def take(module: nn.Module, arrays: Arrays) -> None:
        # Adam's moments start afresh, and so do single numbers, such as exploration rates.
        fresh = tuple(f"{k}." for k, part in module.named_modules() if isinstance(part, Adam))
        buffers = {k for k, buffer in module.named_buffers() if not buffer.ndim}
        own = {
            name: values
            for name, values in to_arrays(module).items()
            if name.startswith("features.") or not (name.startswith(fresh) or name in buffers)
        }
        check_shapes(f"init_from={source} (algo={theirs['name']}{settings})", own, arrays)
        for name, values in own.items():
            values[...] = arrays[name]

    take(network, weights)
    if saved and "scale_rewards" in differing:
        plan.notices.append("init_from gives the actor alone: algo.scale_rewards differs there.")
    elif saved:
        take(plan.algorithm, storage.under_prefix("algorithm", saved.learner))
    else:
        why = (
            "it has no checkpoint of that step"
            if has_state and is_same
            else "it is no run of this algorithm"
        )
        plan.notices.append(f"init_from gives the actor alone: {why}.")
    if inherit := getattr(plan.algorithm, "inherit", None):
        inherit()


def read_experience(path: Path, spec: Spec, reward_limit: float) -> Chunk:
    """The rows of a saved replay or of a run, with actions as this run's algorithm writes them."""
    if path.is_dir():
        chunk, checkpoint = rows_of_run(path)
        if not (is_encoded := checkpoint.spec.action == spec.action):
            chunk = in_environments_terms(chunk, checkpoint.spec)
    else:
        chunk, is_encoded = Chunk.from_arrays(*storage.read(path, "replay")), False
    sizes = {} if is_encoded else {piece.name: piece.size for piece in spec.action.pieces}
    for name, size in (sizes | {"reward": spec.reward_size}).items():
        if name not in chunk.fields or math.prod(chunk.fields[name].shape) != size:
            raise InputError(f"The {name}s in {path} should have {size} values each.")
    fields = {name: spec.fields[name] for name in ("action", "reward")}
    for rows in chunk.rows:
        if not is_encoded:
            rows["action"] = spec.action.from_columns(rows)
        rows["reward"] = rows["reward"].reshape(len(rows["t"]), spec.reward_size).astype("float32")
        floats = (values for values in rows.values() if values.dtype.kind == "f")
        if not all(np.isfinite(values).all() for values in floats):
            raise InputError(f"{path} holds NaN or infinity.")
        rows["reward"] = rows["reward"].clip(-reward_limit, reward_limit)
    return chunk._replace(fields=chunk.fields | fields)
