"""Algorithms and encoders from papers, written as research code is, with no thought for rlrun."""

import copy
import math
import random
from collections import deque
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from rlrun import algos, parts


class SquashedActor(nn.Module):
    def __init__(self, inputs, actions):
        super().__init__()
        self.net = nn.Sequential(
            nn.BatchNorm1d(inputs), nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 2 * actions)
        )

    def sample(self, x):
        mean, log_std = self.net(x).chunk(2, -1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp())
        raw = normal.rsample()
        log_prob = normal.log_prob(raw) - torch.log(1 - raw.tanh() ** 2 + 1e-6)
        return raw.tanh(), log_prob.sum(-1), mean.tanh()

    def forward(self, observation, noise, carry):
        action, _, mean = self.sample(observation["vector"])
        return mean if noise is None else action, carry


class CrossQ(nn.Module):
    """Bhatt et al., 2024: batch norm over both halves of a transition, and no target network."""

    Config = parts.OffPolicyConfig
    actions = "continuous"

    def __init__(self, config, spec):
        super().__init__()
        n, m = spec.vector_size, spec.action.size
        self.gamma, self.actor, self.n_updates = config.gamma, SquashedActor(n, m), 0
        self.critics = nn.ModuleList(
            nn.Sequential(nn.Linear(n + m, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 1))
            for _ in range(2)
        )
        self.log_alpha = torch.zeros(1, requires_grad=True)
        self.optimizers = {
            "actor": torch.optim.Adam(self.actor.parameters(), config.lr, betas=(0.5, 0.999)),
            "critic": torch.optim.Adam(self.critics.parameters(), config.lr, betas=(0.5, 0.999)),
            "alpha": torch.optim.Adam([self.log_alpha], config.lr),
        }
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(
            self.optimizers["critic"], lambda step: 0.99 ** min(step, self.n_updates)
        )

    def descend(self, name, loss):
        self.optimizers[name].zero_grad()
        loss.backward()
        self.optimizers[name].step()

    def update(self, batch, noise, progress):
        self.n_updates += 1
        s, s2, alpha = (
            batch.observation["vector"],
            batch.next_observation["vector"],
            self.log_alpha.exp().item(),
        )
        self.actor.eval()
        with torch.no_grad():
            a2, log_prob2, _ = self.actor.sample(s2)
        self.critics.train()
        both = torch.cat([torch.cat([s, batch.action], 1), torch.cat([s2, a2], 1)])
        q, q2 = torch.stack([critic(both)[:, 0] for critic in self.critics]).chunk(2, 1)
        target = batch.reward + batch.discount * (q2.min(0)[0] - alpha * log_prob2)
        critic_loss = ((q - target.detach()) ** 2).mean()
        self.descend("critic", critic_loss)
        self.scheduler.step()
        logs = {"critic_loss": critic_loss.item()}
        if self.n_updates % 3 == 0:
            self.actor.train(), self.critics.eval()
            a, log_prob, _ = self.actor.sample(s)
            value = torch.min(*(critic(torch.cat([s, a], 1))[:, 0] for critic in self.critics))
            self.descend("actor", (alpha * log_prob - value).mean())
            self.descend("alpha", -(self.log_alpha * (log_prob.detach() - a.shape[1])).mean())
            logs["every_third"] = self.n_updates % 3 + 1.0
        return logs


class Distributional(nn.Module):
    def __init__(self, inputs, actions, support):
        super().__init__()
        self.support, self.n, self.epsilon = support, actions, 1.0
        self.net = nn.Sequential(
            nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, actions * len(support))
        )

    def pmf(self, x):
        return torch.softmax(self.net(x).view(len(x), self.n, -1), dim=2)

    def forward(self, observation, noise, carry):
        action = (self.pmf(observation["vector"]) * self.support).sum(2).argmax(1, keepdim=True)
        if noise is not None and random.random() < self.epsilon:
            action = torch.as_tensor(np.random.randint(self.n, size=action.shape))
        return action, carry


class C51(nn.Module):
    """Bellemare et al., 2017. Its update is all tensors, so it can be compiled."""

    @dataclass(frozen=True)
    class Config(parts.OffPolicyConfig):
        v_max: float = 20.0

    actions = "discrete"

    def __init__(self, config, spec):
        super().__init__()
        self.atoms = torch.linspace(0, config.v_max, 21)
        self.actor = Distributional(spec.vector_size, spec.action.counts[0], self.atoms)
        self.actor.epsilon = 0.3
        self.target = copy.deepcopy(self.actor)
        self.optimizer = parts.Adam(self.actor, lr=config.lr)

    def update(self, batch, noise, progress):
        rows = torch.arange(len(batch.reward))
        with torch.no_grad():
            pmfs = self.target.pmf(batch.next_observation["vector"])
            best = pmfs[rows, (pmfs * self.atoms).sum(2).argmax(1)]
            moved = batch.reward[:, None] + batch.discount[:, None] * self.atoms
            b = moved.clamp(self.atoms[0], self.atoms[-1]) / (self.atoms[1] - self.atoms[0])
            low, high = b.floor().clamp(0, 20), b.ceil().clamp(0, 20)
            target = torch.zeros_like(best)
            target.scatter_add_(1, low.long(), (high + (low == high).float() - b) * best)
            target.scatter_add_(1, high.long(), (b - low) * best)
        pmf = self.actor.pmf(batch.observation["vector"])[rows, batch.action[:, 0]]
        loss = -(target * pmf.clamp(1e-5, 1 - 1e-5).log()).sum(-1).mean()
        self.optimizer.step(loss)
        for behind, ahead in zip(self.target.parameters(), self.actor.parameters(), strict=True):
            behind.data.copy_(0.95 * behind.data + 0.05 * ahead.data)
        return {"loss": loss}


class RunningMeanStd:
    def __init__(self):
        self.mean, self.var, self.count = np.zeros(()), np.ones(()), 1e-4

    def update(self, x):
        delta, total = x.mean() - self.mean, self.count + x.size
        self.var = (
            self.var * self.count + x.var() * x.size + delta**2 * self.count * x.size / total
        ) / total
        self.mean, self.count = self.mean + delta * x.size / total, total


class RND(algos.PPO):
    """Burda et al., 2019: a bonus for the error in predicting a fixed random network."""

    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.fixed = [parts.mlp(spec.vector_size, [16], 8)]  # In a list, so that it is not trained.
        self.predictor = parts.mlp(spec.vector_size, [16], 8)
        self.predictor_optimizer = torch.optim.RMSprop(self.predictor.parameters(), 1e-3)
        self.statistics, self.recent = RunningMeanStd(), deque(maxlen=3)

    def error(self, x):
        return (self.predictor(x) - self.fixed[0](x).detach()).pow(2).mean(-1)

    def prepare(self, rollout, behaviour):
        bonus = self.error(rollout.observation["vector"]).detach()
        self.statistics.update(bonus.numpy())
        self.recent.append(bonus.mean().item())
        bonus = (bonus - np.mean(self.recent)) / math.sqrt(self.statistics.var)
        return super().prepare(rollout._replace(reward=rollout.reward + bonus), behaviour)

    def update(self, batch, noise, progress):
        error = self.error(batch.observation["vector"]).flatten()
        kept = torch.from_numpy(np.random.rand(len(error)) < 0.75)
        self.predictor_optimizer.zero_grad()
        error[kept].sum().backward()
        self.predictor_optimizer.step()
        return super().update(batch, noise, progress)


class Attention(nn.Module):
    """A transformer over the observation's values, with dropout and a causal mask."""

    def __init__(self, spec):
        super().__init__()
        n = spec.vector_size
        self.embed, self.position = nn.Linear(1, 8), torch.randn(n, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1, batch_first=True)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(n))

    def forward(self, observation):
        tokens = self.embed(observation["vector"].unsqueeze(-1)) + self.position
        return self.layer(tokens, self.mask).mean(1)


class Pretrained(nn.Module):
    """A backbone that stays in eval mode, under a head that learns."""

    def __init__(self, spec):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(spec.vector_size, 16), nn.BatchNorm1d(16), nn.ELU())
        self.backbone[1].running_mean.fill_(3)
        self.backbone[1].running_var.fill_(4)
        for parameter in self.backbone.parameters():
            parameter.requires_grad = False
        self.head = nn.LazyLinear(8)

    def train(self, mode=True):
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, observation):
        with torch.no_grad():
            features = self.backbone(observation["vector"])
        return F.gelu(self.head(features))
