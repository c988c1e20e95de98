"""What an algorithm or encoder of your own is made from. See docs/extending.md."""

from rlrun.config.fields import setting
from rlrun.config.schema import OffPolicyConfig, OnPolicyConfig
from rlrun.data.batches import Batch, Observation, Rollout, raw
from rlrun.data.spec import Spec
from rlrun.data.views import Column, Rollouts, Sequences, Transitions
from rlrun.nets.distributions import Choices, Gaussian
from rlrun.nets.encoders import Encoder
from rlrun.nets.layers import frozen_copy, mlp, polyak_update
from rlrun.nets.noise import Noise
from rlrun.nets.optimizer import Adam
from rlrun.nets.recurrent_encoder import with_memory
from rlrun.teacher import Teacher

__all__ = [
    "Adam",
    "Batch",
    "Choices",
    "Column",
    "Encoder",
    "Gaussian",
    "Noise",
    "Observation",
    "OffPolicyConfig",
    "OnPolicyConfig",
    "Rollout",
    "Rollouts",
    "Sequences",
    "Spec",
    "Teacher",
    "Transitions",
    "frozen_copy",
    "mlp",
    "polyak_update",
    "raw",
    "setting",
    "with_memory",
]
