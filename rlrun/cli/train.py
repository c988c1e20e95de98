"""Train a policy. With -m, train one for each combination of the values given."""

from rlrun import algos
from rlrun.cli import sweep
from rlrun.cli.arguments import list_keys
from rlrun.cli.hydra_bridge import CommandLine
from rlrun.config import yaml_files
from rlrun.config.configuration import algorithm_defaults
from rlrun.config.fields import describe, flatten, to_tree
from rlrun.config.schema import AlgoConfig, Config
from rlrun.training import launch
from rlrun.training.plan import plan_new

_FLAGS = """\
  -m, --multirun                   Sweep, as in algo=sac,td3 seed=0,1,2
  --cfg job                        Print the resolved settings, and train nothing
  --config-dir DIR                 Your own config groups, as in +experiment=NAME
  --config-name FILE               Your own file of settings"""


def usage(arguments: list[str]) -> str:
    keys = list_keys(pair for pair in describe(Config) if not pair[0].startswith("algo."))
    sections = [f"Usage: rlrun train [key=value ...]\n\n{__doc__}\n\n{_FLAGS}\n\n{keys}"]
    sections.append("algo=NAME chooses the algorithm: by default sac for Box actions, or else ppo.")
    named = [
        argument.removeprefix("algo=") for argument in arguments if argument.startswith("algo=")
    ]
    for name in named or algos.BUILT_IN:
        schema: type[AlgoConfig] = algos.find(name).Config
        defaults = flatten(algorithm_defaults(name))
        fields = [*describe(schema, "algo.")][1:]
        fields += [
            pair
            for pair in describe(Config)
            if pair[0] in defaults and not pair[0].startswith("algo.")
        ]
        sections.append(f"algo={name}\n{list_keys(fields, defaults)}")
    return "\n\n".join(sections)


def run(arguments: list[str]) -> None:
    line = CommandLine(arguments)
    if line.shown in ("hydra", "all"):
        print(line.hydra_settings(), end="")
    if line.shown in ("job", "all"):
        print(yaml_files.dump(to_tree(plan_new(line.settings()).config)), end="")
    if not line.shown:
        sweep.run(line) if line.is_sweep else launch.train(line.settings())
