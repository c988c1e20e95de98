"""The state that a run starts in: fresh, or from a checkpoint, with its shared memory filled."""

import math
import sys
from pathlib import Path

import numpy as np
from rich import filesize

from rlrun.config.compare import is_among
from rlrun.config.fields import Role, named
from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config, OnPolicyConfig
from rlrun.core import machine, storage
from rlrun.core.errors import InputError
from rlrun.core.process_state import torch_defaults
from rlrun.core.trees import Tree, differences
from rlrun.policy.network import PolicyNetwork, check_shapes, to_arrays
from rlrun.policy.policy import encode_policy
from rlrun.replay.frames import pack
from rlrun.replay.rings import BOOKKEEPING, Rings
from rlrun.store import provenance
from rlrun.store.actor_state import ActorState
from rlrun.store.checkpoints import Checkpoint, Progress
from rlrun.store.folder import short_name
from rlrun.training.inheritance import read_experience, take_weights
from rlrun.training.plan import Plan
from rlrun.workers.exchange import Exchange
from rlrun.workers.learner import learner_state, observe


@torch_defaults()
def start_fresh(plan: Plan) -> tuple[Checkpoint, Exchange]:
    config, spec = plan.config, plan.task.spec
    network = PolicyNetwork(config, spec, plan.algorithm.actor)
    if config.init_from:
        take_weights(plan, network, config.init_from)
    exchange, progress = _allocate(plan, network), Progress()
    rings, envs = exchange.rings, config.actors.envs
    if config.replay.load:
        experience = read_experience(Path(config.replay.load), spec, config.reward_clip or np.inf)
        experience.append_to(rings)
        progress.loaded_steps = experience.steps
        observe(network.features, rings, rings.window, plan.task)
    weights, heads = to_arrays(network), rings.window.heads.reshape(-1, envs)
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
    learned = storage.under_prefix("algorithm", checkpoint.learner)
    check_shapes("config.yaml", to_arrays(plan.algorithm), learned)
    check_shapes("config.yaml", exchange.versions, checkpoint.versions)
    if len(checkpoint.heads) != exchange.rings.count:
        raise InputError("config.yaml does not have the actors that the checkpoint was saved with.")
    refill(exchange, checkpoint)
    return exchange


def apply_changes(checkpoint: Checkpoint, stored: Config | Tree, wanted: Config) -> list[str]:
    """Bring its progress in line with all that has changed, and say what that means."""
    progress, changed, notices = checkpoint.progress, differences(stored, wanted), []
    if Schedule.of(wanted).rounds < progress.round:
        raise InputError(f"steps={wanted.steps} is behind this run, which is at {progress.step}.")
    progress.solved &= not {"steps", "eval.stop_at", "eval.stop_at_success"} & changed.keys()
    progress.stopped &= not {"steps", "callbacks"} & changed.keys()
    if "steps" in changed:
        notices.append(f"The run now ends at {wanted.steps:,} steps; its schedules stretch to fit.")
    if others := [key for key in changed if key not in ("steps", "run_dir")]:
        listed = "; ".join(
            f"{key} was {changed[key][0]} and is {changed[key][1]}" for key in others
        )
        notices.append(f"Since the checkpoint, {listed}.")
    judged = [key for key in changed if is_among(key, ["eval.env", "eval.env_args"])]
    if judged and progress.best_score is not None:
        progress.best_score = -math.inf
        notices.append("Scores are now of another task, so the next evaluation replaces the best.")
    if not wanted.callbacks and (unsent := checkpoint.hooks.orders_of(progress.round, sys.maxsize)):
        del checkpoint.hooks.orders[-len(unsent) :]  # One of them may be what failed.
        notices.append("Calls of the callbacks that had not reached the environments are dropped.")
    causes = [key for key in named(Config, Role.ARITHMETIC) if key in changed]
    if "env" in changed and len({*map(short_name, changed["env"])}) > 1:  # Or it has only moved.
        causes.append("env")
    if causes:
        progress.exact = False
        notices.append(f"With another {' and '.join(causes)}, the run is no longer exact.")
    if not checkpoint.made_with:
        notices.append("An earlier rlrun saved this, so whether it goes on exactly is not known.")
    elif found := provenance.changes(checkpoint.made_with, provenance.describe(wanted)):
        progress.exact = False
        progress.stopped &= not any("callbacks." in change for change in found)
        notices.append(f"Since the checkpoint, {'; '.join(found)}. The run is no longer exact.")
    return notices


def restore_versions(exchange: Exchange, checkpoint: Checkpoint) -> None:
    for name, slots in exchange.versions.items():
        slots[...] = checkpoint.versions[name]
    checkpoint.versions = exchange.versions


def refill(exchange: Exchange, checkpoint: Checkpoint) -> None:
    restore_versions(exchange, checkpoint)
    for ring in range(exchange.rings.count):
        exchange.rings.restart(ring)
    for chunk in checkpoint.read_rows():
        chunk.restore(exchange.rings)


def replay_bytes(plan: Plan) -> tuple[int, int]:
    """The memory that one row takes, and the rows that this run will hold."""
    config, schedule = plan.config, Schedule.of(plan.config)
    sizes = {name: field.nbytes for name, field in (plan.task.spec.fields | BOOKKEEPING).items()}
    sizes |= {name: len(pack(plan.row[name][:1])[0]) for name in _packed(plan)}
    # Up to two rows a step are committed at once; the pages of images only as they are written.
    rows_a_step = 1 if plan.task.spec.image_shapes else 2
    reached = math.inf if config.replay.load else rows_a_step * config.steps / schedule.envs
    rows = int(min(schedule.kept_rows, reached) + schedule.slack_rows)
    return sum(sizes.values()), schedule.envs * rows


def _packed(plan: Plan) -> list[str]:
    images = plan.task.spec.of_kind("image", "recorded")
    return [leaf.name for leaf in images if plan.config.replay.compress]


def _allocate(plan: Plan, network: PolicyNetwork) -> Exchange:
    config, schedule = plan.config, Schedule.of(plan.config)
    needed, free = math.prod(replay_bytes(plan)), machine.free_memory()
    if needed > free:
        on_policy = isinstance(config.algo, OnPolicyConfig)
        remedy = "Lower actors.steps" if on_policy else "Lower replay.capacity"
        if plan.task.spec.image_shapes and not config.replay.compress:
            remedy += ", or set replay.compress=true"
        raise InputError(
            f"The replay needs {filesize.decimal(needed)} ({needed} bytes) of memory, "
            f"and {filesize.decimal(free)} ({free} bytes) is free. {remedy}."
        )
    # Rows that this run can never write need no room.
    most_rows = math.inf if config.replay.load else 2 * schedule.rounds * (config.actors.steps + 1)
    size = int(min(schedule.kept_rows, most_rows)) + schedule.slack_rows
    rings = Rings(plan.task.spec.fields, schedule.envs, size, _packed(plan))
    return Exchange(rings, to_arrays(network), config.actors.lag)
