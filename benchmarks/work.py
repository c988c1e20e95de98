"""The rows of the speed benchmark: work that rlrun and its peers do alike."""

from typing import Any, NamedTuple


class Work(NamedTuple):
    env: str
    algo: str
    width: int  # Of each hidden layer.
    batch: int
    steps: int  # Enough for rlrun to run for some seconds.
    envs: int = 1
    rollout: int = 0
    epochs: int = 0
    warmup: int = 200
    layers: int = 2
    vectorized: bool = False  # rlrun takes the id's vector entry point, which SB3 and SBX cannot.
    by_cpu_time: bool = False  # Its steps are counted for each second of CPU time, on any core.

    @property
    def cycle_steps(self) -> int:
        """Those that a peer collects before it learns again."""
        return self.envs * self.rollout or 1

    @property
    def untimed_steps(self) -> int:
        return 2 * self.envs * self.rollout or self.warmup + 50

    @property
    def peers(self) -> list[str]:
        """RLtools has no discrete actions. rejax has no MuJoCo, on which PPO spends most time."""
        if self.by_cpu_time:
            return ["pufferlib"]
        is_discrete = "CartPole" in self.env
        others = ["rltools"] * (not is_discrete) + ["rejax"] * (is_discrete or self.algo != "ppo")
        return ["sb3", "sbx", *others]

    @property
    def hidden(self) -> str:
        return "×".join([str(self.width)] * self.layers)

    def describe(self) -> str:
        epochs = f"{self.epochs} epoch{'s' * (self.epochs > 1)}"
        rounds = f", {self.envs:,} × {self.rollout} steps, {epochs}" if self.epochs else ""
        return (
            f"{self.env}, {self.hidden}, batch {self.batch:,}{rounds}"
            + ", `actors.vectorize=true`" * self.vectorized
            + ", in steps a CPU-second" * self.by_cpu_time
        )

    def settings(self) -> dict[str, Any]:
        """For rlrun.train. The lag, and off-policy the round length, stay at their defaults."""
        algo = {"name": self.algo, "hidden": [self.width] * self.layers, "batch_size": self.batch}
        algo |= {"epochs": self.epochs} if self.algo == "ppo" else {"warmup_steps": self.warmup}
        rounds = {"count": 2, "envs": self.envs // 2, "steps": self.rollout} if self.rollout else {}
        if self.vectorized:
            rounds |= {"count": 1, "envs": self.envs, "vectorize": True}
        quiet = {"eval.every": 0, "eval.episodes": 1, "checkpoint.every": 0, "gif.enabled": False}
        own = {
            "env": self.env,
            "steps": self.steps,
            "preset": "none",
            "compile": True,
            "device": "cpu",
        }
        return own | {"algo": algo, "actors": rounds} | quiet


WORK = {
    "sac-large": Work("HalfCheetah-v5", "sac", 256, 256, 3_000, warmup=300),
    "sac-small": Work("Pendulum-v1", "sac", 64, 64, 60_000),
    "dqn-small": Work("CartPole-v1", "dqn", 64, 64, 150_000),
    "ppo-cartpole": Work("CartPole-v1", "ppo", 64, 512, 800_000, envs=16, rollout=128, epochs=4),
    "ppo-cartpole-vectorized": Work(
        "CartPole-v1", "ppo", 64, 512, 1_500_000, envs=16, rollout=128, epochs=4, vectorized=True
    ),
    "ppo-vector": Work(
        "CartPole-v1", "ppo", 64, 512, 3_000_000, envs=256, rollout=32, epochs=4, vectorized=True
    ),
    "ppo-wide": Work(
        "CartPole-v1",
        "ppo",
        128,
        8192,
        12_000_000,
        1024,
        64,
        epochs=1,
        layers=1,
        vectorized=True,
        by_cpu_time=True,
    ),
    "ppo-cheetah": Work("HalfCheetah-v5", "ppo", 64, 64, 220_000, envs=8, rollout=256, epochs=10),
}
