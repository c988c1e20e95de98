"""Short episodes on which an export must give the policy's own actions."""

from numbers import Number
from typing import Any

import numpy as np

from rlrun.data.spec import MASK, Arrays
from rlrun.envs.batch import Rows
from rlrun.errors import RunError
from rlrun.export.deployed import Deployed
from rlrun.policy.examples import draw_inputs
from rlrun.policy.player import Player
from rlrun.policy.policy import Policy
from rlrun.state.contents import VALUES
from rlrun.state.snapshot import Snapshot

EPISODES, _FEWEST_STEPS, _MOST_STEPS = 64, 3, 10
_TOLERANCE, _IN_FLOAT32 = 1e-3, 1e-4  # Of an action, as a share of half its range.
_INPUT_TOLERANCE = 1e-3  # Of a normalized observation, in standard deviations.


class Trial:
    """Plays the policy, and keeps each step's `frames`, their `stacks` and its actions."""

    def __init__(self, policy: Policy) -> None:
        self._policy, spec, rng = policy, policy.spec, np.random.default_rng(0)
        player, taken = Player(policy.network, EPISODES), np.tile(spec.action.blank, (EPISODES, 1))
        self.frames, self.stacks, actions = list[Arrays](), list[Arrays](), []
        before = Snapshot(policy.network) if policy.network.has_users_code else None
        # Long enough for a stack to fill, and for its first frame to leave it.
        for step in range(min(_FEWEST_STEPS + max(spec.depths.values()), _MOST_STEPS)):
            frame = draw_inputs(
                spec, policy.examples, policy.network.features.normalizer, EPISODES, rng
            )
            if spec.mask:
                frame[MASK] = spec.action.read_mask(frame[MASK], (EPISODES,))
            player.see(Rows(np.arange(EPISODES), frame | {"action": taken}, not step, [0.0]))
            stacks = {name: player.seen[name].copy() for name in frame}
            self.stacks.append({k: x if spec.depths[k] > 1 else x[:, 0] for k, x in stacks.items()})
            self.frames.append(frame)
            actions.append(flat_actions(spec.action.to_columns(taken := player.act(None)).values()))
        self._actions = np.stack(actions)
        # What acting changes beside the carry. An object that is only noted down does no harm,
        # and if it is read again the trial shows that. A slow counter may not show.
        changes = (
            [(before.describe(x), before.current(x), x[1]) for x in before.changes()]
            if before
            else []
        )
        lasting = (name for name, now, key in changes if key == VALUES or isinstance(now, Number))
        self.own_state: str | None = next(lasting, None)
        self._changed = changes[0][0] if changes else None
        # An actor may not have declared its memory, but cannot use it without changing its carry.
        self.remembers = bool(
            policy.config.algo.has_memory or spec.prev_actions or player.carry.any()
        )

    def check(self, actions: np.ndarray, what: str, deployed: Deployed) -> None:
        """Refuse an export whose actions [steps, episodes, size] are not the policy's."""
        space = self._policy.spec.action
        is_whole = np.concatenate([[p.dtype[:5] != "float"] * p.size for p in space.pieces])
        limits = np.where(
            is_whole, 0, (_IN_FLOAT32 if deployed.in_float32 else _TOLERANCE) * space.scaling[1]
        )
        is_wrong = ~np.isclose(actions, self._actions, rtol=1e-6, atol=limits)
        # Rounding may tip a near tie between two choices, and then that episode goes its own way.
        wrong, tipped = is_wrong.any(axis=(0, 2)), is_wrong[..., is_whole].any(axis=(0, 2))
        is_off = wrong.sum() > min(1, tipped.sum())
        cause = self._lost_precision(deployed) if deployed.in_float32 else None
        # Choices that agree here say little about the next observation, if that is read wrongly.
        if cause and (is_off or is_whole.any()):
            raise RunError(f"{what} cannot match the policy, and was not kept. {cause}")
        if is_off:
            worst = np.nan_to_num(abs(actions - self._actions), nan=np.inf).max()
            raise RunError(
                f"{what} is wrong in {wrong.sum()} of {EPISODES} episodes, by up to {worst:.2g}, "
                f"and was not kept.{f' {stateful(self._changed)}' if self._changed else ''}"
            )

    def _lost_precision(self, deployed: Deployed) -> str | None:
        """Name the reading that float32 holds least exactly, if that matters to the network."""
        normalizer, leaves = (
            self._policy.network.features.normalizer,
            deployed.spec.seen("continuous"),
        )
        if normalizer is None:
            return None
        rows = [np.concatenate([frame[x.name] for frame in self.frames]) for x in leaves]
        values = np.concatenate([x.reshape(len(x), -1) for x in rows], axis=1, dtype="float64")
        rounded = values.astype("float32").astype("float64")
        errors = abs(normalizer.normalize(values) - normalizer.normalize(rounded)).max(axis=0)
        if errors[place := errors.argmax()] < _INPUT_TOLERANCE:
            return None
        name = [f"{x.name}[{index}]" for x in leaves for index in range(x.size)][place]
        mean, spread = float(normalizer.mean[place]), float(normalizer.variance[place].sqrt())
        return (
            f"{name} lies near {mean:.6g} and varies by only {spread:.2g}, where float32 has steps "
            f"of {np.spacing(np.float32(abs(mean))):.2g}. Subtract that offset in the environment "
            "and train again, or export to ONNX at the default precision."
        )


def flat_actions(pieces: Any) -> np.ndarray:
    """Put the pieces of a batch of actions side by side."""
    return np.concatenate([np.reshape(x, (EPISODES, -1)) for x in pieces], axis=1, dtype="float64")


def stateful(changed: str) -> str:
    return f"The actor changes {changed} as it acts, and an export remembers only its carry."
