"""What a run says at its end: where the time went, and the setting most likely to save some."""

from collections import Counter
from collections.abc import Mapping

from rlrun.compile.toolchain import compiler
from rlrun.config.schema import Config
from rlrun.system.machine import cpu_allowance

_LEARNER = ("start-up", "sampling", "update", "waiting", "evaluation", "checkpoints")
_ACTOR = ("environment", "inference")


def account_for_time(spent: Mapping[str, float], config: Config) -> str:
    seconds = Counter(spent)

    def listed(activities: tuple[str, ...]) -> str:
        return ", ".join(f"{name} {seconds[name]:.1f} s" for name in activities)

    largest = max(_LEARNER, key=seconds.__getitem__)
    if largest == "waiting":  # For the actors.
        largest = max(_ACTOR, key=seconds.__getitem__)
    lines = [f"Time of the learner: {listed(_LEARNER)}."]
    if not config.offline:
        lines.append(f"Time of each actor: {listed(_ACTOR)}.")
    return "\n".join([*lines, f"What would make it faster: {_remedy(largest, config)}."])


def _remedy(activity: str, config: Config) -> str:
    match activity:
        case "start-up":
            return "nothing, in a run this short"
        case "sampling":
            return "replay.compress=false" if config.replay.compress else "a lower algo.batch_size"
        case "update" if config.compile or config.device != "cpu":
            return "smaller algo.hidden, or fewer updates"
        case "update":
            return "compile=true" if compiler() else "g++, which compiles the update"
        case "inference":
            return "more actors.envs, which share each inference"
        case "environment" if cpu_allowance() > config.actors.count + (config.actors.lag > 0):
            return "more actors.count"
        case "environment":
            return "more CPUs" if config.actors.lag else "actors.lag=1"
        case "evaluation":
            return "a larger eval.every, or fewer eval.episodes"
    return "a larger checkpoint.every"
