"""A trained policy as a frozen module, for an algorithm that learns from its actions."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from rlrun.data.batches import Observation, raw
from rlrun.data.spec import Spec
from rlrun.errors import InputError
from rlrun.store.folder import PathLike, policy_file
from rlrun.store.policies import read_policy
from rlrun.system.usercode import is_code


class Teacher(nn.Module):
    """Gives a policy's most likely actions for a batch's observations, in an algorithm's terms.

    It takes the raw observations and applies its own statistics. `spec` is the student's.
    """

    def __init__(self, run: PathLike, spec: Spec) -> None:
        super().__init__()
        policy = read_policy(policy_file(run))
        algo = policy.config.algo
        # A user's actor may keep a carry without having declared its memory.
        if algo.has_memory or (is_code(algo.name) and policy.network.carry_size):
            raise InputError(f"The teacher {run} has memory, which single steps cannot give it.")
        own = policy.spec
        # It may look less far back than its student does.
        offered = replace(
            spec,
            leaves=tuple(replace(leaf, groups=(own.group,)) for leaf in spec.leaves),
            frame_stack=min(spec.frame_stack, own.frame_stack),
            prev_actions=min(spec.prev_actions, own.prev_actions),
        )
        if found := own.at_any_precision().acting_differences(offered.at_any_precision()):
            raise InputError(f"The teacher {run} does not fit this environment: {found}.")
        self.features, self.actor = policy.network.features, policy.network.actor
        self._depths, self._carry_size = own.depths, policy.network.carry_size
        self.eval()

    def train(self, mode: bool = True) -> "Teacher":
        return super().train(False)

    @torch.no_grad()
    def forward(self, observation: Observation) -> Tensor:
        given = raw(observation)
        seen = self.features({name: given[name][:, -n:] for name, n in self._depths.items()})
        some = next(iter(seen.values()))
        action, _ = self.actor(
            seen, None, torch.zeros(len(some), self._carry_size, device=some.device)
        )
        return action
