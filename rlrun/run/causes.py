"""The causes for which a run may not have learned, each with its evidence and a setting to try."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rlrun.config.schema import Config
from rlrun.run.state import RunState
from rlrun.store.metrics import Row, read_metrics

_FEW_UPDATES = 500
_LEAST_MOVEMENT = 0.05  # Adam moves a weight by about its learning rate at most, in one update.


@dataclass(frozen=True)
class Evidence:
    config: Config
    steps: int
    updates: int
    length: float  # Of its last episodes,
    returns: list[float]  # and the returns of all.
    last: Row  # The last value of each metric under train/,
    highest: Row  # and its highest.

    @classmethod
    def of(cls, state: RunState, last_episodes: list[Row]) -> "Evidence":
        returns, last, highest = [], Row(), Row()
        for row in read_metrics(state.folder.path):
            returns += [row["episode/return"]] if "episode/return" in row else []
            for key in (key for key in row if key.startswith("train/")):
                name = key.rpartition("/")[2]  # Several policies share their settings.
                last[name], highest[name] = row[key], max(row[key], highest.get(name, row[key]))
        now, length = state.progress, fmean(row["episode/length"] for row in last_episodes)
        return cls(state.config_at(now.step), now.step, now.updates, length, returns, last, highest)

    @property
    def has_hardly_moved(self) -> bool:
        # A short run may have logged its rate only once it had fallen.
        return max(self.highest.get("lr", 0), self.config.algo.lr) * self.updates < _LEAST_MOVEMENT

    def setting(self, name: str, otherwise: Any) -> Any:
        """Return a setting of the algorithm's, or `otherwise` if it has none by that name."""
        value = getattr(self.config.algo, name, None)
        return otherwise if value is None else value

    def seen(self, *names: str) -> str:
        """Spell the last values of those of these metrics that the run has."""
        found = [
            f"train/{name} ended at {self.last[name]:.3g}" for name in names if name in self.last
        ]
        return f", and {' and '.join(found)}" if found else ""


def likely_causes(run: Evidence) -> Iterator[str]:
    """Yield the causes that the evidence supports, the surest first."""
    rules = (_updates, _horizon, _exploration, _restraints, _rewards, _symptoms)
    yield from (cause for rule in rules for cause in rule(run))
    yield (
        "The environment may be wired wrongly, or the task may need more steps. Run `rlrun check` "
        f"with the same env, and then try steps={10 * run.config.steps}."
    )


def _updates(run: Evidence) -> Iterator[str]:
    lr, warmup = run.config.algo.lr, run.setting("warmup_steps", 0)
    few = f"There were only {run.updates:,} updates"
    if warmup >= 0.8 * run.steps:
        yield (
            f"The warm-up took {min(warmup / run.steps, 1):.0%} of the run. {few}. Try "
            f"algo.warmup_steps={run.steps // 10}, or more steps."
        )
    elif run.updates < _FEW_UPDATES and run.setting("updates_per_step", 1) < 0.1:
        yield f"{few} in {run.steps:,} steps. Try algo.updates_per_step=1."
    if lr < 1e-5 or (run.has_hardly_moved and run.updates >= _FEW_UPDATES):
        yield (
            f"The learning rate is too low. At algo.lr={lr:g}, {run.updates:,} updates move a "
            f"weight by about {lr * run.updates:.2g} at most. Try algo.lr=1e-3."
        )
    if lr >= 0.02:
        seen = run.seen("dormant", "saturated")
        yield f"The learning rate is too high. It is {lr:g}{seen}. Try algo.lr=1e-3."


def _horizon(run: Evidence) -> Iterator[str]:
    gamma = run.config.algo.gamma
    if (1 - gamma) * min(run.length / 2, 8) > 1:
        yield (
            f"The agent looks only {1 / (1 - gamma):.2g} steps ahead with algo.gamma={gamma:g}, in "
            f"episodes of {run.length:.0f}. Try algo.gamma=0.99."
        )


def _exploration(run: Evidence) -> Iterator[str]:
    random = "The policy stays too random"
    if (epsilon := run.last.get("epsilon", 0)) >= 0.5:
        key = "epsilon=0.05" if run.setting("epsilon", 1) >= 0.5 else "epsilon_fraction=0.2"
        yield f"{random}: {epsilon:.0%} of its last actions were drawn by chance. Try algo.{key}."
    if (bonus := run.setting("entropy_bonus", 0)) >= 0.2:
        seen = run.seen("entropy")
        yield f"{random}: algo.entropy_bonus is {bonus:g}{seen}. Try algo.entropy_bonus=0.01."
    if (target := run.setting("target_entropy", 0)) > 0.3 or run.last.get("temperature", 0) >= 5:
        fixed = not run.setting("learn_temperature", True)
        key = "learn_temperature=true" if fixed else "temperature=0.1"
        key = "target_entropy=-1" if target > 0.3 else key
        yield f"{random}: entropy outweighs the reward{run.seen('temperature')}. Try algo.{key}."
    noise, log_std = run.setting("noise_std", 0.2), run.setting("log_std", 0)
    if not 0.01 < noise <= 1:
        verdict = random if noise > 1 else "The policy hardly explores"
        yield f"{verdict}: algo.noise_std is {noise:g}. Try algo.noise_std=0.2."
    if not -3 < log_std < 1.5:
        verdict = random if log_std > 0 else "The policy hardly explores"
        seen = run.seen("entropy", "saturated")
        yield f"{verdict}: algo.log_std is {log_std:g}{seen}. Try algo.log_std=-0.5."


def _restraints(run: Evidence) -> Iterator[str]:
    config, tau, every = run.config, run.setting("tau", None), run.setting("target_every", 1)
    if tau and tau * run.updates / every < 3 and tau / every < 1e-3:
        key = "target_every=100 algo.tau=1" if hasattr(config.algo, "target_every") else "tau=0.01"
        yield (
            f"The target network caught up only {tau * run.updates / every:.2g} times, so values "
            f"reach no further than that many steps. Try algo.{key}."
        )
    if hasattr(config.algo, "warmup_steps") and config.replay.capacity < min(2000, run.steps / 5):
        yield (
            f"The replay holds only {config.replay.capacity:,} steps, so the networks forget the "
            "others. Try replay.capacity=1e6."
        )
    if (clip := run.setting("clip", 0.2)) < 0.02:
        seen = run.seen("clipped")
        yield f"The policy may hardly move: algo.clip is {clip:g}{seen}. Try algo.clip=0.2."
    if (limit := run.setting("max_grad_norm", 1)) < 1e-3:
        yield (
            f"Gradients are cut away: algo.max_grad_norm is {limit:g}{run.seen('grad_norm')}. "
            "Try algo.max_grad_norm=0.5."
        )
    if (decay := run.setting("weight_decay", 0)) >= 5:
        yield f"algo.weight_decay={decay:g} holds the weights at zero. Try algo.weight_decay=0.01."
    if min(config.algo.hidden, default=8) < 8:
        yield f"A layer has only {min(config.algo.hidden)} units. Try algo.hidden=[64,64]."
    if config.algo.batch_size < 8:
        yield f"Batches of {config.algo.batch_size} give noisy gradients. Try algo.batch_size=128."


def _rewards(run: Evidence) -> Iterator[str]:
    if min(run.returns) == max(run.returns):
        yield (
            f"All {len(run.returns):,} episodes returned {run.returns[0]:.4g}, so there was "
            "nothing to learn from. If the reward is sparse, try explore.bonus=1."
        )
        return
    size = fmean(map(abs, run.returns)) / run.length
    if not 1e-3 < size < 1e3 and not run.setting("scale_rewards", True):
        yield f"Rewards are about {size:.2g} a step, and not scaled. Try algo.scale_rewards=true."


def _symptoms(run: Evidence) -> Iterator[str]:
    config = run.config
    lower = f"Try algo.lr={min(config.algo.lr / 10, 1e-3):.2g}."
    predicted, observed = (run.last.get(f"{x}_return", 0) for x in ("predicted", "observed"))
    largest = max(map(abs, run.returns))
    if largest and predicted > max(*run.returns, observed) + largest:
        remedy = "Try algo.gamma=0.99." if config.algo.gamma > 0.999 else lower
        yield (
            f"The values have run away: they predict {predicted:.3g}, and no episode returned more "
            f"than {max(run.returns):.3g}. {remedy}"
        )
    if not config.obs.normalize:
        seen = run.seen("dormant")
        yield f"Observations are not normalized{seen}. Try obs.normalize=true."
    if config.algo.lr >= 0.02:  # These are then the evidence for that cause.
        return
    if (kl := run.highest.get("kl", 0)) > 0.2:
        yield f"The policy moves too far in a round: train/kl reached {kl:.2g}. {lower}"
    if (dormant := run.last.get("dormant", 0)) > 0.8:
        yield f"{dormant:.0%} of the networks' units are dormant. {lower}"
    if (saturated := run.last.get("saturated", 0)) > 0.9:
        yield f"{saturated:.0%} of the actions lie at their bounds, where they are stuck. {lower}"
