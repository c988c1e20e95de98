"""The state that a run starts in: fresh, or from a checkpoint, with its shared memory filled."""

import math
import sys

from rlrun import algos
from rlrun.algos.base import Algorithm
from rlrun.config.compare import is_among
from rlrun.config.fields import Role, named
from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config
from rlrun.data.spec import Arrays, Spec
from rlrun.envs.task import Task
from rlrun.errors import InputError
from rlrun.formats import storage
from rlrun.policy.network import PolicyNetwork, check_shapes, to_arrays
from rlrun.policy.policy import encode_policy
from rlrun.policy.team import carry_width
from rlrun.replay.rings import Rings
from rlrun.run.setup.loading import Experience, digest
from rlrun.run.setup.memory import actors_rings, dataset_ring
from rlrun.run.setup.plan import Plan
from rlrun.run.setup.warm_start import take_weights
from rlrun.state.module_state import first_state, state_of
from rlrun.store import demonstrations, provenance
from rlrun.store.actor_state import ActorState
from rlrun.store.checkpoints import Checkpoint, Progress
from rlrun.store.folder import RunFolder, short_name
from rlrun.store.names import DEMONSTRATIONS
from rlrun.store.pool import Opponent, Pool
from rlrun.system.process_state import torch_defaults
from rlrun.trees import Tree, differences
from rlrun.workers.exchange import Exchange
from rlrun.workers.statistics import batch_features, learner_state, observe


@torch_defaults()
def start_fresh(plan: Plan) -> tuple[Checkpoint, Exchange]:
    config, spec = plan.config, plan.task.spec
    policies = [_FirstPolicy(plan, *each) for each in _pairs(plan)]
    source = config.replay.load
    experience = Experience(plan.task, source, plan.registration) if source else None
    dataset = _load_dataset(plan, experience) if experience and config.keeps_loaded_rows else None
    exchange, progress = _allocate(plan, [each.network for each in policies], dataset), Progress()
    rings, envs = exchange.rings, config.actors.envs
    if experience:
        if not dataset:
            experience.append_to(rings)
        progress.loaded_steps = experience.steps
        progress.loaded_hash = digest(dataset) if dataset else None
        for piece in (dataset or rings).in_pieces():
            observe(policies[0].features, dataset or rings, piece, spec, config.replay.her)
        plan.notices.extend([f"Loaded {experience.steps:,} steps.", *experience.notices])
    weights, learner = Arrays(), Arrays()
    for each in policies:
        own_weights, learned = each.states()
        weights |= each.spec.named(own_weights)
        learner |= each.spec.named(learner_state(learned, each.features))
    exchange.publish(0, weights)
    width = carry_width(plan.task, [each.network.carry_size for each in policies])
    heads = rings.window.heads.reshape(config.actors.count, -1)
    actors = [ActorState.initial(own, envs, width) for own in heads]
    policy = encode_policy(config, spec, weights, 0)
    checkpoint = Checkpoint(progress, spec, learner, exchange.versions, actors, policy)
    if config.self_play.has_pool:
        checkpoint.pool = Pool([Opponent(0, 0.0, weights)])
    return checkpoint, exchange


def start_from(plan: Plan, checkpoint: Checkpoint, folder: RunFolder) -> Exchange:
    """Allocate the shared memory, and fill it as it was at the checkpoint."""
    if differences := checkpoint.spec.differences(plan.task.spec):
        raise InputError(
            f"The environment is not the one that this run was trained on: {differences}."
        )
    networks = [PolicyNetwork(plan.config, spec, each.actor) for spec, each in _pairs(plan)]
    exchange = _allocate(plan, networks, _dataset_again(plan, checkpoint.progress, folder))
    for spec, algorithm in _pairs(plan):
        learned = storage.under_prefix("algorithm", spec.own(checkpoint.learner))
        check_shapes("config.yaml", to_arrays(algorithm), learned)
    check_shapes("config.yaml", exchange.versions, checkpoint.versions)
    if len(checkpoint.heads) != exchange.rings.count:
        raise InputError("config.yaml does not have the actors that the checkpoint was saved with.")
    checkpoint.versions = exchange.restore(checkpoint.versions)
    checkpoint.refill(exchange.rings)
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
    scoring = [f"eval.{k}" for k in ("env", "env_args", "task", "sample", "metric", "minimize")]
    if any(is_among(key, scoring) for key in changed) and progress.best_score is not None:
        progress.best_score = math.inf if wanted.eval.minimize else -math.inf
        notices.append("Scores are now of another task, so the next evaluation replaces the best.")
    unsent = checkpoint.callbacks.env_calls_of(progress.round, sys.maxsize)
    if unsent and not wanted.callbacks:
        del checkpoint.callbacks.env_calls[-len(unsent) :]  # One of them may be what failed.
        notices.append("Calls of the callbacks that had not reached the environments are dropped.")
    causes = [key for key in named(Config, Role.ARITHMETIC) if key in changed]
    if "env" in changed and len({*map(short_name, changed["env"])}) > 1:  # Or it has only moved.
        causes.append("env")
    if causes:
        progress.exact = False
        notices.append(f"You changed {' and '.join(causes)}, so the run is no longer exact.")
    if not checkpoint.made_with:
        notices.append("An earlier rlrun saved this, so whether it goes on exactly is not known.")
    elif found := provenance.changes(checkpoint.made_with, provenance.describe(wanted)):
        progress.exact = False
        progress.stopped &= not any("callbacks." in change for change in found)
        notices.append(f"Since the checkpoint, {'; '.join(found)}. The run is no longer exact.")
    return notices


class _FirstPolicy:
    """A policy as a fresh run begins with it, from its constructor or from `init_from`."""

    def __init__(self, plan: Plan, spec: Spec, algorithm: Algorithm) -> None:
        self._config, self.spec, self._algorithm = plan.config, spec, algorithm
        self.network = PolicyNetwork(plan.config, spec, algorithm.actor)
        self.features = batch_features(Task(plan.config, spec), self.network)
        if source := plan.config.init_from:
            take_weights(plan, algorithm, self.network, self.features, source)

    def states(self) -> tuple[Arrays, Arrays]:
        """Read the network and the algorithm, with what their constructors draw without a seed."""
        config, algorithm = self._config, self._algorithm
        if not config.algo.has_users_code:
            return to_arrays(self.network), to_arrays(algorithm)
        twin = algos.build(config.algo, self.spec, config.seed)
        acting = PolicyNetwork(config, self.spec, twin.actor)
        with state_of(algorithm).in_use():
            return first_state(self.network, acting), first_state(algorithm, twin)


def _pairs(plan: Plan) -> list[tuple[Spec, Algorithm]]:
    return list(zip(plan.task.spec.each_policy, plan.algorithms, strict=True))


def _allocate(plan: Plan, networks: list[PolicyNetwork], dataset: Rings | None) -> Exchange:
    weights = {k: x for each in networks for k, x in each.spec.named(to_arrays(each)).items()}
    lag, policies = plan.config.actors.lag, plan.task.spec.policies
    return Exchange(actors_rings(plan), weights, lag, dataset, policies)


def _load_dataset(plan: Plan, experience: Experience) -> Rings:
    experience.append_to(dataset := dataset_ring(plan, experience.rows))
    return dataset


def _dataset_again(plan: Plan, progress: Progress, folder: RunFolder) -> Rings | None:
    """Load the data set again, from the run's own copy if it has one, or else from its source."""
    if not plan.config.keeps_loaded_rows:
        return None
    source, rows = str(plan.config.replay.load), demonstrations.count_rows(folder)
    way_on = f"Put the data back at {source}"
    way_on += ", or say where it is: rlrun resume RUN replay.load=PATH" * plan.config.offline
    if rows:
        way_on = f"Delete {folder.path / DEMONSTRATIONS}, to read them from {source} again"
    try:
        experience = None if rows else Experience(plan.task, source, None, is_new=False)
        dataset = _load_dataset(plan, experience) if experience else dataset_ring(plan, rows)
        for chunk in demonstrations.read(folder):
            chunk.restore(dataset)
    except InputError as error:
        raise InputError(f"{error} {way_on}.") from None
    if digest(dataset) != progress.loaded_hash:
        raise InputError(f"The loaded rows are not those that this run began with. {way_on}.")
    return dataset
