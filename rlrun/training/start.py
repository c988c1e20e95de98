"""The state that a run starts in: fresh, or from a checkpoint, with its shared memory filled."""

import json
import math
from pathlib import Path

import numpy as np
from torch import nn

from rlrun.config.fields import to_tree
from rlrun.config.schema import OnPolicyConfig
from rlrun.core import machine, storage
from rlrun.core.errors import InputError
from rlrun.core.spec import Arrays, Spec
from rlrun.policy.policy import PolicyNetwork, encode_policy, to_arrays
from rlrun.replay.chunks import Chunk
from rlrun.replay.frames import pack
from rlrun.replay.rings import BOOKKEEPING, Rings
from rlrun.store import checkpoints
from rlrun.store.actor_state import ActorState
from rlrun.store.checkpoints import Checkpoint, Progress
from rlrun.store.folder import RunFolder, policy_file
from rlrun.training.plan import Plan, schedule_of
from rlrun.workers.exchange import Exchange
from rlrun.workers.learner import learner_state, observe

# The settings that decide the shapes of networks.
_SHAPING = ("hidden", "critic_hidden", "critics", "residual", "dueling", "recurrent", "memory_size")


def start_fresh(plan: Plan) -> tuple[Checkpoint, Exchange]:
    config, spec = plan.config, plan.task.spec
    network = PolicyNetwork(config, spec, plan.algorithm.actor)
    if config.init_from:
        _take_weights(plan, network, config.init_from)
    exchange, progress = _allocate(plan, network), Progress()
    rings, envs = exchange.rings, config.actors.envs
    if config.replay.load:
        experience = _read_experience(Path(config.replay.load), spec, config.reward_clip or np.inf)
        experience.append_to(rings)
        progress.loaded_steps = experience.steps
        observe(network.features, rings, rings.window, plan.task)
    weights, heads = to_arrays(network), rings.window.heads.reshape(-1, envs).tolist()
    exchange.publish(0, weights)
    learner = learner_state(to_arrays(plan.algorithm), network.features)
    actors = [ActorState.initial(own, network.carry_size) for own in heads]
    policy = encode_policy(config, spec, weights, 0)
    return Checkpoint(progress, spec, learner, exchange.versions, actors, policy), exchange


def start_from(plan: Plan, checkpoint: Checkpoint) -> Exchange:
    """Shared memory as it was at the checkpoint."""
    if differences := checkpoint.spec.differences(plan.task.spec):
        raise InputError(
            f"The environment is not the one that this run was trained on: {differences}."
        )
    exchange = _allocate(plan, PolicyNetwork(plan.config, checkpoint.spec, plan.algorithm.actor))
    _check_shapes(
        "config.yaml",
        to_arrays(plan.algorithm),
        storage.under_prefix("algorithm", checkpoint.learner),
    )
    _check_shapes("config.yaml", exchange.versions, checkpoint.versions)
    if len(checkpoint.heads) != exchange.rings.count:
        raise InputError("config.yaml does not have the actors that the checkpoint was saved with.")
    refill(exchange, checkpoint)
    return exchange


def refill(exchange: Exchange, checkpoint: Checkpoint) -> None:
    for name, slots in exchange.versions.items():
        slots[...] = checkpoint.versions[name]
    checkpoint.versions = exchange.versions
    for ring in range(exchange.rings.count):
        exchange.rings.restart(ring)
    for chunk in checkpoint.read_rows():
        chunk.restore(exchange.rings)


def replay_bytes(plan: Plan) -> tuple[int, int]:
    """The memory that one row takes, and the rows that this run will hold."""
    config, schedule = plan.config, schedule_of(plan.config)
    sizes = {name: field.nbytes for name, field in (plan.task.spec.fields | BOOKKEEPING).items()}
    sizes |= {name: len(pack(plan.row[name][None])[0]) for name in _packed(plan)}
    # Up to two rows a step are committed at once; the pages of images only as they are written.
    rows_a_step = 1 if plan.task.spec.image_shapes else 2
    reached = math.inf if config.replay.load else rows_a_step * config.steps / schedule.envs
    return sum(sizes.values()), schedule.envs * int(
        min(schedule.kept_rows, reached) + schedule.slack_rows
    )


def _packed(plan: Plan) -> list[str]:
    images = plan.task.spec.of_kind("image", "recorded")
    return [leaf.name for leaf in images if plan.config.replay.compress]


def _allocate(plan: Plan, network: PolicyNetwork) -> Exchange:
    config, schedule = plan.config, schedule_of(plan.config)
    needed, free = math.prod(replay_bytes(plan)), machine.free_memory()
    if needed > free:
        remedy = (
            "Lower actors.steps"
            if isinstance(config.algo, OnPolicyConfig)
            else "Lower replay.capacity"
        )
        remedy += ", or set replay.compress=true" * bool(
            plan.task.spec.image_shapes and not _packed(plan)
        )
        raise InputError(
            f"The replay needs {machine.format_bytes(needed)} ({needed} bytes) of memory, "
            f"and {machine.format_bytes(free)} ({free} bytes) is free. {remedy}."
        )
    # Rows that this run can never write need no room.
    most_rows = math.inf if config.replay.load else 2 * schedule.rounds * (config.actors.steps + 1)
    size = int(min(schedule.kept_rows, most_rows)) + schedule.slack_rows
    rings = Rings(plan.task.spec.fields, schedule.envs, size, _packed(plan))
    return Exchange(rings, to_arrays(network), config.actors.lag)


def _newest_checkpoint(path: Path) -> Checkpoint:
    folder, named = RunFolder.find(path)
    checkpoint = checkpoints.load(named) if named else checkpoints.load_newest(folder)[0]
    if checkpoint is None:
        raise InputError(f"{path} has no checkpoint yet.")
    return checkpoint


def _take_weights(plan: Plan, network: PolicyNetwork, source: str) -> None:
    """The actor and the normalizer; from a run of the same algorithm, its other networks too."""
    weights, header = storage.read(policy_file(source), "policy")
    theirs, ours = header["config"]["algo"], to_tree(plan.config.algo)
    differing = [key for key in _SHAPING if theirs.get(key) != ours.get(key) and key in theirs]
    settings = "".join(
        f" algo.{key}={json.dumps(theirs[key], separators=(',', ':'))}" for key in differing
    )

    def take(module: nn.Module, arrays: Arrays) -> None:
        # Other buffers, such as Adam's moments and exploration rates, start afresh.
        learned = dict(module.named_parameters())
        own = {
            k: v for k, v in to_arrays(module).items() if k in learned or k.startswith("features.")
        }
        _check_shapes(f"init_from={source} (algo={theirs['name']}{settings})", own, arrays)
        for name, values in own.items():
            values[...] = arrays[name]

    take(network, weights)
    has_state = any(Path(source).glob(f"**/{checkpoints.STATE}"))
    if has_state and theirs["name"] == plan.config.algo.name:
        take(
            plan.algorithm,
            storage.under_prefix("algorithm", _newest_checkpoint(Path(source)).learner),
        )


def _check_shapes(source: str, ours: Arrays, theirs: Arrays) -> None:
    shapes = {
        name: (values.shape, theirs[name].shape if name in theirs else "missing")
        for name, values in ours.items()
    }
    if wrong := [
        f"{name} is {there} there and {here} here"
        for name, (here, there) in shapes.items()
        if here != there
    ]:
        more = f"; and {len(wrong) - 3} more" if len(wrong) > 3 else ""
        raise InputError(
            f"{source} does not fit these networks: {'; '.join(wrong[:3])}{more}. "
            "Use the same algo settings, on the same spaces."
        )


def _read_experience(path: Path, spec: Spec, reward_limit: float) -> Chunk:
    """The rows of a saved replay or of a run, with actions as this run's algorithm writes them."""
    if path.is_dir():
        checkpoint = _newest_checkpoint(path)
        if not checkpoint.chunks or "epochs" in RunFolder.find(path)[0].read_settings()["algo"]:
            raise InputError(
                f"{path} holds no experience, being new or on-policy. "
                "`rlrun eval RUN save=FILE` records some."
            )
        chunk, theirs = Chunk.join(checkpoint.read_rows()), checkpoint.spec.action
    else:
        chunk, theirs = Chunk.from_arrays(*storage.read(path, "replay")), None
    fields = spec.fields
    for name in ("action", "reward"):
        if name not in chunk.fields or math.prod(chunk.fields[name].shape) != math.prod(
            fields[name].shape
        ):
            raise InputError(
                f"The {name}s in {path} should have {fields[name].shape[0]} values each."
            )
    for rows in chunk.rows:
        if theirs != spec.action:
            rows["action"] = spec.action.encode(
                np.array(theirs.decode(rows["action"])) if theirs else rows["action"]
            )
        rows["reward"] = rows["reward"].reshape(len(rows["t"]), spec.reward_size).astype("float32")
        if not all(
            np.isfinite(values).all() for values in rows.values() if values.dtype.kind == "f"
        ):
            raise InputError(f"{path} holds NaN or infinity.")
        rows["reward"] = rows["reward"].clip(-reward_limit, reward_limit)
    return chunk._replace(
        fields=chunk.fields | {name: fields[name] for name in ("action", "reward")}
    )
