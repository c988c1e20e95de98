"""What `eval` and `render` share: a stored policy, and an environment that fits it."""

import dataclasses
import sys
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from rlrun.cli.arguments import WHICH_POLICY
from rlrun.config.fields import Role, setting
from rlrun.config.schema import CostConfig, EvalConfig
from rlrun.data.spec import Spec
from rlrun.envs.checks.probe import probe
from rlrun.envs.task import Task, for_evaluation
from rlrun.errors import InputError, RunError, suggest
from rlrun.store.folder import policy_file
from rlrun.store.policies import read_stored
from rlrun.system import machine
from rlrun.system.process_state import preserved
from rlrun.workers.evaluator import Evaluator, Opponent, SavedWeights, Scores


@dataclasses.dataclass(frozen=True)
class PlayOptions:
    policy: str | None = setting(None, WHICH_POLICY)
    seed: int = setting(0, "Seed of the episodes", at_least=0)
    sample: bool | None = setting(None, "Sample actions; the run's eval.sample by default")
    max_steps: int | None = setting(
        None, "Where to cut an endless episode; the run's by default", at_least=1
    )
    env: str | None = setting(None, "Another environment with the same spaces", Role.CODE)
    env_args: dict[str, Any] = setting({}, "Changes to the environment's arguments")
    variant: str | None = setting(None, "One of the run's eval.variants", Role.TEXT)
    opponent: str | None = setting(
        None,
        "Of two agents: random, self, or a run or a policy's file; random after self-play",
        Role.TEXT,
    )


@contextmanager
def playing(
    run: str,
    options: PlayOptions,
    episodes: int,
    envs: int | None = None,
    render: bool = False,
    records: bool = False,
) -> Iterator[tuple[Evaluator, Task, SavedWeights]]:
    """Open an evaluator. One that `records` reads every key, and the run's columns too."""
    policy = read_stored(policy_file(run, options.policy))
    if records and policy.spec.agents:
        raise InputError(f"save= records the experience of one agent, and {run} has several.")
    if options.variant and options.variant not in (variants := policy.config.eval.variants):
        advice = suggest(options.variant, variants) if variants else "It has none."
        raise InputError(f"The run has no variant {options.variant}. {advice}")
    config = for_evaluation(policy.config, options.variant)
    config = dataclasses.replace(
        config,
        env=options.env or config.env,
        env_folder=None if options.env else config.env_folder,
        env_package=None if options.env else config.env_package,
        env_seed_arg=None if options.env else config.env_seed_arg,
        cost=CostConfig() if options.env else config.cost,  # It may have no costs.
        env_args=config.env_args | options.env_args,
        eval=dataclasses.replace(
            config.eval,
            sample=config.eval.sample if options.sample is None else options.sample,
            envs=envs or config.eval.envs,
            max_steps=options.max_steps or config.eval.max_steps,
        ),
    )
    spec = policy.spec
    found = probe(config, render, spec, spec.of_kind("label") + spec.outcomes if records else ())
    if differences := spec.at_any_precision().acting_differences(found.spec.at_any_precision()):
        raise InputError(f"The environment does not fit this policy: {differences}.")
    task = Task(dataclasses.replace(config, env_gives_cost=found.gives_cost), spec)
    reads, opponent = found.spec if records else None, _opponent(options.opponent, spec)
    with (
        machine.one_thread(),
        preserved(),
        closing(
            Evaluator(None, task, episodes, render, reads=reads, opponent=opponent)
        ) as evaluator,
    ):
        try:
            yield evaluator, task, (policy.step, policy.weights)
        except (InputError, RunError, OSError):
            raise
        except (Exception, SystemExit):
            raise RunError(f"Playing failed:\n{traceback.format_exc().rstrip()}") from None


def _opponent(name: str | None, spec: Spec) -> Opponent | None:
    if name is None:
        return None
    if len(spec.agents) != 2:
        count = len(spec.agents) or "one"
        raise InputError(f"opponent= is for a game of two agents, and this run has {count}.")
    if name in ("random", "self"):
        return "random" if name == "random" else "self"
    other = read_stored(policy_file(name))
    if other.spec.acting_differences(spec):
        arguments = f" with the env_args {given}" if (given := other.config.env_args) else ""
        raise InputError(
            f"The opponent {name} does not play this game. It learned on {other.config.env}"
            f"{arguments}, which has other agents or other spaces."
        )
    return other


def report_cuts(scores: Scores, settings: EvalConfig) -> None:
    for notice in scores.notices:
        print(notice, file=sys.stderr)
    if scores.cut:
        cut = f"{scores.cut}, cut at {settings.max_steps} steps (max_steps)"
        print(f"Episodes that did not end: {cut}.", file=sys.stderr)
