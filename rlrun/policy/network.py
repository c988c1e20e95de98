"""An algorithm's actor behind its normalizer, and the weights of any module as plain arrays."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from rlrun import algos
from rlrun.config.schema import Config
from rlrun.data.agents import IDENTITY
from rlrun.data.spec import PYTHON_STATE, Arrays, Spec
from rlrun.errors import InputError
from rlrun.nets.features import Features
from rlrun.nets.noise import Noise
from rlrun.state.module_state import follow, state_of
from rlrun.system.process_state import torch_defaults


class PolicyNetwork(nn.Module):
    """Maps raw observations to an algorithm's actions."""

    @torch_defaults()
    def __init__(
        self,
        config: Config,
        spec: Spec,
        actor: nn.Module | None = None,
        device: torch.device | None = None,
        seat: int | None = None,
    ) -> None:
        """Build the network.

        A given `actor` belongs to a new algorithm, and will go on to learn. With a `seat`, a
        shared policy plays that one of its agents, and need not be told which.
        """
        super().__init__()
        self.spec, self.features = spec, Features(spec, config.obs, bool(config.algo.encoder))
        self.has_users_code = config.algo.has_users_code
        if actor is None:
            actor = (
                algos.build(config.algo, spec, config.seed, device)
                .actor.eval()
                .requires_grad_(False)
            )
        if seat is not None:
            self.features.fixed = {IDENTITY: (spec.frame_stack, seat)}
            self.spec = replace(spec, leaves=tuple(x for x in spec.leaves if x.name != IDENTITY))
        self.actor = actor
        self.carry_size: int = getattr(self.actor, "carry_size", 0)
        follow(self.to(device) if device else self, self.has_users_code, only_acts=True)

    def forward(self, raw: dict[str, Tensor], noise: Noise | None, carry: Tensor) -> Any:
        return self.actor(self.features(raw), noise, carry)


def to_arrays(module: nn.Module) -> Arrays:
    return state_of(module).read()


def load_arrays(module: nn.Module, arrays: Arrays) -> None:
    state_of(module).load(arrays)


def check_shapes(source: str, ours: Arrays, theirs: Arrays) -> None:
    wrong = []
    for name, values in ours.items():
        if name.endswith(PYTHON_STATE):  # Its length varies.
            continue
        if (there := theirs[name].shape if name in theirs else "missing") != values.shape:
            wrong.append(f"{name} is {there} there and {values.shape} here")
    if wrong:
        more = f"; and {len(wrong) - 3} more" if len(wrong) > 3 else ""
        raise InputError(
            f"{source} does not fit these networks: {'; '.join(wrong[:3])}{more}. "
            "Use the same algo settings, on the same spaces."
        )
