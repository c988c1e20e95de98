"""Keeping the pool of self-play up to date, and rating the policy against it."""

from statistics import fmean

from rlrun.config.schedule import is_due
from rlrun.run.metrics_log import MetricsLog
from rlrun.run.state import RunState
from rlrun.store.pool import Opponent
from rlrun.workers.actor import POOL_SCORE, Report

# Elo's K, and the most games of a round that count. With more, a rating would overshoot.
_POINTS_A_GAME, _MOST_GAMES = 8, 16


def elo_after(rating: float, opponents_rating: float, scores: list[float]) -> float:
    """Return a rating after games that each scored 1 for a win, 0.5 for a draw or 0 for a loss."""
    expected = 1 / (1 + 10 ** ((opponents_rating - rating) / 400))
    return rating + _POINTS_A_GAME * min(len(scores), _MOST_GAMES) * (fmean(scores) - expected)


class SelfPlay:
    def __init__(self, state: RunState, log: MetricsLog) -> None:
        self._state, self._log = state, log

    def follow(self, reports: list[Report]) -> None:
        """Rate the round that was just learned from, and add the new weights if that is due."""
        state, pool = self._state, self._state.checkpoint.pool
        if not pool:
            return
        config, now = state.config, state.progress
        episodes = (episode for report in reports for episode in report.episodes)
        if scores := [episode[POOL_SCORE] for episode in episodes if POOL_SCORE in episode]:
            opponent = pool.opponent(config, now.round - 1)
            pool.rating = elo_after(pool.rating, opponent.rating, scores)
            self._log.log({"self_play/rating": pool.rating, "self_play/score": fmean(scores)})
        if is_due(config.self_play.every, now.step - state.schedule.round_steps, now.step):
            weights = {name: values.copy() for name, values in state.weights.items()}
            version = state.schedule.version(now.round)
            later = [each for each in pool.opponents if each.version > version]
            newest = Opponent(now.round, pool.rating, weights)
            pool.opponents = [*pool.eligible(config, now.round), *later, newest]
