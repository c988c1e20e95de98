"""Say how rlrun reads an environment, and warn of what would go wrong. It takes train's keys."""

from statistics import fmean

from rlrun import algos
from rlrun.cli.hydra_bridge import CommandLine
from rlrun.config.configuration import algo_name
from rlrun.config.fields import Tree, merge
from rlrun.core.errors import InputError
from rlrun.core.machine import format_bytes, free_memory
from rlrun.core.spec import ActionSpec, Spec
from rlrun.envs import diagnosis
from rlrun.training.plan import Plan, plan_new
from rlrun.training.start import replay_bytes


def usage(arguments: list[str]) -> str:
    return f"Usage: rlrun check env=ENV [key=value ...]\n\n{__doc__}"


def run(arguments: list[str]) -> None:
    plan = _plan(CommandLine(arguments).settings())
    task, spec, capacity = plan.task, plan.task.spec, plan.config.replay.capacity
    _show("Environment", plan.config.env)
    for leaf in spec.leaves:
        _show("Observation", f"{leaf.name}: {leaf.kind}, {leaf.dtype} {leaf.shape}")
    _show("Actions", _describe(spec.action))
    _show("Reward", "a number" if spec.reward_size == 1 else f"a vector of {spec.reward_size}")
    _show("Algorithms", ", ".join(name for name in algos.BUILT_IN if _fits(name, spec)))
    rate, lengths = diagnosis.step_rate(task)
    _show("Step rate", f"{rate:,.0f} a second, in one process")
    _show(
        "Episodes",
        f"{fmean(lengths):.0f} steps on average, with random actions"
        if lengths
        else "none ended in the trial",
    )
    _show("Renders", diagnosis.rendering(task))
    repeats = diagnosis.seeds_repeat(task)
    _show("Seeds repeat", "yes" if repeats else "no, so runs will not repeat or resume exactly")
    row = replay_bytes(plan)[0]
    size = f"{format_bytes(row * capacity)} for {capacity:,} steps ({format_bytes(row)} each)"
    _show("Replay", f"{size}; {format_bytes(free_memory())} is free")
    for notice in plan.notices:
        _show("Note", notice)
    for breach in diagnosis.breaches(task) + diagnosis.misfits(task):
        _show("Warning", breach)


def _plan(settings: Tree) -> Plan:
    try:
        return plan_new(settings)
    except InputError:
        if algo_name(settings) != "auto":
            raise
        return plan_new(merge(settings, {"algo": {"name": "ppo"}}))  # It serves the most spaces.


def _fits(name: str, spec: Spec) -> bool:
    try:
        algos.check_actions(name, spec)
    except InputError:
        return False
    return name != "drq" or bool(spec.image_shapes)


def _describe(action: ActionSpec) -> str:
    if not action.continuous:
        return f"{action.space} with {list(action.counts)} options, from {min(action.low):g}"
    note = "" if action.bounded else "; set action_bounds for sac, td3 and ddpg"
    return (
        f"Box {action.dtype} {action.shape}, from {min(action.low):g} to {max(action.high):g}{note}"
    )


def _show(label: str, text: str) -> None:
    print(f"{label:14}{text}", flush=True)
