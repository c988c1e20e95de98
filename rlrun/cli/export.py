"""Write a feed-forward policy as ONNX, and check it against the policy with onnxruntime."""

from dataclasses import dataclass

from rlrun.cli.arguments import beside, help_text, output_path, split
from rlrun.config.fields import parse, setting
from rlrun.policy.onnx import export
from rlrun.policy.policy import read_policy
from rlrun.store.folder import policy_file


@dataclass(frozen=True)
class Options:
    out: str | None = setting(None, "The .onnx file; policy.onnx in the run by default")
    policy: str | None = setting(
        None, "Of a run: latest (the default), best or a checkpoint's step"
    )


def usage(arguments: list[str]) -> str:
    return help_text(__doc__, "export RUN [key=value ...]", Options)


def run(arguments: list[str]) -> None:
    (path,), settings = split(arguments)
    options = parse(Options, settings)
    policy = read_policy(policy_file(path, options.policy))
    out = output_path(options.out or beside(path, "policy.onnx"), ".onnx")
    signature = export(policy, out)
    print(
        f"Wrote {out}, which onnxruntime runs to the policy's own actions.", *signature, sep="\n  "
    )
