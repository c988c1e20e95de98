"""An algorithm's actor behind its normalizer, and the weights of any module as plain arrays."""

from typing import Any

import torch
from torch import Tensor, nn

from rlrun import algos
from rlrun.config.schema import Config
from rlrun.core.errors import InputError
from rlrun.core.process_state import torch_defaults
from rlrun.core.spec import Arrays, Spec
from rlrun.nets.features import Features
from rlrun.nets.noise import Noise


class PolicyNetwork(nn.Module):
    """Raw observations in, an algorithm's actions out."""

    @torch_defaults()
    def __init__(self, config: Config, spec: Spec, actor: nn.Module | None = None) -> None:
        super().__init__()
        self.spec, self.features = spec, Features(spec, config.obs)
        if actor is None:
            actor = algos.build(config.algo, spec, config.seed).actor.eval()
        self.actor = actor
        self.carry_size: int = getattr(self.actor, "carry_size", 0)

    def forward(self, raw: dict[str, Tensor], noise: Noise | None, carry: Tensor) -> Any:
        return self.actor(self.features(raw), noise, carry)


def to_arrays(module: nn.Module) -> Arrays:
    return {name: tensor.numpy(force=True) for name, tensor in module.state_dict().items()}


def load_arrays(module: nn.Module, arrays: Arrays) -> None:
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    except RuntimeError as error:
        raise InputError(
            f"The saved weights do not fit the network as it now is. {error}"
        ) from None


def check_shapes(source: str, ours: Arrays, theirs: Arrays) -> None:
    wrong = []
    for name, values in ours.items():
        if (there := theirs[name].shape if name in theirs else "missing") != values.shape:
            wrong.append(f"{name} is {there} there and {values.shape} here")
    if wrong:
        more = f"; and {len(wrong) - 3} more" if len(wrong) > 3 else ""
        raise InputError(
            f"{source} does not fit these networks: {'; '.join(wrong[:3])}{more}. "
            "Use the same algo settings, on the same spaces."
        )
