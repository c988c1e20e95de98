"""Say how rlrun reads an environment, and find its wiring mistakes. It takes train's keys."""

import os
from dataclasses import dataclass
from statistics import fmean

from rich import filesize

from rlrun import algos
from rlrun.backends.processes import ProcessHandle
from rlrun.backends.supervisor import Supervisor
from rlrun.cli.arguments import list_keys, take_options
from rlrun.config.command_line import CommandLine
from rlrun.config.compose import compose
from rlrun.config.fields import keys, setting
from rlrun.config.schema import Config
from rlrun.data.actions import ActionSpec
from rlrun.data.columns import ACTOR, CRITIC
from rlrun.data.spec import Spec
from rlrun.envs.checks import diagnosis, wiring
from rlrun.envs.checks.cautions import SEVERAL
from rlrun.envs.checks.probe import usual_algorithm
from rlrun.envs.task import Task
from rlrun.errors import InputError, RunError, gist
from rlrun.run.setup.memory import row_bytes
from rlrun.run.setup.plan import ALGORITHMS, Plan, make_plan
from rlrun.system.heartbeat import Heartbeat
from rlrun.system.machine import free_memory


@dataclass(frozen=True)
class Options:
    strict: bool = setting(False, "Exit with 1 if there is a wiring mistake")


USAGE = f"env=ENV [key=value ...]\n\n{__doc__}\n\n{list_keys(keys(Options))}"


def run(arguments: list[str]) -> None:
    options, others = take_options(arguments, Options)
    request = CommandLine(others, ALGORITHMS).request
    # With no algorithm named, one that serves these actions.
    composition = compose(request, ALGORITHMS._replace(choose=_choose))
    with composition.setting_variables():
        _report(plan := make_plan(composition.config), composition.notices)
        findings = wiring.findings(plan.task)
    mistakes = sum(finding.is_mistake for finding in findings)
    found = f"{mistakes or 'no'} mistake{'s' * (mistakes != 1)}"
    _show("Wiring", f"{found} found")
    for finding in sorted(findings, key=lambda each: not each.is_mistake):
        _show("Mistake" if finding.is_mistake else "Remark", finding.text)
    if options.strict and mistakes:
        raise RunError(f"The environment has {found} in its wiring.")


def _choose(config: Config) -> str:
    return usual_algorithm(config, must_serve=True)


def _report(plan: Plan, notices: list[str]) -> None:
    task, spec, capacity = plan.task, plan.task.spec, plan.config.replay.capacity
    _show("Environment", plan.config.env)
    if plan.is_vector:
        _show("Batched", f"{plan.config.actors.envs:,} environments in each actor (actors.envs)")
    if spec.agents:
        _show("Agents", ", ".join(spec.agents))
    for policy in spec.each_policy:
        _report_spaces(policy)
    _show("Reward", "a number" if spec.reward_size == 1 else f"a vector of {spec.reward_size}")
    _show(
        "Algorithms",
        ", ".join(name for name in algos.BUILT_IN if all(_fits(name, x) for x in spec.each_policy)),
    )
    rate, lengths = diagnosis.step_rate(task)
    _show("Step rate", f"{rate:,.0f} a second, in one process")
    length = f"{fmean(lengths):.0f} steps on average" if lengths else "none ended in the trial"
    _show("Episodes", f"{length}, with random actions")
    _show("Renders", _rendering(task))
    if part := diagnosis.unrepeated(task):
        _show("Seeds repeat", f"no: {part} differs, so runs will not repeat or resume exactly.")
        _show("", "Draw only on self.np_random, and give what outlives episodes by state_dict()")
        _show("", "and load_state_dict(state).")
    else:
        _show("Seeds repeat", "yes")
    trouble = None if plan.config.env_exclusive else diagnosis.trouble_side_by_side(task)
    if trouble:
        _show("Side by side", f"no. {trouble} {SEVERAL}")
    row = row_bytes(plan) * (len(spec.agents) or 1)
    size = (
        f"{filesize.decimal(row * capacity)} for {capacity:,} steps ({filesize.decimal(row)} each)"
    )
    _show("Replay", f"{size}; {filesize.decimal(free_memory())} is free")
    for notice in notices + plan.notices:
        _show("Note", notice)
    if spec.agents:  # Its API is checked at every step, and gymnasium's checker is for one agent.
        return
    breaches = [] if plan.is_vector else diagnosis.breaches(task)
    for breach in breaches + diagnosis.misfits(task):
        _show("Warning", breach)


def _report_spaces(spec: Spec) -> None:
    if spec.agents:
        _show("Policy", f"{spec.name}, for {', '.join(spec.agents)}")
    for leaf in spec.leaves:
        seen_by = " and the ".join(name for name in (ACTOR, CRITIC) if name in leaf.groups)
        only = "" if {ACTOR, CRITIC} <= {*leaf.groups} else f", for the {seen_by or 'replay'} alone"
        _show("Observation", f"{leaf.name}: {leaf.kind}, {leaf.dtype} {leaf.shape}{only}")
    _show("Actions", _describe(spec.action))


class _Renderer:
    """Tries rendering in a process of its own, since OpenGL may end the one that it fails in."""

    def __init__(self, heartbeat: Heartbeat, task: Task) -> None:
        self._task = task

    def verdict(self) -> str:
        with open(os.devnull, "w") as nowhere:
            for descriptor in (1, 2):
                os.dup2(nowhere.fileno(), descriptor)
        return diagnosis.rendering(self._task)


def _rendering(task: Task) -> str:
    supervisor = Supervisor(task.config.actors.timeout)
    worker = supervisor.spawn(ProcessHandle, "The process that tried", _Renderer, task)
    try:
        return supervisor.result(worker.submit(_Renderer.verdict))
    except RunError as error:
        return f"no. {gist(error).rstrip('.')}."
    finally:
        worker.stop()


def _fits(name: str, spec: Spec) -> bool:
    try:
        algos.check_actions(name, spec)
    except InputError:
        return False
    found = algos.find(name)
    return not (found.only_imitates or found.needs_teacher) and (
        bool(spec.image_shapes) or not found.for_images
    )


def _describe(action: ActionSpec) -> str:
    if action.parts:
        return "; ".join(f"{part.name}: {_describe(part)}" for part in action.parts)
    if not action.continuous:
        return f"{action.space} with {list(action.counts)} options, from {min(action.low):g}"
    box = f"Box {action.dtype} {action.shape}, from {min(action.low):g} to {max(action.high):g}"
    return box if action.bounded else f"{box}; set action_bounds for sac, td3 and ddpg"


def _show(label: str, text: str) -> None:
    print(f"{label:14}{text}", flush=True)
