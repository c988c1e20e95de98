"""A trained policy, and the file that holds it."""

from typing import Any, NamedTuple

import numpy as np

from rlrun.config.fields import Role, select
from rlrun.config.schema import Config
from rlrun.data.agents import IDENTITY
from rlrun.data.spec import Arrays, Spec
from rlrun.data.values import freeze
from rlrun.envs.batch import Rows
from rlrun.errors import InputError
from rlrun.formats import storage
from rlrun.policy.inputs import read_batch, read_one
from rlrun.policy.network import PolicyNetwork, load_arrays
from rlrun.policy.player import Player
from rlrun.state.module_state import without_empty_state
from rlrun.trees import nest, to_tree

_ONLY = np.zeros(1, int)


class Policy:
    """A trained policy. Raw observations go in, and actions come out ready for `env.step`."""

    def __init__(self, config: Config, network: PolicyNetwork, step: int = 0) -> None:
        self.config, self.network, self.spec, self.step = config, network, network.spec, step
        self.examples: Arrays = {}  # A few observations from its training, if its file has them.
        self._player = Player(network, 1)
        self._batch: tuple[Player, np.ndarray] | None = None  # With its last actions.
        self._rng = np.random.default_rng()
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Start an episode: forget the recurrent state, frame stack and previous actions."""
        self._opens, self._action = True, self.spec.action.blank[None]
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(
        self, observation: Any, mask: Any = None, *, pixels: Any = None, sample: bool = False
    ) -> Any:
        """Return the action for one observation: the most likely one, unless asked to `sample`.

        `mask` is the action mask, unless the observation holds it. `pixels` is the frame, if
        trained with obs.pixels=both.
        """
        columns = read_one(self.spec, observation, mask, pixels) | {"action": self._action}
        self._player.see(Rows(_ONLY, columns, self._opens, [0.0]))
        self._opens, self._action = False, self._player.act(self._rng if sample else None)
        return self.spec.action.decode(self._action)[0]

    def act_batch(
        self,
        observations: Any,
        masks: Any = None,
        *,
        pixels: Any = None,
        sample: bool = False,
        starts: Any = None,
    ) -> Any:
        """Return stacked actions, for a list of observations or for stacked ones.

        A policy that remembers takes each row for an episode that goes on from the call before. It
        needs `starts`: a flag for each row, or for all, that says where one begins instead.
        """
        spec, columns = self.spec, read_batch(self.spec, observations, masks, pixels)
        count = len(next(iter(columns.values())))
        if starts is None and (
            self.config.algo.has_memory or max(spec.depths.values()) > 1 or spec.prev_actions
        ):
            raise InputError("This policy remembers, so pass starts=: which rows begin an episode.")
        if np.shape(opens := np.asarray(True if starts is None else starts, bool)) not in (
            (),
            (count,),
        ):
            raise InputError(f"starts should be one flag, or {count}.")
        if not self._batch or len(self._batch[1]) != count:
            if not opens.all():
                raise InputError("Every row must start an episode, in a batch of a new size.")
            self._batch = Player(self.network, count), np.tile(spec.action.blank, (count, 1))
        (player, previous), opens = self._batch, np.broadcast_to(opens, count)
        previous[opens] = spec.action.blank
        rows = Rows(np.arange(count), columns | {"action": previous}, False, [0.0])
        player.see(rows.select(~opens, 0))
        player.see(rows.select(opens, 0)._replace(opens=True))
        previous[...] = player.act(self._rng if sample else None)
        return spec.action.to_array(previous)


class StoredPolicy(NamedTuple):
    """What a policy's file holds. With several agents, that is every one's policy."""

    config: Config
    spec: Spec
    weights: Arrays
    step: int
    examples: Arrays

    def of(self, agent: str | None = None) -> Policy:
        """Return this agent's policy. It may be left out if all agents act alike."""
        spec, seat = self.spec.policy_of(agent), None
        if IDENTITY in spec.fields and spec.agents:
            if agent is None:
                raise self.spec.unknown_agent(agent)
            seat = spec.agents.index(agent)
        network = PolicyNetwork(self.config, spec, seat=seat)
        load_arrays(network, spec.own(self.weights))
        policy = Policy(self.config, network, self.step)
        policy.examples = spec.own(self.examples)
        return policy


def encode_policy(
    config: Config, spec: Spec, weights: Arrays, step: int, examples: Arrays | None = None
) -> bytes:
    """Return a policy's file. Where and how it was trained stay out of it."""
    header = {"config": nest(select(config, Role.PLAYING)), "spec": spec, "step": step}
    kept = freeze(dict(sorted((examples or {}).items())), "The observations")
    return storage.encode(
        "policy", without_empty_state(weights), to_tree(header | {"examples": kept})
    )
