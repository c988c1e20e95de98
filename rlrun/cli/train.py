"""Train a policy. With -m, train one for each combination of the values given."""

from typing import Any

from rlrun import algos
from rlrun.cli import sweep
from rlrun.cli.arguments import list_keys
from rlrun.config.command_line import FLAGS, CommandLine
from rlrun.config.fields import keys
from rlrun.config.request import Request
from rlrun.config.schema import Config
from rlrun.config.sweeps import Sweep
from rlrun.run import launch
from rlrun.run.setup.plan import ALGORITHMS, compose_run, make_plan
from rlrun.trees import flatten, to_tree


def usage(arguments: list[str]) -> str:
    common = {name: key for name, key in keys(Config).items() if not name.startswith("algo.")}
    sections = [f"[key=value ...]\n\n{__doc__}", FLAGS.format_help().rstrip(), list_keys(common)]
    sections.append("algo=NAME chooses the algorithm: by default sac for Box actions, or else ppo.")
    named = [text.removeprefix("algo=") for text in arguments if text.startswith("algo=")]
    for algo in named or algos.BUILT_IN:
        config = compose_run(Request.from_python({"algo": algo, "preset": "none"})).config
        schema: Any = type(config.algo)
        values, own = flatten(to_tree(config)) | {"preset": "auto"}, {}
        for name, key in keys(Config, algo=schema).items():
            if name not in common or values.get(name, {}) != to_tree(key.default):
                own[name] = key._replace(default=values.get(name, {}))
        del own["algo.name"]
        sections.append(f"algo={algo}\n{list_keys(own)}")
    return "\n\n".join(sections)


def run(arguments: list[str]) -> None:
    line = CommandLine(arguments, ALGORITHMS)
    flags = line.flags
    if flags.cfg:
        shown = line.hydra_settings() if flags.cfg != "job" else {}
        if flags.cfg != "hydra":
            composition = compose_run(line.request)
            with composition.setting_variables():
                shown |= to_tree(make_plan(composition.config).config)
        line.show(shown)
    elif flags.info or flags.hydra_help or flags.shell_completion:
        line.let_hydra_answer()
    elif line.is_sweep:
        line.sweep(Sweep(line.request, sweep.run_one, sweep.run_many))
    else:
        launch.train(compose_run(line.request))
