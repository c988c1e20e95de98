"""The Lagrange multiplier of a cost limit, which follows the costs of training's episodes.

Plain gradient ascent only integrates the excess cost, and so overshoots and swings. As in Stooke et
al. (2020), a proportional term damps it. Both terms act on the multiplier's logarithm, and the
error is relative, so that one rate suits costs and rewards of any size.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.config.schema import CostConfig
from rlrun.data.spec import COST
from rlrun.replay.rings import Rings, Window
from rlrun.workers.return_scale import sums_so_far

_LOWEST, _FIRST, _HIGHEST = 0.02, 0.3, 1000.0  # Of the integral term.
_AIM = 0.7  # Of the limit. Aiming at the limit itself would break it half of the time.
# The share of the run over which episodes' costs are averaged. Costs come in bursts, and a
# multiplier that answered each burst would swing.
_MEMORY = 0.03


class Multiplier(nn.Module):
    running: Tensor  # The cost of each environment's episode so far.
    recent: Tensor  # The costs of finished episodes and their number, in sums that fade.
    log_integral: Tensor

    def __init__(self, config: CostConfig, envs: int) -> None:
        super().__init__()
        assert config.limit is not None
        self._aim, self._rate = _AIM * config.limit, config.rate
        self.register_buffer("running", torch.zeros(envs, dtype=torch.float64))
        self.register_buffer("recent", torch.zeros(2, dtype=torch.float64))
        self.register_buffer("log_integral", torch.tensor(math.log(_FIRST), dtype=torch.float64))

    @property
    def value(self) -> float:
        return math.exp(float(self.log_integral) + self._error)

    def observe(self, rings: Rings, new: Window, share: float) -> None:
        """Take in a round's rows. `share` is the part of the whole run that the round is."""
        slots = rings.slots(*new.indices())
        costs = rings.take(COST, slots).astype("float64")
        totals = sums_so_far(rings, new, costs, 1.0, self.running.numpy())
        finished, recent = totals[rings.take("last", slots)], self.recent.numpy()
        if recent[1] > 1e-100:  # Or one episode that outlasts the run's memory would fade to 0 / 0.
            recent *= math.exp(-share / _MEMORY)
        recent += np.array([finished.sum(), len(finished)])
        self.log_integral += self._rate * share * self._error
        self.log_integral.clamp_(math.log(_LOWEST), math.log(_HIGHEST))

    @property
    def _error(self) -> float:
        """How far recent episodes are above the aim, from -1 to 1. It is 0 until one has ended."""
        total, episodes = self.recent.tolist()
        size = abs(total) + episodes * self._aim
        return float((total - episodes * self._aim) / size) if size else 0.0
