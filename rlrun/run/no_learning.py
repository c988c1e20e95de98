"""What a run says at its end if it plainly did not learn."""

import itertools
import math
from pathlib import Path
from statistics import fmean, pstdev

from rlrun.run.causes import Evidence, likely_causes
from rlrun.run.state import RunState
from rlrun.store.metrics import newest_metrics, read_metrics

_RETURN = "episode/return"
_FEWEST_EPISODES, _MOST_EPISODES = 5, 2000  # At each end of the run.
_STANDARD_ERRORS, _SPREADS = 3, 0.5  # A gain must exceed both.
_MOST_CAUSES = 3


def explain_no_learning(state: RunState) -> str | None:
    """Compare the run's last returns with its first. Say nothing unless it is plain."""
    config, folder, steps = state.config, state.folder.path, state.progress.step
    # The returns of these runs need not rise: they start high, trade off, or meet a harder task.
    may_stay_level = config.init_from or config.self_play.enabled is True or state.spec.has_cost
    if may_stay_level or state.checkpoint.callbacks.env_calls or state.progress.solved:
        return None
    rows = itertools.islice(newest_metrics(folder, _RETURN), _MOST_EPISODES)
    if len(late := [row for row in rows if row["step"] > steps / 2]) < _FEWEST_EPISODES:
        return None
    late = late[: max(_FEWEST_EPISODES, sum(row["step"] > 0.9 * steps for row in late))]
    last = [row[_RETURN] for row in late]
    # A short start shows a gain that came at once, and a longer one a gain in rare rewards.
    starts = [_first_returns(folder, steps, share) for share in (0.02, 0.1)]
    if len(starts[0]) < _FEWEST_EPISODES:
        return None
    start, bar = fmean(starts[0]), min(_clearly_above(first, last) for first in starts)
    if fmean(last) > bar:
        return None
    evidence = Evidence.of(state, late)
    # Exploration can hide what was learned. But an untrained policy may evaluate well by luck.
    score = None if config.eval.has_own_task else state.progress.score
    if score is not None and score > bar and not evidence.has_hardly_moved:
        return None
    lines = [
        f"This run did not learn: its first episodes returned {start:.4g} on average, and its last "
        f"{fmean(last):.4g}. The likeliest causes:"
    ]
    lines += [f"  - {x}" for x in itertools.islice(likely_causes(evidence), _MOST_CAUSES)]
    is_comparable = config.eval.metric == "eval/return" and not config.eval.minimize
    best = state.progress.best_score if is_comparable else None
    if score is not None and best is not None and score <= bar < best:
        lines.append(f"An earlier evaluation returned {best:.4g}, and policy=best has that policy.")
    return "\n".join(lines)


def _first_returns(folder: Path, steps: int, share: float) -> list[float]:
    """Return those from before any update, and from this share of the run, or else ten."""
    returns = list[float]()
    for row in itertools.islice(read_metrics(folder, [_RETURN]), _MOST_EPISODES):
        is_early = not row["updates"] or row["step"] <= share * steps
        if row["step"] > steps / 2 or not (is_early or len(returns) < 2 * _FEWEST_EPISODES):
            break
        returns.append(row[_RETURN])
    return returns


def _clearly_above(first: list[float], last: list[float]) -> float:
    """Return the mean that `last` must exceed to be a gain, and not chance or a trifle."""
    spread = pstdev(first)
    error = math.hypot(*(pstdev(each) / math.sqrt(len(each)) for each in (first, last)))
    return fmean(first) + max(_STANDARD_ERRORS * min(error, spread), _SPREADS * spread)
