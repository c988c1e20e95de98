"""A user's code that keeps state of every kind outside its parameters and buffers."""

import collections
import copy

import numpy as np
import torch

from rlrun import algos

CALLS = 0


class Drifting(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.shift, self.rng = 0.0, np.random.default_rng(0)

    def forward(self, observation):
        if self.training:
            self.shift += 0.01 * self.rng.random()
        return observation["vector"] + self.shift


class Keeping(algos.SAC):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.weight, self.batches = torch.ones(()), collections.deque(maxlen=2)
        self.extra = torch.optim.Adam(self.actor.head.parameters(), 1e-3)

    def update(self, batch, noise, progress):
        global CALLS
        CALLS += 1
        self.batches.append(batch)
        if CALLS % 25 == 1:
            self.anchor = copy.deepcopy(self.actor)
        seen = self.batches[0].observation
        apart = self.actor(seen, None, None)[0] - self.anchor(seen, None, None)[0].detach() - 0.1
        self.extra.zero_grad()
        (self.weight.mul_(0.99) * apart.square().mean()).backward()
        self.extra.step()
        return super().update(batch, noise, progress)
