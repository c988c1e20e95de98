"""Which settings may differ when a run is carried on, and what their differing means."""

from rlrun.config.fields import Tree, flatten, to_tree
from rlrun.config.schema import Config
from rlrun.core.errors import InputError
from rlrun.store.checkpoints import Progress
from rlrun.store.folder import short_name
from rlrun.training.plan import schedule_of

_ARITHMETIC = ("device", "threads", "compile")  # These change the bits.
CHANGEABLE = (
    *("steps", "eval", "checkpoint", "gif", "env", "env_folder"),
    *("runtime", "ray_address", "actors.timeout", "max_restarts", *_ARITHMETIC),
)


def check_same(stored: Config, wanted: Config, given: Tree) -> None:
    """Refuse a `train` whose folder holds another run. `given` is what the user set."""
    # What `auto` chose stays chosen, even if a requeued job lands on another machine.
    settled = {key for key in _ARITHMETIC if given.get(key, "auto") == "auto"}
    settled |= {"compile"} if wanted.compile else set()  # Compiling may have failed.
    differing = {
        key: pair for key, pair in _differing(stored, wanted).items() if key not in settled
    }
    if "algo.name" in differing:
        differing = {"algo": differing["algo.name"]}
    if differing:
        listed = "; ".join(
            f"{key}={old} there, {new} here" for key, (old, new) in differing.items()
        )
        raise InputError(
            f"{stored.run_dir} holds a run with other settings: {listed}. "
            "Choose another run_dir, or extend that run with `rlrun resume`."
        )


def check_changeable(stored: Config, wanted: Config) -> None:
    for key in _differing(stored, wanted):
        if key not in CHANGEABLE and key.partition(".")[0] not in CHANGEABLE:
            raise InputError(
                f"{key} cannot change within a run; start a new one with init_from. "
                f"These can: {', '.join(CHANGEABLE)}."
            )


def apply_changes(progress: Progress, stored: Config, wanted: Config) -> list[str]:
    """Bring `progress` in line with the changed settings, and say what that means."""
    if schedule_of(wanted).rounds < progress.round:
        raise InputError(f"steps={wanted.steps} is behind this run, which is at {progress.step}.")
    differing, notices = _differing(stored, wanted), []
    progress.solved &= not {"steps", "eval.stop_at", "eval.stop_at_success"} & differing.keys()
    if "steps" in differing:
        notices.append(f"The run now ends at {wanted.steps:,} steps; its schedules stretch to fit.")
    moved = short_name(stored.env) == short_name(wanted.env)
    if causes := [key for key in _ARITHMETIC if key in differing] + ["env"] * (not moved):
        progress.exact = False
        notices.append(f"With another {' and '.join(causes)}, the run is no longer exact.")
    return notices


def _differing(old: Config, new: Config) -> dict[str, tuple[object, object]]:
    ours, theirs = flatten(to_tree(old)), flatten(to_tree(new))
    return {k: (ours.get(k), theirs.get(k)) for k in ours | theirs if ours.get(k) != theirs.get(k)}
