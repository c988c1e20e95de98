"""Algorithms that rebuild or rewire their networks part of the way through a run."""

import argparse
import copy

import torch
from torch import nn
from torch.nn.utils import prune

from rlrun import parts

ARGS = argparse.Namespace(scale=1.0)


class Actor(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(spec.vector_size, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, observation, noise, carry):
        action = (ARGS.scale * self.net(observation["vector"])).tanh()
        if noise:
            action = (action + 0.1 * noise.normal(action.shape)).clamp(-1, 1)
        return action, carry


class Base(nn.Module):
    """Regresses its action on the reward. It logs its action on ones, after each update."""

    Config = parts.OffPolicyConfig

    def __init__(self, config, spec):
        super().__init__()
        self.actor, self.spare, self.t, self.means = Actor(spec), Actor(spec), 0, {}
        self.optimizer = torch.optim.Adam(self.parameters(), 0.01)

    def update(self, batch, noise, progress):
        self.t += 1
        if self.t == 5:
            self.change()
        self.optimizer.zero_grad()
        self.step((self.actor(batch.observation, None, None)[0] - batch.reward[:, None] / 9).std())
        self.last = self.actor({"vector": torch.ones(1, 3)}, None, None)[0].item()
        return {}

    def change(self):
        pass

    def step(self, loss):
        loss.backward()
        self.optimizer.step()


class Inserts(Base):
    def change(self):
        self.actor.net = nn.Sequential(*self.actor.net[:2], nn.Linear(8, 8), self.actor.net[2])


class Prunes(Base):
    def change(self):
        prune.l1_unstructured(self.actor.net[0], "weight", 0.5)


class Swaps(Base):
    def change(self):
        self.actor, self.spare = self.spare, self.actor


class Reassigns(Base):
    def change(self):
        self.actor.net[0].weight = nn.Parameter(self.actor.net[0].weight.detach() / 2)
        self.optimizer = torch.optim.Adam(self.parameters(), 0.01)


class ForgetsItsOptimizer(Base):
    def change(self):
        self.actor.net[0] = copy.deepcopy(self.actor.net[0])


def masked(gradient):
    return gradient * (torch.arange(3) > 0)


class HooksAGradient(Base):
    def change(self):
        self.actor.net[0].weight.register_hook(masked)


class KeepsViews(Base):
    def change(self):
        self.spare.net[2].bias.data = self.actor.net[2].bias.data
        self.row = self.actor.net[0].weight.data[1]

    def step(self, loss):
        super().step(loss)
        if self.t > 5:
            self.row *= 0.9
            self.spare.net[2].bias.data += 0.01


class KeysById(Base):
    def step(self, loss):
        super().step(loss)
        for each in self.actor.parameters():
            mean = self.means[id(each)] = self.means.get(id(each), each.data).lerp(each.data, 0.1)
            each.data.lerp_(mean, 0.3)


class ScalesGradients(Base):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.scaler, self.shapes = torch.amp.GradScaler("cpu"), [nn.Linear(2, 2, device="meta")]

    def step(self, loss):
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()


class ChangesAGlobal(Base):
    def step(self, loss):
        super().step(loss)
        ARGS.scale *= 0.98


class Lazy(Base):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.head = nn.LazyLinear(2)
