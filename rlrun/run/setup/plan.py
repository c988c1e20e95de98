"""Resolving and checking a run's settings, before anything is started or written."""

import importlib.util
import pickle
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec
from torch.nn.modules.dropout import _DropoutNd

from rlrun import algos
from rlrun.algos.base import Algorithm
from rlrun.compile.gpu import Gpu
from rlrun.compile.toolchain import compiler
from rlrun.config.compare import declared_defaults, with_gained_keys
from rlrun.config.compose import Algorithms, compose
from rlrun.config.fields import Role, keys, select
from rlrun.config.recipes import code_in
from rlrun.config.request import Composition, Request
from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config, OffPolicyConfig, OnPolicyConfig
from rlrun.data.agents import stored_images
from rlrun.data.spec import Arrays, Spec
from rlrun.data.views import View
from rlrun.envs.checks.diagnosis import find_seed_argument
from rlrun.envs.checks.probe import kind_of_task, probe, usual_algorithm, with_registration
from rlrun.envs.task import Task, for_evaluation
from rlrun.errors import InputError
from rlrun.formats import migrations, storage
from rlrun.policy.network import PolicyNetwork
from rlrun.policy.player import Player
from rlrun.run.callbacks import Callback, build_callbacks
from rlrun.run.setup.agents import check_one_agent, with_policies
from rlrun.run.setup.cloned_actors import actor_settings, is_clone
from rlrun.run.setup.device import check_device, choose_device, gpus_for, try_gpu, unusable
from rlrun.run.setup.exploration import check_exploration
from rlrun.run.setup.hindsight import check_hindsight
from rlrun.run.setup.limits import check_memory
from rlrun.run.setup.offline import check_loading, probe_data, without_actors
from rlrun.run.setup.symmetry import check_symmetry
from rlrun.run.setup.views import columns_of, with_groups, with_view_settled
from rlrun.store.folder import RunFolder, policy_file, short_name
from rlrun.store.teachers import teacher_file
from rlrun.system import machine, usercode
from rlrun.system.process_state import torch_defaults
from rlrun.trees import Tree, flatten
from rlrun.workers.labeller import read_teacher

ALGORITHMS = Algorithms(
    schema_of=lambda name: algos.find(name).Config,
    family_of=algos.family_of,
    choose=lambda config: "iql" if config.offline else usual_algorithm(config),
    kind_of_task=kind_of_task,
)
_UPDATES_WORTH_COMPILING = 500
# Parameters × batch size from which a second thread gains more than it costs to wake.
_WORK_WORTH_THREADS, _WORK_WORTH_SHARING = 10_000_000, 3_000_000
# torch's threads wait for each other after every operation, so a busy machine slows small ones.
_WORK_WORTH_TORCHS_THREADS = 100_000_000
_MOST_THREADS = 4


@dataclass(frozen=True)
class Plan:
    task: Task  # Its config has no `auto` left.
    algorithms: list[Algorithm]  # One for each policy, with its first weights.
    row: Arrays  # A real one, as columns, for estimates of size.
    is_vector: bool
    notices: list[str]
    callbacks: dict[str, Callback]
    methods: dict[str, Any] | None  # The environment's.
    registration: EnvSpec | None  # How gymnasium made it, if it did.
    cpus: int  # Those that a sweep keeps free for it.
    gpu: Gpu | None = None  # Once it has been tried.

    @property
    def config(self) -> Config:
        return self.task.config


def compose_run(request: Request, defaults: Tree | None = None) -> Composition:
    """Compose a run's settings. `defaults` replace the usual defaults and presets of their keys.

    So do the defaults of an earlier version, if the folder holds its run, and the network shapes of
    `init_from`.
    """
    composition = compose(request, ALGORITHMS, defaults)
    config, kept, stored = composition.config, {}, None
    if config.run_dir and (folder := RunFolder(Path(config.run_dir))).holds_run:
        version = folder.read_origin()[migrations.VERSION_KEY]
        if stored := _if_same_algorithm(folder.read_settings(), config):
            kept = migrations.old_defaults(stored, version, config.run_dir)
    elif config.init_from:  # Once the run has begun, it no longer needs its source.
        header = storage.read(policy_file(config.init_from), "policy")[1]
        stored = _if_same_algorithm(header["config"], config)
        if not stored and is_clone(header):
            kept = actor_settings(header, config)
    if usercode.is_code(config.algo.name) and request.is_of_earlier_run:  # No migration knows it.
        kept = flatten({"algo": declared_defaults(config.algo)}) | kept
        del kept["algo.name"]
    if config.init_from and stored:
        shaping = select(config, Role.SHAPING)
        kept |= {key: value for key, value in flatten(stored).items() if key in shaping}
    return compose(request, ALGORITHMS, (defaults or {}) | kept) if kept else composition


def _if_same_algorithm(settings: Tree, config: Config) -> Tree | None:
    is_same = short_name(settings["algo"]["name"]) == short_name(config.algo.name)
    return with_gained_keys(settings, config.algo) if is_same else None


@torch_defaults()
def make_plan(config: Config, known: Spec | None = None) -> Plan:
    """Try the environment, build the algorithm, and settle every `auto`. `probe` has `known`."""
    has_env = config.has_env
    config = with_registration(config) if has_env else config
    code = list(code_in(config).values())
    code += [f"{config.env_package}:"] if config.env_package else []
    folders = filter(None, [config.env_folder, *map(usercode.module_folder, code)])
    config = replace(config, env_folder=next(folders, None))
    stack = config.obs.frame_stack or (3 if config.obs.pixels in (True, "both") else 1)
    config = replace(config, obs=replace(config.obs, frame_stack=stack))
    check_device(config)
    _check_combinations(config)
    check_exploration(config)
    config = with_view_settled(config, view := algos.view_of(config.algo))
    check_loading(config)
    config, notices = without_actors(config) if config.offline else (config, [])
    columns = columns_of(config.cost, view)
    found = probe(config, False, known, columns) if has_env else probe_data(config, columns)
    config = replace(config, env_gives_cost=config.env_gives_cost or found.gives_cost)
    num_envs, notices = found.num_envs, notices + found.notices
    if found.lineup:
        config, spec = with_policies(config, found.lineup, view, notices)
    else:
        check_one_agent(config)
        spec = with_groups(found.spec, config.obs, view, notices)
    if config.env_seed_arg == "auto":
        name, said = None, list[str]()
        if has_env and not num_envs:
            name, said = find_seed_argument(Task(config, spec), found.ignores_seed)
        config, notices = replace(config, env_seed_arg=name), notices + said
    config = _with_evaluations_tried(config, spec)
    _check_num_envs(config, num_envs)
    for policy in spec.each_policy:
        check_memory(config, policy, bool(num_envs))
    if config.env_exclusive:
        _check_exclusive(config, bool(num_envs))
        notices.append("With env_exclusive, the evaluation and the GIF come only at the end.")
    algorithms = [algos.build(config.algo, policy, config.seed) for policy in spec.each_policy]
    if config.replay.her:
        check_hindsight(Task(config, spec))
    if getattr(view, "mirrored", False):
        check_symmetry(Task(config, spec))
    if teacher := teacher_file(config):
        read_teacher(teacher, Task(config, spec))
    if config.replay.compress and not stored_images(spec):
        raise InputError(
            "replay.compress is for images, and these observations have none. Remove it."
        )
    config, cpus = _with_arithmetic_settled(config, spec, algorithms, notices)
    if config.steps <= Schedule.of(config).warmup_steps and not config.replay.load:
        notices.append("Nothing will be learned: algo.warmup_steps is not below steps.")
    notices += [
        f"No file supplies {short_name(name)}, so only this script can load the run's policy."
        for name in select(config.algo, Role.CODE).values()
        if name and name.startswith(usercode.IN_MEMORY)
    ]
    if config.algo.has_users_code:
        notices += _about_users_actor(config, spec.each_policy[0], algorithms[0])
    task, callbacks = Task(config, spec), build_callbacks(config)
    about_env = (found.methods, found.registration)
    return Plan(task, algorithms, found.row, bool(num_envs), notices, callbacks, *about_env, cpus)


def on_tried_gpu(plan: Plan, asked: Config, index: int | None = None) -> Plan:
    """Try the GPU, and return the plan to train by. `asked` is the config with its `auto`s."""
    if not (gpus := gpus_for(plan.config.device)):
        return plan
    gpu, config = Gpu(gpus[0] if index is None else index), plan.config
    problem, name, graph_problem = try_gpu(plan.task, plan.algorithms, gpu)
    if problem and asked.device != "auto":
        raise unusable(config, problem)
    if problem:
        plan = make_plan(replace(asked, device="cpu"), plan.task.spec)
        return replace(
            plan, notices=[f"cuda:{gpu.index} failed its check: {problem}", *plan.notices]
        )
    notices = [f"The learner runs on cuda:{gpu.index}, {name}.", *plan.notices]
    if graph_problem:
        notices.append(f"The update runs without a CUDA graph: {graph_problem}")
        config = replace(config, compile=False)
    return replace(plan, task=Task(config, plan.task.spec), notices=notices, gpu=gpu)


def _about_users_actor(config: Config, spec: Spec, algorithm: Algorithm) -> list[str]:
    notices = []
    acting = Player(PolicyNetwork(config, spec), 2).prepare(True)
    if problem := acting.problem:
        notices.append(f"The actor runs as plain torch, several times slower, because {problem}.")
    if acting.draws_on_torch and config.explore.noise != "white":
        notices.append(
            "What the actor draws from torch is white noise, whatever explore.noise says. For "
            "pink noise, draw from the `noise` that it is given."
        )
    drops = (part.p for part in algorithm.actor.modules() if isinstance(part, _DropoutNd))
    if isinstance(algorithm, algos.PPO) and any(drops):
        notices.append("PPO turns dropout off, since its ratio must compare a policy with itself.")
    return notices


def _with_arithmetic_settled(
    config: Config, spec: Spec, algorithms: list[Algorithm], notices: list[str]
) -> tuple[Config, int]:
    """Settle `device`, `compile` and `threads`. Also return the CPUs that the learner needs."""
    weights = max(sum(p.numel() for p in x.parameters() if p.requires_grad) for x in algorithms)
    work, threads, compiles = weights * config.algo.batch_size, config.threads, config.compile
    has_images = any(
        x.image_shapes or (x.has_own_critic and x.critic.image_shapes) for x in spec.each_policy
    )
    device, said = choose_device(config, work, has_images)
    notices += said
    if compiles == "auto":
        compiles = _pays(config)
        if compiles and device == "cpu" and not (compiles := bool(compiler())):
            notices.append(
                "The update runs uncompiled: no C++ compiler (g++ or clang++) was found."
            )
    if (cpus := threads) == "auto":
        most = min(machine.cpu_allowance(), _MOST_THREADS) if device == "cpu" else 1
        is_large = work >= _WORK_WORTH_THREADS or has_images
        cpus = most if (is_large if compiles else work >= _WORK_WORTH_TORCHS_THREADS) else 1
        # Compiled code's threads take only the cores that are free, and cost little to wake.
        may_share = compiles and not config.algo.has_users_code and work >= _WORK_WORTH_SHARING
        threads = most if may_share else cpus
    return replace(config, device=device, threads=threads, compile=compiles), int(cpus)


def _with_evaluations_tried(config: Config, spec: Spec) -> Config:
    settings = config.eval
    if settings.has_target and not settings.enabled:
        raise InputError("eval.stop_at and eval.stop_at_success need eval.enabled.")
    if not settings.metric.startswith("eval/"):
        raise InputError(
            f"eval.metric={settings.metric} is no result of an evaluation. Those begin with eval/, "
            "as eval/success_rate does."
        )
    if settings.env:
        settings = replace(settings, env=with_registration(for_evaluation(config)).env)
        config = replace(config, eval=settings)
    for variant in [None] * settings.has_own_task + [*settings.variants]:
        key = "eval.env, with eval.env_args" if variant is None else f"eval.variants.{variant}"
        if variant is not None and not re.fullmatch(r"[\w.-]+", variant):
            raise InputError(f"{key} needs a name of letters, digits, dots and dashes.")
        try:
            found = probe(
                for_evaluation(config, variant), False, spec, columns_of(config.cost, View())
            )
        except InputError as error:
            raise InputError(f"{key}: {error}") from error
        config = replace(config, env_gives_cost=found.gives_cost)
        if differences := spec.acting_differences(found.spec):
            raise InputError(f"{key} does not fit the training environment: {differences}.")
    return config


def _pays(config: Config) -> bool:
    """Whether compiling pays. The cache has no say, or equal commands would give unequal bits."""
    algo = config.algo
    if isinstance(algo, OnPolicyConfig):
        updates = config.steps * algo.epochs / min(algo.batch_size, Schedule.of(config).round_steps)
        return updates >= _UPDATES_WORTH_COMPILING
    assert isinstance(algo, OffPolicyConfig)
    return (config.steps - algo.warmup_steps) * algo.updates_per_step >= _UPDATES_WORTH_COMPILING


def _check_num_envs(config: Config, num_envs: int | None) -> None:
    if num_envs is None and config.actors.vectorize is True:
        raise InputError(
            f"{config.env} has no vector entry point. Set actors.vectorize=false, and rlrun steps "
            "actors.envs of them in turn."
        )
    if num_envs not in (None, config.actors.envs) and not config.offline:
        raise InputError(
            f"{config.env} has {num_envs} environments, and actors.envs is {config.actors.envs}. "
            f"Set actors.envs={num_envs}, or have it obey its num_envs argument, which rlrun sets."
        )


def _check_exclusive(config: Config, is_vector: bool) -> None:
    needs_more = {
        "actors.count": config.actors.count > 1,
        "actors.envs": config.actors.envs > 1 and not is_vector,
        "replay.her": config.replay.her,
        "algo.symmetry": getattr(algos.view_of(config.algo), "mirrored", False),
        "eval.stop_at": config.eval.stop_at is not None,
        "eval.stop_at_success": config.eval.stop_at_success is not None,
    }
    for key in filter(needs_more.get, needs_more):
        raise InputError(f"{key} needs another live environment, and env_exclusive allows one.")


def _check_combinations(config: Config) -> None:
    first_index = config.env_args.get(config.env_index_arg or "", 0)
    if type(first_index) is not int:
        raise InputError(
            f"env_args.{config.env_index_arg} is the first index: make it a whole number."
        )
    replay, rows = config.replay, config.actors.steps + Schedule.depth_of(config) + 2
    least = Schedule.of(config).envs * rows
    if isinstance(config.algo, OnPolicyConfig):
        for key, value in select(config, Role.OFF_POLICY).items():
            if value != keys(Config)[key].default:
                raise InputError(
                    f"{key} is for off-policy algorithms such as sac and dqn, "
                    f"and {config.algo.name} is on-policy. Remove it."
                )
    elif replay.capacity < least and not config.offline:
        raise InputError(
            f"replay.capacity={replay.capacity} cannot hold a round. It must be at least {least}."
        )
    if replay.her and (config.action_repeat > 1 or config.reward_clip):
        raise InputError("replay.her recomputes rewards: it takes no action_repeat or reward_clip.")
    try:
        if config.runtime != "inline" or config.gif.enabled:
            pickle.dumps(config)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"A class or factory cannot be sent to the workers: {error}.") from None
    if config.runtime == "ray" and not importlib.util.find_spec("ray"):
        raise InputError("runtime=ray needs Ray. Install rlrun's ray extra.")
    for tracker in {"wandb", "mlflow"}.intersection(config.trackers):
        if not importlib.util.find_spec(tracker):
            raise InputError(f"The tracker {tracker} is missing. Install rlrun's {tracker} extra.")
    if config.ray_address and config.runtime != "ray":
        raise InputError("ray_address needs runtime=ray.")
