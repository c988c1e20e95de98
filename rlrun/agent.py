"""A trained algorithm with all its networks, for a researcher to inspect."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlrun import algos
from rlrun.data.agents import CENTRAL
from rlrun.data.batches import Observation
from rlrun.data.columns import ACTOR
from rlrun.data.spec import Arrays
from rlrun.data.values import as_array
from rlrun.envs.task import Task
from rlrun.errors import InputError
from rlrun.formats.storage import under_prefix
from rlrun.nets.features import BatchFeatures
from rlrun.policy.inputs import is_batch, read_batch, read_one
from rlrun.policy.network import load_arrays
from rlrun.policy.policy import Policy
from rlrun.store import checkpoints
from rlrun.store.names import POLICY
from rlrun.store.policies import read_policy
from rlrun.system.process_state import torch_defaults
from rlrun.trees import Tree
from rlrun.workers.return_scale import reward_scale
from rlrun.workers.statistics import batch_features, load_statistics


class Agent:
    """A trained algorithm. Its own attributes can be read here too, as in `agent.critics`.

    `value` and `q` take one raw observation, for a float, or a batch, for an array. Each is seen as
    the first of an episode. It needs the keys of the actor and of the critic.
    """

    def __init__(
        self, algorithm: Any, policy: Policy, features: BatchFeatures, scale: float
    ) -> None:
        self.algorithm, self.policy, self._reward_scale = algorithm, policy, scale
        self._batch_features, spec = features, policy.spec
        # As if the actor saw all that a batch's observations are made from.
        needed = (x for x in spec.leaves if x.name in spec.sampled_depths and x.kind != "label")
        self._spec = replace(spec, leaves=tuple(replace(x, groups=(ACTOR,)) for x in needed))

    def value(self, observation: Any, mask: Any = None) -> Any:
        """Return the discounted return that the agent expects from this observation."""
        return self._estimate("state_value", observation, mask)

    def q(self, observation: Any, action: Any) -> Any:
        """Return the value of taking this action, which is given in the environment's terms."""
        spec, many = self.policy.spec.action, is_batch(self._spec, observation)
        try:
            given = spec.unnested(action) if spec.parts else [action]
            columns = {
                piece.name: np.asarray(as_array(values), float).reshape(
                    -1 if many else 1, piece.size
                )
                for piece, values in zip(spec.pieces, given, strict=True)
            }
            encoded = spec.from_columns(columns)
            choices = encoded[:, spec.floats :]
            if not np.isfinite(encoded).all() or ((choices < 0) | (choices >= spec.counts)).any():
                raise ValueError("it is not in the space")
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"The action {action!r:.80} does not fit: {error}.") from None
        return self._estimate("action_value", observation, None, torch.from_numpy(encoded))

    def __getattr__(self, name: str) -> Any:
        if name == "algorithm":  # It is being copied.
            raise AttributeError(name)
        return getattr(self.algorithm, name)

    @torch_defaults()
    def _estimate(self, method: str, given: Any, mask: Any, *action: torch.Tensor) -> Any:
        if any(leaf.name.startswith(CENTRAL) for leaf in self._spec.leaves):
            raise InputError(
                "This critic is central, so one agent's observation does not tell its value. "
                "agents.critic=own trains one that does."
            )
        many = is_batch(spec := self._spec, given)
        observation = self._features((read_batch if many else read_one)(spec, given, mask))
        if action and len(action[0]) != (count := len(next(iter(observation.values())))):
            raise InputError(f"There are {len(action[0])} actions for {count} observations.")
        try:
            with torch.no_grad():
                values = getattr(self.algorithm, method, _missing)(observation, *action)
        except NotImplementedError:
            raise InputError(f"{self.policy.config.algo.name} has no {method} method.") from None
        values = values.numpy() / self._reward_scale
        return values if many else float(values[0])

    def _features(self, columns: Arrays) -> Observation:
        spec, count = self._spec, len(next(iter(columns.values())))
        columns = columns | {"action": np.tile(spec.action.blank, (count, 1))}
        stacks = {k: columns[k][:, None].repeat(depth, axis=1) for k, depth in spec.depths.items()}
        return self._batch_features({k: torch.from_numpy(v) for k, v in stacks.items()})


def _missing(*_: Any) -> Any:
    raise NotImplementedError


def read_agent(run: Path, code: Tree, agent: str | None) -> Agent:
    checkpoint = checkpoints.newest_of(run)
    assert checkpoint.path is not None
    policy = read_policy(checkpoint.path / POLICY, code, agent)
    spec = checkpoint.spec.policy_of(agent)
    learned = spec.own(checkpoint.learner)
    algorithm = algos.build(config := policy.config.algo, spec, policy.config.seed)
    load_arrays(algorithm, under_prefix("algorithm", learned))
    is_scaled = getattr(config, "scale_rewards", False)
    scale = reward_scale(under_prefix("feed", learned)) if is_scaled else 1.0
    features = batch_features(Task(policy.config, spec), policy.network)
    load_statistics(features, learned)
    if features.critic:
        features.critic.fixed = features.actor.fixed
    return Agent(algorithm.eval(), policy, features, scale)
