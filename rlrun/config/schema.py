"""Every setting of a run, with its default and its meaning. Algorithms add their own."""

from dataclasses import dataclass
from typing import Any, Literal

from rlrun.config.fields import setting
from rlrun.core import userfiles

Strategy = Literal["future", "final", "episode", "next", "mixed"]


@dataclass(frozen=True)
class AlgoConfig:
    name: str = setting("auto", "sac, td3, ddpg, dqn, ppo, drq or FILE.py:NAME; set by algo=NAME")
    lr: float = setting(3e-4, "Adam's learning rate", above=0)
    gamma: float = setting(0.99, "Discount", at_least=0, at_most=1)
    batch_size: int = setting(256, "Steps in one update", at_least=1)
    hidden: tuple[int, ...] = setting((256, 256), "Widths of the hidden layers", at_least=1)
    encoder: str | None = setting(None, "FILE.py:NAME of your own observation encoder")

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process cannot import a class from a user's file by its module's name.
        return _rebuild, (None if userfiles.split(self.name) else type(self), vars(self))


def _rebuild(schema: type[AlgoConfig] | None, values: dict[str, Any]) -> AlgoConfig:
    return (schema or userfiles.load(values["name"]).Config)(**values)


@dataclass(frozen=True)
class OffPolicyConfig(AlgoConfig):
    """The settings of an algorithm that learns from batches of the replay."""

    updates_per_step: float = setting(1.0, "Updates for each step; may be a fraction", above=0)
    warmup_steps: int = setting(1000, "Steps of random actions before any update", at_least=0)


@dataclass(frozen=True)
class OnPolicyConfig(AlgoConfig):
    """The settings of an algorithm that learns from each round's rollout, then drops it."""

    epochs: int = setting(10, "Passes over each rollout", at_least=1)
    scale_rewards: bool = setting(True, "Divide rewards by the std of the discounted return")
    prev_actions: int = setting(0, "How many of its last actions the policy sees", at_least=0)


@dataclass(frozen=True)
class ActorsConfig:
    count: int = setting(1, "Actor processes", at_least=1)
    envs: int = setting(1, "Environments in each actor", at_least=1)
    steps: int = setting(50, "Steps of each environment in a round", at_least=1)
    lag: int = setting(1, "Rounds that actors may run ahead of the learner", at_least=0)
    timeout: float = setting(120.0, "Seconds in one environment step that count as hung", above=0)


@dataclass(frozen=True)
class ReplayConfig:
    capacity: int = setting(1_000_000, "Steps kept; an episode's start counts as one", at_least=2)
    n_step: int = setting(1, "Rewards summed before bootstrapping", at_least=1)
    prioritized: bool = setting(False, "Sample steps in proportion to their error")
    alpha: float = setting(0.6, "Exponent of the priorities", at_least=0)
    beta: float = setting(0.4, "Importance exponent at the start; it ends at 1", at_least=0)
    her: Strategy | None = setting(None, "Hindsight goals: future, final, episode, next or mixed")
    her_goals: int = setting(4, "Relabelled goals for each real one", at_least=1)
    compress: bool = setting(False, "Keep images losslessly compressed")
    load: str | None = setting(None, "A saved replay or a run, whose experience this run starts on")


@dataclass(frozen=True)
class ObsConfig:
    normalize: bool = setting(True, "Normalize continuous parts by their running statistics")
    clip: float = setting(10.0, "Limit of a normalized value", above=0)
    pixels: bool | Literal["both", "record"] = setting(
        False, "Rendered frames: true (alone), both (beside states) or record (stored, not learned)"
    )
    size: int = setting(84, "Side of a rendered or Atari frame", at_least=8)
    camera: int | str | None = setting(None, "MuJoCo camera, by number or name")
    frame_stack: int | None = setting(None, "Observations stacked; 3 for pixels, or 1", at_least=1)
    atari: bool = setting(False, "Atari preprocessing: no-ops, 4-frame skip, grey, resized")


@dataclass(frozen=True)
class EvalConfig:
    every: int = setting(10_000, "Steps between evaluations; 0 for the end only", at_least=0)
    episodes: int = setting(10, "Episodes in an evaluation", at_least=1)
    stop_at: float | None = setting(None, "End the run at this mean return")
    stop_at_success: float | None = setting(None, "End it at this success rate", above=0, at_most=1)
    max_steps: int = setting(10_000, "Steps at which an endless episode is cut", at_least=1)


@dataclass(frozen=True)
class CheckpointConfig:
    every: int = setting(50_000, "Steps between checkpoints; 0 for none by steps", at_least=0)
    seconds: float = setting(300.0, "Seconds after which one is taken anyway", above=0)
    keep: int = setting(2, "Checkpoints kept", at_least=1)


@dataclass(frozen=True)
class GifConfig:
    enabled: bool = setting(True, "Record GIFs")
    every: int = setting(100_000, "Steps between GIFs; 0 for the end only", at_least=0)
    width: int = setting(320, "Width in pixels", at_least=16)
    seconds: float = setting(10.0, "Longest GIF", above=0)


@dataclass(frozen=True)
class Config:
    env: str = setting("CartPole-v1", "A gymnasium id, module:Id, dmc/DOMAIN-TASK or FILE.py:NAME")
    env_args: dict[str, Any] = setting({}, "Keyword arguments of the environment")
    env_folder: str | None = setting(None, "Where the module of module:Id is; found at the start")
    action_repeat: int = setting(1, "Simulator steps for each agent step", at_least=1)
    max_episode_steps: int | None = setting(None, "Time limit, in agent steps", at_least=1)
    action_bounds: tuple[float, float] | None = setting(None, "[low,high] that narrows Box actions")
    reward_weights: tuple[float, ...] | None = setting(None, "Weights of a vector reward's parts")
    reward_clip: float | None = setting(None, "Limit of the rewards learned from", above=0)
    preset: Literal["auto", "none"] = setting("auto", "auto: use tuned settings if any; or none")
    steps: int = setting(100_000, "Agent steps in all, rounded up to a whole round", at_least=1)
    seed: int = setting(0, "Seed of every random stream", at_least=0)
    run_dir: str | None = setting(None, "The run's folder; a new one under outputs/ by default")
    init_from: str | None = setting(None, "A run whose weights and normalizer this one starts on")
    runtime: Literal["processes", "inline", "ray"] = setting(
        "processes", "Where workers run: processes, inline or ray"
    )
    ray_address: str | None = setting(None, "The Ray cluster to join; a local one by default")
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "The learner's: auto, cpu or cuda")
    threads: int | Literal["auto"] = setting("auto", "The learner's threads, or auto", at_least=1)
    compile: bool | Literal["auto"] = setting("auto", "Compile the update: auto, true or false")
    max_restarts: int = setting(20, "Workers that one command may restart", at_least=0)
    algo: AlgoConfig = AlgoConfig()
    actors: ActorsConfig = ActorsConfig()
    replay: ReplayConfig = ReplayConfig()
    obs: ObsConfig = ObsConfig()
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    gif: GifConfig = GifConfig()
