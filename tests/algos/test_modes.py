"""Which networks are in training mode and which in eval mode."""

import pytest
import research_code
import torch
from helpers import metrics, plan_for, tiny, train, weights
from torch import nn

from rlrun import parts


def layered(*layers):
    class Layered(nn.Module):
        def __init__(self, spec):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(spec.vector_size, 8), *(f() for f in layers))

        def forward(self, observation):
            return self.layers(observation["vector"])

    return Layered


NORMALIZED = layered(lambda: nn.BatchNorm1d(8))
MEAN = "actor.encoder.custom.layers.1.running_mean"


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_backbone_that_keeps_itself_in_eval_mode_keeps_its_statistics(algo):
    for encoder, name, value in [
        (research_code.Pretrained, "actor.encoder.custom.backbone.1.running_mean", 3),
        (layered(lambda: nn.BatchNorm1d(8).eval()), MEAN, 0),
    ]:
        run = train(algo, algo__encoder=encoder, runtime="inline", steps=60)
        assert (weights(run)[name] == value).all()


@pytest.mark.parametrize("encoder", [layered(lambda: nn.Dropout(0.3)), NORMALIZED])
def test_ppos_ratio_is_1_while_its_weights_are_unchanged(encoder, capsys):
    run = train("ppo", algo__encoder=encoder, algo__lr=1e-12, runtime="inline")
    assert max(abs(row["train/kl"]) for row in metrics(run, "train/kl")) < 1e-9
    assert ("PPO turns dropout off" in capsys.readouterr().out) == (encoder is not NORMALIZED)
    if encoder is NORMALIZED:  # It has taken in each of the eight rollouts, and nothing else.
        assert weights(run)[MEAN.replace("running_mean", "num_batches_tracked")] == 8


def test_measuring_an_encoder_shows_batch_norm_nothing():
    algorithm = plan_for(tiny("dqn", algo__encoder=NORMALIZED)).algorithms[0]
    online, target = (
        x.encoder.custom.layers[1] for x in (algorithm.actor.values, algorithm.target_values)
    )
    assert not online.num_batches_tracked and not online.running_mean.any()
    assert online.training and not target.training


def test_a_target_follows_the_buffers():
    online = nn.BatchNorm1d(2)
    online.register_buffer("mask", torch.tensor([-torch.inf, 0]))
    target = parts.frozen_copy(online)
    online(torch.tensor([[10.0, 20], [10, 20]]))
    parts.polyak_update(target, online, torch.tensor(0.0))
    assert not target.num_batches_tracked and not target.running_mean.any()
    parts.polyak_update(target, online, 0.5)
    assert target.running_mean.tolist() == [0.5, 1] and target.num_batches_tracked == 1
    assert target.mask.tolist() == [-torch.inf, 0]
