"""Write a policy as ONNX or as a C header, and check that it gives the policy's actions."""

from dataclasses import dataclass
from typing import Literal

from rlrun.cli.arguments import WHICH_POLICY, beside, list_keys, output_path, split
from rlrun.config.fields import Role, keys, setting
from rlrun.config.validation import parse
from rlrun.errors import InputError
from rlrun.export import header, onnx
from rlrun.store.folder import policy_file
from rlrun.store.policies import read_policy


@dataclass(frozen=True)
class Options:
    out: str | None = setting(
        None, "An .onnx or .h file; policy.onnx in the run by default", Role.TEXT
    )
    policy: str | None = setting(None, WHICH_POLICY)
    agent: str | None = setting(None, "Of several agents, the one whose policy it is", Role.TEXT)
    precision: Literal["float32", "float64"] | None = setting(
        None, "float32 leaves no float64 in an ONNX graph. A C header is always in float32"
    )


USAGE = f"RUN [key=value ...]\n\n{__doc__}\n\n{list_keys(keys(Options))}"


def run(arguments: list[str]) -> None:
    (path,), settings = split(arguments, Options)
    options = parse(Options, settings)
    file = policy_file(path, options.policy)
    out = output_path(options.out or beside(path, "policy.onnx"), ".onnx", ".h")
    if out.suffix.lower() == ".onnx":
        lines = onnx.export(
            read_policy(file, agent=options.agent), out, options.precision == "float32"
        )
    elif options.precision == "float64":
        raise InputError("A C header is always in float32. For precision=float64, write ONNX.")
    else:
        lines = header.export(read_policy(file, agent=options.agent), out)
    print(*lines, sep="\n  ")
