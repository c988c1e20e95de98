"""Score a policy on fixed seeds. The last line of the output is JSON."""

import json
from dataclasses import dataclass
from pathlib import Path

from rlrun.cli.arguments import list_keys, output_path, split
from rlrun.cli.playing import PlayOptions, playing, report_cuts
from rlrun.config.fields import Role, keys, setting
from rlrun.config.validation import parse
from rlrun.envs.batch import join
from rlrun.replay.standalone import save_episodes
from rlrun.store.experience import as_environment_has


@dataclass(frozen=True)
class Options(PlayOptions):
    episodes: int = setting(100, "Episodes to play", at_least=1)
    envs: int | None = setting(None, "The most to play at once; the run's by default", at_least=1)
    save: str | None = setting(None, "Keep them in this file, as a replay", Role.TEXT)


USAGE = f"RUN [key=value ...]\n\n{__doc__}\n\n{list_keys(keys(Options))}"


def run(arguments: list[str]) -> None:
    (path,), settings = split(arguments, Options)
    options = parse(Options, settings)
    # Now, since an environment may change the working folder.
    target = options.save and Path(options.save).expanduser().absolute()
    with playing(path, options, options.episodes, options.envs) as (evaluator, task, (_, weights)):
        file = target and output_path(target)
        evaluator.rows = [] if file else None
        scores = evaluator.evaluate(weights, options.seed, options.sample)
    report_cuts(scores, task)
    if file and evaluator.rows:
        rows = as_environment_has(join(evaluator.rows)[1], task.spec)
        save_episodes(file, rows, tuple(leaf.name for leaf in task.spec.leaves))
        print(f"Saved {sum(episode['length'] for episode in scores.episodes)} steps to {file}")
    print(json.dumps(scores.summary(task.config.log.info)))
