"""What a run says at its end if it plainly did not learn."""

import itertools
import math
from collections.abc import Iterator
from statistics import fmean, pstdev

from rlrun.run.causes import Evidence, likely_causes
from rlrun.run.state import RunState
from rlrun.store.metrics import Row, newest_metrics, read_metrics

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
    if not (first := _first_returns(read_metrics(folder, [_RETURN]), steps)):
        return None
    rows = itertools.islice(newest_metrics(folder, _RETURN), _MOST_EPISODES)
    late = [row for row in rows if row["step"] > steps / 2]
    count = max(_FEWEST_EPISODES, sum(row["step"] > 0.9 * steps for row in late))
    last = [row[_RETURN] for row in late[:count]]
    start = fmean(first)
    if min(len(first), len(last)) < _FEWEST_EPISODES:
        return None
    error = math.hypot(*(pstdev(each) / math.sqrt(len(each)) for each in (first, last)))
    margin = max(min(_STANDARD_ERRORS * error, 3 * pstdev(first)), _SPREADS * pstdev(first))
    if fmean(last) > start + margin:
        return None
    evidence = Evidence.of(state, late[:count])
    # Exploration can hide what was learned. But an untrained policy may evaluate well by luck.
    score = None if config.eval.has_own_task else state.progress.score
    if score is not None and score > start + margin and not evidence.has_hardly_moved:
        return None
    lines = [
        f"This run did not learn: its first episodes returned {start:.4g} on average, and its last "
        f"{fmean(last):.4g}. The likeliest causes:"
    ]
    lines += [f"  - {x}" for x in itertools.islice(likely_causes(evidence), _MOST_CAUSES)]
    return "\n".join(lines)


def _first_returns(rows: Iterator[Row], steps: int) -> list[float]:
    """Return those from before any update, and from the first fiftieth of the run, or else ten."""
    returns = list[float]()
    for row in itertools.islice(rows, _MOST_EPISODES):
        is_early = not row["updates"] or row["step"] <= steps / 50
        if row["step"] > steps / 2 or not (is_early or len(returns) < 2 * _FEWEST_EPISODES):
            break
        returns.append(row[_RETURN])
    return returns
