"""Film a policy in real time, as a GIF or an MP4."""

from dataclasses import dataclass

from rlrun.cli.arguments import beside, help_text, output_path, split
from rlrun.cli.playing import PlayOptions, playing, report_cuts
from rlrun.config.fields import parse, setting
from rlrun.reporting.video import FORMATS


@dataclass(frozen=True)
class Options(PlayOptions):
    out: str | None = setting(None, "A .gif or .mp4 file; render.gif in the run by default")
    episodes: int = setting(1, "Episodes to film", at_least=1)
    width: int = setting(320, "Width in pixels", at_least=16, at_most=4096)
    seconds: float | None = setting(None, "Stop after this much film", above=0)


def usage(arguments: list[str]) -> str:
    return help_text(__doc__, "render RUN [key=value ...]", Options)


def run(arguments: list[str]) -> None:
    (path,), settings = split(arguments)
    options = parse(Options, settings)
    with playing(path, options, render=True) as (evaluator, task, weights):
        out = output_path(options.out or beside(path, "render.gif"), *FORMATS)
        film = (out, options.width, options.seconds, options.episodes, options.seed, options.sample)
        report_cuts(evaluator.film(weights, *film), task)
    print(f"Wrote {out}")
