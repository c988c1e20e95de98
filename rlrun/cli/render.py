"""Record a policy in real time, as a GIF or an MP4."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlrun.cli.arguments import beside, list_keys, output_path, split
from rlrun.cli.playing import PlayOptions, playing, report_cuts
from rlrun.config.fields import Role, keys, setting
from rlrun.config.validation import parse
from rlrun.errors import InputError
from rlrun.formats import storage
from rlrun.reporting.video import FORMATS
from rlrun.store.names import CHECKPOINTS, CONFIG, POLICY
from rlrun.workers.evaluator import SavedWeights, VideoFormat


@dataclass(frozen=True)
class Options(PlayOptions):
    out: str | None = setting(
        None, "A .gif or .mp4 file; render.gif in the run by default", Role.TEXT
    )
    episodes: int = setting(1, "Episodes to record", at_least=1)
    width: int = setting(320, "Width in pixels", at_least=16, at_most=4096)
    seconds: float | None = setting(None, "Stop after this much video", above=0)
    caption: bool | None = setting(None, "Show the step and the return; with progress, by default")
    progress: bool = setting(
        False, "Play each of the run's saved policies, which share the seconds"
    )


USAGE = f"RUN [key=value ...]\n\n{__doc__}\n\n{list_keys(keys(Options))}"


def run(arguments: list[str]) -> None:
    (path,), settings = split(arguments, Options)
    options = parse(Options, settings)
    # Now, since an environment may change the working folder.
    target = Path(options.out or beside(path, "render.gif")).expanduser().absolute()
    policies = _saved_policies(Path(path), options) if options.progress else []
    with playing(path, options, options.episodes, render=True) as (evaluator, task, latest):
        out, seconds = output_path(target, *FORMATS), options.seconds
        video = VideoFormat(
            options.width, bool(policies) if options.caption is None else options.caption, seconds
        )
        if policies and seconds:
            video = video._replace(
                seconds=None, episode_seconds=seconds / len(policies) / options.episodes
            )
        scores = evaluator.record(
            policies or [latest], out, video, options.seed, task.config.eval.sample
        )
        report_cuts(scores, task.config.eval)
    print(
        f"Wrote {out}"
        + f", of the steps {', '.join(f'{step}' for step, _ in policies)}" * bool(policies)
    )


def _saved_policies(run: Path, options: Options) -> list[SavedWeights]:
    """Return the policies of the run's checkpoints, its best and latest, and the callbacks'."""
    if options.policy or not (run / CONFIG).is_file():
        raise InputError("progress=true takes a run's folder, and no policy=.")
    found = {}
    for file in [*run.glob("[!.]*.safetensors"), *run.glob(f"{CHECKPOINTS}/[!.]*/{POLICY}")]:
        with suppress(InputError):  # A replay, say.
            weights, header = storage.read(file, "policy")
            found[header["step"]] = weights
    if len(found) < 2:
        raise InputError(f"{run} has only one saved policy. Train with a higher checkpoint.keep.")
    return sorted(found.items(), key=lambda policy: policy[0])
