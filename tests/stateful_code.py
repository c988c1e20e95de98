"""Small algorithms and encoders, each of which keeps state in a place of its own."""

import array
import collections
import copy
import dataclasses
import itertools
import random
import time
import types
from fractions import Fraction

import numpy as np
import torch
from torch import nn

from rlrun import algos


class Weighted(algos.SAC):
    """Whatever `weight` keeps shows in the policy, since it sets the weight of the value."""

    def actor_loss(self, batch, action, log_prob, value):
        return super().actor_loss(batch, action, log_prob, value * self.weight(value.detach()))


class Counter(Weighted):
    calls = 0

    def weight(self, value):
        self.calls += 1
        return self.calls % 7


class ClassCounter(Weighted):
    calls = 0

    def weight(self, value):
        ClassCounter.calls += 1
        return self.calls % 7


UPDATES = 0


class GlobalDelay(Weighted):
    def weight(self, value):
        global UPDATES
        UPDATES += 1
        return UPDATES > 12


def _falling():
    level = 9.0

    def step(history=[]):  # noqa: B006
        nonlocal level
        history.append(level := level * 0.9)
        return level + len(history) % 3

    return step


class Closure(Weighted):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.schedule = _falling()

    def weight(self, value):
        return self.schedule()


class Generators(Weighted):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.rngs = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
        self.torchs = torch.Generator().manual_seed(0)

    def weight(self, value):
        drawn = sum(each.random() for each in (*self.rngs, random, np.random))
        return drawn * torch.rand((), generator=self.torchs)


class LooseTensor(Weighted):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.size = torch.ones(())

    def weight(self, value):
        return 1 / self.size.lerp_(value.abs().mean(), 0.1)


@dataclasses.dataclass(slots=True)
class Record:
    value: float
    step: Fraction


Pair = collections.namedtuple("Pair", "first second")


class Containers(Weighted):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        inner = types.SimpleNamespace(recent=collections.deque(maxlen=3), seen=set())
        self.deep = [{"a": ([{"b": inner}],)}]
        self.counts, self.sizes = collections.defaultdict(list), array.array("d")
        self.register_buffer("history", torch.zeros(0))

    def weight(self, value):
        inner, mean = self.deep[0]["a"][0][0]["b"], value.mean()
        inner.recent.append(Pair(Record(float(mean), Fraction(len(self.sizes), 3)), mean.numpy()))
        inner.seen.add(len(self.sizes) % 5)
        self.counts[len(inner.seen)].append(mean)
        self.sizes.append(float(mean))
        self.history = torch.cat([self.history, mean[None]])
        parts = [inner.recent[0].first.value, float(inner.recent[0].first.step), *self.sizes]
        return (sum(parts) + sum(map(len, self.counts.values())) + self.history.sum()).sin()


class Resets(algos.SAC):
    """It replaces a network, and keeps copies of others that it makes on the way."""

    def update(self, batch, noise, progress):
        if int(self.actor_optimizer.steps) % 8 == 3:
            self.anchor = copy.deepcopy(self.actor)
            self.target_critics = copy.deepcopy(self.critics)
        return super().update(batch, noise, progress)

    def actor_loss(self, batch, action, log_prob, value):
        anchored = getattr(self, "anchor", self.actor)(batch.observation, None, None)[0]
        return super().actor_loss(batch, action, log_prob, value) + (action - anchored).abs().mean()


class AnchorsPPO(algos.PPO):
    """The copy of its actor refers to the spec."""

    def prepare(self, rollout, behaviour):
        self.anchor = copy.deepcopy(self.actor)
        return super().prepare(rollout, behaviour)


class Rebinds(algos.SAC):
    """The clamp never binds, so it should learn exactly as SAC does."""

    def update(self, batch, noise, progress):
        metrics = super().update(batch, noise, progress)
        for parameter in self.actor.head.parameters():
            parameter.data = parameter.data.clamp(-100, 100)
        return metrics


class SomeNoise(Weighted):
    """It asks for noise of another shape each time, or for none."""

    def update(self, batch, noise, progress):
        count = int(self.actor_optimizer.steps) % 3
        self.drawn = sum(noise.uniform((count + n,)).sum() for n in range(count))
        return super().update(batch, noise, progress)

    def weight(self, value):
        return self.drawn


class Clocked(Weighted):
    def weight(self, value):
        return 1 + time.perf_counter() * 1e-12


class ScaledValues(algos.PPO):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.register_buffer("scale", torch.ones(()))

    def prepare(self, rollout, behaviour):
        data = super().prepare(rollout, behaviour)
        self.adjust(data.value_target.std())
        return data

    def adjust(self, spread):
        self.scale.lerp_(spread, 0.1)

    def value_loss(self, batch, values):
        return super().value_loss(batch, values) / self.scale


class LateRescale(ScaledValues):
    """Its `prepare` assigns to a buffer once, and only in its third round."""

    def adjust(self, spread):
        if self.optimizer.steps == 8:
            self.scale = spread


class FloatInPrepare(ScaledValues):
    factor = 1.0

    def adjust(self, spread):
        self.factor = 0.5 * self.factor + float(spread)

    def value_loss(self, batch, values):
        return super().value_loss(batch, values) * self.factor


GAIN = 1.0


class Gained(nn.Module):
    """The update changes what the actor computes, through a float, a buffer and a global."""

    def __init__(self, spec):
        super().__init__()
        self.shift, self.mean = 0.0, nn.Buffer(torch.zeros(spec.vector_size))

    def forward(self, observation):
        global GAIN
        if self.training:
            self.shift += 0.01
            self.mean = 0.9 * self.mean + 0.1 * observation["vector"].mean(0)
            GAIN *= 0.99
        return GAIN * (observation["vector"] - self.mean) + self.shift


class Restless(nn.Module):
    """Acting changes it: a generator, a count and a buffer."""

    def __init__(self, spec):
        super().__init__()
        self.rng, self.calls, self.total = np.random.default_rng(0), 0, nn.Buffer(torch.zeros(()))

    def forward(self, observation):
        if not self.training:
            self.calls += 1
            self.total += 0.01
            drawn = self.rng.normal() + torch.randn(()) + random.random()
            return observation["vector"] + drawn + self.total + self.calls % 11
        return observation["vector"]


class Unseeded(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.projection = np.random.default_rng().normal(size=(spec.vector_size, 4)).astype("f")

    def forward(self, observation):
        return observation["vector"] @ torch.from_numpy(self.projection)


class Iterating(algos.SAC):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.parts = {"steps": itertools.count()}


class MakesALambda(algos.SAC):
    def update(self, batch, noise, progress):
        self.later = lambda: progress
        return super().update(batch, noise, progress)
