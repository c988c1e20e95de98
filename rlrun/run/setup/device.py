"""Choosing where the learner runs, and trying a GPU before a run depends on it."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from rlrun.algos.base import Algorithm
from rlrun.backends.handles import InlineHandle, WorkerLost
from rlrun.backends.processes import ProcessHandle
from rlrun.backends.supervisor import Backend, Supervisor
from rlrun.compile.gpu import Gpu
from rlrun.config.schedule import Schedule
from rlrun.config.schema import Config, ReplayConfig
from rlrun.data.agents import stored_fields
from rlrun.data.spec import Arrays
from rlrun.envs.task import Task
from rlrun.errors import InputError, RunError, gist
from rlrun.policy.network import PolicyNetwork, to_arrays
from rlrun.replay.rings import Rings
from rlrun.store.folder import RunFolder
from rlrun.workers.exchange import Exchange
from rlrun.workers.learner import Learner
from rlrun.workers.statistics import batch_features, learner_state

# Parameters × batch size at which a compiled update takes a few milliseconds, and so longer than
# a GPU should need for its few hundred kernels. It is reasoned, and not measured.
_WORK_WORTH_A_GPU = 20_000_000


class GpuCheck(NamedTuple):
    problem: str | None  # Why the GPU cannot be used.
    name: str = ""
    graph_problem: str | None = None


def check_device(config: Config) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", config.device):
        raise InputError(
            f"device={config.device} is not valid: it should be auto, cpu, cuda or cuda:N."
        )
    if config.device.startswith("cuda") and max(gpus_for(config.device), default=0) >= (
        count := Gpu.count()
    ):
        reason = "no GPU is visible" if torch.version.cuda else "this build of torch has no CUDA"
        reason = Gpu.driver_problem() or reason
        raise unusable(config, f"the last GPU here is cuda:{count - 1}" if count else reason)


def unusable(config: Config, reason: str) -> InputError:
    way_on = "Use device=cpu."
    if config.run_dir and RunFolder(Path(config.run_dir)).holds_run:
        command = f"rlrun resume {shlex.quote(config.run_dir)} device=cpu compile=auto threads=auto"
        way_on = f"To go on here, on the CPU: {command}"
    return InputError(f"device={config.device} cannot be used: {reason.rstrip('.!')}. {way_on}")


def choose_device(config: Config, work: int, has_images: bool) -> tuple[str, list[str]]:
    """Choose the learner's device, with a notice if it is the CPU. A GPU is announced later."""
    if config.device.startswith("cuda"):
        return config.device, []
    if config.device == "auto" and (problem := Gpu.driver_problem()):
        return "cpu", [f"The learner runs on the CPU, since {problem}."]
    if config.device == "cpu" or not Gpu.count():
        return "cpu", ["The learner runs on the CPU."]
    if has_images or work >= _WORK_WORTH_A_GPU:
        return "cuda", []
    return "cpu", [
        "The learner runs on the CPU, which suits such small networks; or set device=cuda."
    ]


def gpus_for(device: str) -> list[int]:
    """List the GPUs that the run's learner may use."""
    kind, _, index = device.partition(":")
    return [int(index)] if index else list(range(Gpu.count() if kind == "cuda" else 0))


def try_gpu(task: Task, algorithms: list[Algorithm], gpu: Gpu) -> GpuCheck:
    """Try a GPU in a learner of its own, since an unsupported card can end the process."""
    replay = ReplayConfig(sequence=task.config.replay.sequence, burn_in=task.config.replay.burn_in)
    config = replace(task.config, replay=replay, offline=False)
    spec, schedule, weights, state = task.spec, Schedule.of(config), Arrays(), Arrays()
    for policy, algorithm in zip(spec.each_policy, algorithms, strict=True):
        network = PolicyNetwork(config, policy, algorithm.actor)
        features = batch_features(Task(config, policy), network)
        weights |= policy.named(to_arrays(network))
        state |= policy.named(learner_state(to_arrays(algorithm), features))
    rings = Rings(stored_fields(spec), schedule.envs * (len(spec.agents) or 1), 1)
    exchange = Exchange(rings, weights, 0, policies=spec.policies)
    backend: Backend = InlineHandle if config.runtime == "inline" else ProcessHandle
    supervisor, given = (
        Supervisor(config.actors.timeout),
        (Task(config, task.spec), schedule, state),
    )
    learner = supervisor.spawn(backend, "The trial", Learner, exchange, *given, gpu)

    def ask(method: Any) -> Any:
        return supervisor.result(learner.submit(method))

    try:
        name, problem = ask(Learner.compare_with_cpu)
        if problem:
            return GpuCheck(f"on the {name}, an update {problem}")
        try:
            captured = config.compile and ask(Learner.begin_compiling)
        except WorkerLost as loss:
            captured = gist(loss)
        return GpuCheck(None, name, captured or None)
    except RunError as error:
        return GpuCheck(gist(error))
    finally:
        learner.stop()
