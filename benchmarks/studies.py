"""The studies that rlrun and Stable-Baselines3 both make."""

from typing import Any, NamedTuple

TRIALS, EVALUATIONS, EPISODES, WIDTH = 24, 5, 5, 64


class Span(NamedTuple):
    key: str  # rlrun's.
    low: float
    high: float

    @property
    def override(self) -> str:
        return f"{self.key}=tag(log,interval({self.low},{self.high}))"


class Race(NamedTuple):
    env: str
    algo: str
    steps: int
    settings: str
    peer_settings: dict[str, Any]
    space: dict[str, Span]  # By the peer's names.
    envs: int = 1


_SHARED = {"learning_rate": Span("algo.lr", 1e-4, 1e-2), "gamma": Span("algo.gamma", 0.9, 0.999)}
RACES = {
    "sac": Race(
        "Pendulum-v1",
        "sac",
        7500,
        "algo.batch_size=64",
        {"batch_size": 64, "learning_starts": 1000, "train_freq": 1, "gradient_steps": 1},
        _SHARED | {"tau": Span("algo.tau", 0.003, 0.1)},
    ),
    "ppo": Race(
        "InvertedDoublePendulum-v5",
        "ppo",
        102_400,
        "algo.batch_size=128 actors.count=1 actors.envs=16",
        {"batch_size": 128, "n_steps": 128, "n_epochs": 10},
        _SHARED | {"clip_range": Span("algo.clip", 0.1, 0.4)},
        envs=16,
    ),
}
