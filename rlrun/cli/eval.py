"""Score a policy on fixed seeds. The last line of the output is JSON."""

import json
from dataclasses import dataclass
from pathlib import Path

from rlrun.cli.arguments import list_keys, output_path, split
from rlrun.cli.playing import PlayOptions, playing, report_cuts
from rlrun.config.fields import Role, keys, setting
from rlrun.config.validation import parse
from rlrun.core.spec import Spec
from rlrun.envs.batch import Rows, join
from rlrun.replay.standalone import save_episodes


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
    with playing(path, options, options.episodes, options.envs) as (evaluator, task, weights):
        file = target and output_path(target)
        evaluator.rows = [] if file else None
        scores = evaluator.evaluate(weights, options.seed, options.sample)
    report_cuts(scores, task)
    if file and evaluator.rows:
        _save(evaluator.rows, task.spec, file)
        print(f"Saved {sum(episode['length'] for episode in scores.episodes)} steps to {file}")
    print(json.dumps(scores.summary()))


def _save(rows: list[Rows], spec: Spec, path: Path) -> None:
    """With actions and rewards as the environment has them."""
    _, columns = join(rows)
    actions = columns["action"] if spec.action.continuous else columns["action"].clip(0)
    columns["action"] = spec.action.to_array(actions)
    reward = columns["reward"].astype("float32")
    columns["reward"] = reward if spec.reward_size > 1 else reward[:, 0]
    save_episodes(path, columns, tuple(leaf.name for leaf in spec.leaves))
