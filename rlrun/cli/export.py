"""Write a policy as ONNX, and check it against the policy with onnxruntime."""

from dataclasses import dataclass

from rlrun.cli.arguments import WHICH_POLICY, beside, list_keys, output_path, split
from rlrun.config.fields import Role, keys, setting
from rlrun.config.validation import parse
from rlrun.policy.onnx import export
from rlrun.policy.policy import read_policy
from rlrun.store.folder import policy_file


@dataclass(frozen=True)
class Options:
    out: str | None = setting(None, "The .onnx file; policy.onnx in the run by default", Role.TEXT)
    policy: str | None = setting(None, WHICH_POLICY)


USAGE = f"RUN [key=value ...]\n\n{__doc__}\n\n{list_keys(keys(Options))}"


def run(arguments: list[str]) -> None:
    (path,), settings = split(arguments, Options)
    options = parse(Options, settings)
    policy = read_policy(policy_file(path, options.policy))
    out = output_path(options.out or beside(path, "policy.onnx"), ".onnx")
    signature = export(policy, out)
    print(f"Wrote {out}, which onnxruntime runs to the policy's actions.", *signature, sep="\n  ")
