"""Score a policy on fixed seeds. The last line of the output is JSON."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rlrun.cli.arguments import list_keys, output_path, split
from rlrun.cli.playing import PlayOptions, playing, report_cuts
from rlrun.config.fields import Role, keys, setting
from rlrun.config.validation import parse
from rlrun.data.agents import for_each_agent, info_key
from rlrun.data.spec import COST, Arrays
from rlrun.envs.batch import join
from rlrun.envs.task import Task
from rlrun.errors import InputError
from rlrun.replay.standalone import save_episodes
from rlrun.store.experience import as_environment_has
from rlrun.store.minari_writer import DataSetWriter
from rlrun.store.origins import origin_of
from rlrun.trees import to_tree
from rlrun.workers.evaluator import Evaluator


@dataclass(frozen=True)
class Options(PlayOptions):
    episodes: int = setting(100, "Episodes to play", at_least=1)
    envs: int | None = setting(None, "The most to play at once; the run's by default", at_least=1)
    save: str | None = setting(None, "Keep them in this file or folder", Role.TEXT)
    format: Literal["replay", "minari"] = setting("replay", "Of `save`: replay or minari")


USAGE = f"RUN [key=value ...]\n\n{__doc__}\n\n{list_keys(keys(Options))}"


def run(arguments: list[str]) -> None:
    (path,), settings = split(arguments, Options)
    options = parse(Options, settings)
    if options.format == "minari" and not options.save:
        raise InputError("format=minari needs a folder for the data set. Add save=DIR.")
    # Now, since an environment may change the working folder.
    target = options.save and Path(options.save).expanduser().absolute()
    opened = playing(path, options, options.episodes, options.envs, records=bool(target))
    with opened as (evaluator, task, (_, weights)):
        save = (
            _saver(target, options, Task(task.config, evaluator.reads), evaluator)
            if target
            else None
        )
        evaluator.rows = [] if save else None
        scores = evaluator.evaluate(weights, options.seed, task.config.eval.sample)
    report_cuts(scores, task.config.eval)
    if save and evaluator.rows:
        save(join(evaluator.rows)[1])
        print(f"Saved {sum(episode['length'] for episode in scores.episodes)} steps to {target}")
    logged = [*for_each_agent(task.config.log.info, task.spec.agents)]
    logged += [COST] if evaluator.reads.has_cost else []
    logged += [info_key(agent, "return") for agent in task.spec.agents]
    print(json.dumps(scores.summary(logged)))


def _saver(
    target: Path, options: Options, task: Task, evaluator: Evaluator
) -> Callable[[Arrays], None]:
    if options.format == "minari":
        return DataSetWriter(target.resolve(), task, evaluator.simulator).write
    file, observed = output_path(target), tuple(leaf.name for leaf in task.spec.leaves)
    origin = origin_of(to_tree(task.config))
    return lambda rows: save_episodes(file, as_environment_has(rows, task.spec), observed, origin)
