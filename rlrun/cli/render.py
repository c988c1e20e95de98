"""Record a policy in real time, as a GIF or an MP4."""

from dataclasses import dataclass
from pathlib import Path

from rlrun.cli.arguments import beside, list_keys, output_path, split
from rlrun.cli.playing import PlayOptions, playing, report_cuts
from rlrun.config.fields import Role, keys, setting
from rlrun.config.validation import parse
from rlrun.reporting.video import FORMATS


@dataclass(frozen=True)
class Options(PlayOptions):
    out: str | None = setting(
        None, "A .gif or .mp4 file; render.gif in the run by default", Role.TEXT
    )
    episodes: int = setting(1, "Episodes to record", at_least=1)
    width: int = setting(320, "Width in pixels", at_least=16, at_most=4096)
    seconds: float | None = setting(None, "Stop after this much video", above=0)


USAGE = f"RUN [key=value ...]\n\n{__doc__}\n\n{list_keys(keys(Options))}"


def run(arguments: list[str]) -> None:
    (path,), settings = split(arguments, Options)
    options = parse(Options, settings)
    # Now, since an environment may change the working folder.
    target = Path(options.out or beside(path, "render.gif")).expanduser().absolute()
    with playing(path, options, options.episodes, render=True) as (evaluator, task, weights):
        out = output_path(target, *FORMATS)
        played = (options.seed, options.sample)
        report_cuts(evaluator.record(weights, out, options.width, options.seconds, *played), task)
    print(f"Wrote {out}")
