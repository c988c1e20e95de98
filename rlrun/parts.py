"""What an algorithm or encoder of your own is made from. See docs/extending.md."""

from rlrun.config.fields import setting
from rlrun.config.schema import OffPolicyConfig, OnPolicyConfig
from rlrun.data.batches import Batch, Observation, Rollout
from rlrun.data.spec import Spec
from rlrun.nets.distributions import Choices, Gaussian
from rlrun.nets.encoders import Encoder
from rlrun.nets.layers import frozen_copy, mlp, polyak_update
from rlrun.nets.noise import Noise
from rlrun.nets.optimizer import Adam

__all__ = [
    "Adam",
    "Batch",
    "Choices",
    "Encoder",
    "Gaussian",
    "Noise",
    "Observation",
    "OffPolicyConfig",
    "OnPolicyConfig",
    "Rollout",
    "Spec",
    "frozen_copy",
    "mlp",
    "polyak_update",
    "setting",
]
