"""Every setting of a run, with its default and its meaning. Algorithms add their own."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from rlrun.config.fields import Role, section, setting
from rlrun.system import usercode
from rlrun.trees import Tree

Strategy = Literal["future", "final", "episode", "next", "mixed"]
NO_ENV = "none"  # An offline run may do without.
_TASK = Role.TASK | Role.PLAYING
_HOW_RUN = Role.RESUMABLE | Role.INCIDENTAL  # How it is run or watched, not what it learns.
_ARITHMETIC = _HOW_RUN | Role.ARITHMETIC


@dataclass(frozen=True)
class AlgoConfig:
    name: str = setting(
        "auto",
        "As algo=NAME: sac, td3, ddpg, dqn, pqn, ppo, drq, bc, iql, distill, or FILE.py:NAME",
        Role.CODE,
    )
    lr: float = setting(3e-4, "Adam's learning rate", above=0)
    gamma: float = setting(0.99, "Discount", at_least=0, at_most=1)
    batch_size: int = setting(256, "Steps in one update", at_least=1)
    hidden: tuple[int, ...] = setting(
        (256, 256), "Widths of the hidden layers", Role.SHAPING, at_least=1, at_most=65_536
    )
    encoder: str | None = setting(None, "FILE.py:NAME or module:NAME of an encoder", Role.CODE)

    @property
    def has_memory(self) -> bool:
        """Whether the actor's carry takes part in choosing its most likely action."""
        return False

    @property
    def actions_seen(self) -> int:
        """How many of its last actions the policy is given."""
        return 0

    @property
    def has_users_code(self) -> bool:
        return usercode.is_code(self.name) or bool(self.encoder)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process cannot import a user's class by its module's name.
        return _rebuild, (None if usercode.is_code(self.name) else type(self), vars(self))


def _rebuild(schema: type[AlgoConfig] | None, values: Tree) -> AlgoConfig:
    return (schema or usercode.load(values["name"]).Config)(**values)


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
    prev_actions: int = setting(
        0, "How many of its last actions the policy sees", at_least=0, at_most=4096
    )

    @property
    def actions_seen(self) -> int:
        return self.prev_actions


@dataclass(frozen=True)
class ActorsConfig:
    count: int = setting(1, "Actor processes", at_least=1, at_most=4096)
    envs: int = setting(1, "Environments in each actor", at_least=1, at_most=131_072)
    steps: int = setting(50, "Steps of each environment in a round", at_least=1, at_most=1_000_000)
    lag: int = setting(
        1, "Rounds that actors may run ahead of the learner", at_least=0, at_most=1000
    )
    vectorize: bool | Literal["auto"] = setting(
        False, "Use a gymnasium id's vector entry point; auto: ALE's, if it fits", Role.PLAYING
    )
    reset_every: int = setting(
        5000, "A batched simulator's steps between seeded resets of it as a whole", at_least=1
    )
    timeout: float = setting(
        120.0, "Seconds in one environment step that count as hung", _HOW_RUN, above=0
    )


@dataclass(frozen=True)
class ReplayConfig:
    capacity: int = setting(1_000_000, "Steps kept; an episode's start counts as one", at_least=2)
    n_step: int | Literal["auto"] = setting(
        1,
        "Rewards summed before bootstrapping; auto: 1 or 3, by the actions and the endings",
        Role.OFF_POLICY,
        at_least=1,
        at_most=10_000,
    )
    sequence: int | None = setting(
        None,
        "Steps in a sampled sequence, for an algorithm with memory; 16 by default",
        Role.OFF_POLICY,
        at_least=1,
        at_most=1024,
    )
    burn_in: int | None = setting(
        None,
        "Steps before a sequence that only warm the memory; 8 by default",
        Role.OFF_POLICY,
        at_least=0,
        at_most=1024,
    )
    prioritized: bool = setting(False, "Sample steps in proportion to their error", Role.OFF_POLICY)
    alpha: float = setting(0.6, "Exponent of the priorities", at_least=0)
    beta: float = setting(0.4, "Importance exponent at the start; it ends at 1", at_least=0)
    her: Strategy | None = setting(
        None, "Hindsight goals: future, final, episode, next or mixed", Role.OFF_POLICY
    )
    her_goals: int = setting(4, "Relabelled goals for each real one", at_least=1)
    compress: bool = setting(False, "Keep images losslessly compressed")
    load: str | None = setting(
        None,
        "Experience to start on: a saved replay, a run, an npz or HDF5 file, or a Minari data set",
        Role.PATH | Role.DATA | Role.OFF_POLICY,
    )
    other_env: bool = setting(False, "Accept experience that another environment recorded")
    demo_fraction: float = setting(
        0.0,
        "Share of each batch from loaded rows, which then stay",
        Role.OFF_POLICY,
        at_least=0,
        below=1,
    )


@dataclass(frozen=True)
class ExploreConfig:
    noise: Literal["white", "pink", "auto"] = setting(
        "white", "Pink noise is correlated in time; auto: pink unless the rewards are dense"
    )
    bonus: float | Literal["auto"] = setting(
        0.0,
        "Weight of a bonus for novelty, such as 1; auto: 1 unless rewards are dense",
        at_least=0,
    )
    bonus_fraction: float = setting(
        0.75, "Fraction of the learning in which it falls to 0", above=0, at_most=1
    )


@dataclass(frozen=True)
class ObsConfig:
    actor: Literal["auto", "all"] | tuple[str, ...] = setting(
        "auto",
        "The keys that the policy sees; auto: all but privileged, privileged_state and critic",
        Role.SHAPING,
    )
    critic: Literal["all"] | tuple[str, ...] = setting(
        "all", "The keys that critics see", Role.SHAPING
    )
    normalize: bool = setting(
        True, "Normalize continuous parts by their running statistics", Role.SHAPING
    )
    normalize_images: bool = setting(
        False, "Normalize pixels too, which hides a still background", Role.SHAPING
    )
    normalize_flags: bool = setting(
        False, "Normalize 0/1 values too, and the integers that your encoder gets", Role.SHAPING
    )
    clip: float = setting(10.0, "Limit of a normalized value", Role.SHAPING, above=0)
    pixels: bool | Literal["both", "record"] = setting(
        False, "Rendered frames: true (alone), both (beside states) or record (stored, not learned)"
    )
    size: int = setting(84, "Side of a rendered or Atari frame", at_least=8, at_most=4096)
    camera: int | str | None = setting(None, "MuJoCo camera, by number or name")
    shadows: bool = setting(True, "Draw shadows in MuJoCo's frames; most of their cost")
    reflections: bool = setting(True, "Draw reflections in them")
    multisampling: bool = setting(True, "Smooth their edges")
    frame_stack: int | None = setting(
        None, "Observations stacked; 3 for pixels, or 1", at_least=1, at_most=4096
    )
    atari: bool = setting(
        False, "Atari preprocessing: no-ops, 4-frame skip, grey, resized", Role.TASK
    )


@dataclass(frozen=True)
class CostConfig:
    limit: float | None = setting(
        None, "The most that an episode's costs may sum to, on average", at_least=0
    )
    key: str = setting("cost", "The number in info that is a step's cost", Role.TEXT)
    rate: float = setting(15.0, "How fast the Lagrange multiplier adapts", Role.RESUMABLE, above=0)

    def is_kept_by(self, cost: float | None) -> bool:
        """Whether episodes with this mean cost keep the limit. Any do, if there is none."""
        return self.limit is None or (cost is not None and cost <= self.limit)


@dataclass(frozen=True)
class AgentsConfig:
    policies: dict[str, tuple[str | int, ...]] = setting(
        {}, "The agents of each policy, as {red:[a,b],blue:[c]}; by default, by equal spaces"
    )
    identify: bool | Literal["auto"] = setting(
        "auto", "Tell a shared policy which agent it plays; auto: except in self-play", Role.SHAPING
    )
    critic: Literal["auto", "state", "observations", "own"] = setting(
        "auto", "What critics see too: state, all observations, or only the agent's own"
    )


@dataclass(frozen=True)
class SelfPlayConfig:
    enabled: bool | Literal["auto"] = setting(
        "auto", "Play against earlier selves; auto: in a turn-based game of two", Role.PLAYING
    )
    share: float = setting(
        0.25, "Share of the environments whose opponent is from the pool", at_least=0, at_most=1
    )
    every: int = setting(50_000, "Steps between additions to the pool", at_least=1)
    size: int = setting(20, "Policies in the pool: the first, and the newest", at_least=1)

    @property
    def has_pool(self) -> bool:
        return self.enabled is True and self.share > 0

    def pool_games(self, envs: int) -> int:
        """Return how many of so many environments have an opponent from the pool."""
        return max(1, round(self.share * envs))


@dataclass(frozen=True)
class EvalConfig:
    enabled: bool = setting(True, "Evaluate at all")
    env: str | None = setting(
        None, "Another environment, for evaluations and GIFs", _TASK | Role.CODE
    )
    env_args: Tree = setting({}, "Other arguments over env_args, for the same", _TASK)
    task: Tree = setting(
        {},
        "Values that evaluations take in place of env_args, wrappers, reset_options, "
        "reward_weights or max_episode_steps",
        _TASK,
    )
    variants: dict[str, Tree] = setting(
        {}, "Further evaluations by name, each with arguments over those", _TASK
    )
    every: int = setting(10_000, "Steps between evaluations; 0 for the end only", at_least=0)
    episodes: int = setting(10, "Episodes in an evaluation", at_least=1, at_most=1_000_000)
    envs: int = setting(
        10, "The most episodes that it plays at once", Role.PLAYING, at_least=1, at_most=131_072
    )
    sample: bool = setting(False, "Sample actions in evaluations and videos", Role.PLAYING)
    metric: str = setting("eval/return", "The result that picks the best policy", Role.TEXT)
    minimize: bool = setting(False, "Take the lowest eval.metric as the best")
    stop_at: float | None = setting(None, "End the run at this mean return")
    stop_at_success: float | None = setting(None, "End it at this success rate", above=0, at_most=1)
    epsilon: float = setting(
        0.0, "Chance of a random action in evaluations and videos", _TASK, at_least=0, at_most=1
    )
    max_steps: int = setting(10_000, "Steps at which an endless episode is cut", _TASK, at_least=1)

    @property
    def has_own_task(self) -> bool:
        return bool(self.env or self.env_args or self.task)

    @property
    def has_target(self) -> bool:
        return self.stop_at is not None or self.stop_at_success is not None


@dataclass(frozen=True)
class CheckpointConfig:
    every: int = setting(50_000, "Steps between checkpoints; 0 for none by steps", at_least=0)
    seconds: float = setting(300.0, "Seconds after which one is taken anyway", above=0)
    keep: int = setting(2, "Checkpoints kept", at_least=1)


@dataclass(frozen=True)
class GifConfig:
    enabled: bool = setting(True, "Record GIFs")
    every: int = setting(100_000, "Steps between GIFs; 0 for the end only", at_least=0)
    width: int = setting(320, "Width in pixels", at_least=16, at_most=4096)
    seconds: float = setting(10.0, "Longest GIF", above=0)
    episodes: int = setting(
        1, "Episodes in a GIF, which share its seconds", at_least=1, at_most=1000
    )
    caption: bool = setting(False, "Show the step and the return below the picture")


@dataclass(frozen=True)
class LogConfig:
    info: dict[str, Literal["last", "sum", "mean", "max", "min"]] = setting(
        {}, "How a number in info is reduced over an episode: last, sum, mean, max or min"
    )


@dataclass(frozen=True)
class Config:
    env: str = setting(
        "CartPole-v1",
        "A gymnasium id, module:NAME, dmc/DOMAIN-TASK, envpool/ID or FILE.py:NAME",
        _TASK | Role.CODE | Role.RESUMABLE,
    )
    env_args: Tree = setting({}, "Keyword arguments of the environment", _TASK)
    wrappers: tuple[Tree, ...] = setting(
        (), "Applied in order, each as {_target_:NAME,ARGUMENT:VALUE}", _TASK | Role.RECIPES
    )
    reset_options: Tree = setting({}, "The options of every reset", _TASK)
    env_folder: str | None = setting(
        None, "Where the module of a module:NAME is", Role.PATH | Role.PLAYING | _HOW_RUN
    )
    env_package: str | None = setting(
        None,
        "The package that registers the id, if the script imported it",
        Role.TEXT | Role.PLAYING | _HOW_RUN,
    )
    env_index_arg: str | None = setting(
        None,
        "An argument that gets a number which no other live environment has",
        Role.TEXT | Role.PLAYING,
    )
    env_seed_arg: str | None = setting(
        "auto",
        "An argument that gets each environment's own seed; auto: seed, if reset ignores its own",
        Role.TEXT | Role.PLAYING,
    )
    env_gives_cost: bool = setting(
        False,
        "Its step returns six values, with a cost third; rlrun finds that out itself",
        Role.PLAYING | Role.INCIDENTAL,
    )
    env_exclusive: bool = setting(
        False, "Only one instance of the environment may live", Role.PLAYING
    )
    action_repeat: int = setting(1, "Simulator steps for each agent step", _TASK, at_least=1)
    max_episode_steps: int | None = setting(None, "Time limit, in agent steps", _TASK, at_least=1)
    action_bounds: tuple[float, float] | None = setting(
        None, "[low,high] that narrows Box actions", _TASK
    )
    reward_weights: tuple[float, ...] | None = setting(
        None, "Weights of a vector reward's parts", _TASK
    )
    reward_clip: float | None = setting(None, "Limit of rewards learned from", Role.TASK, above=0)
    preset: Literal["auto", "thorough", "none"] = setting(
        "auto",
        "auto: use tuned settings if any; thorough: more updates for each step; or none",
        Role.INCIDENTAL,
    )
    steps: int = setting(
        100_000, "Agent steps in all, rounded up to a whole round", Role.RESUMABLE, at_least=1
    )
    seed: int = setting(0, "Seed of all randomness", Role.PLAYING | Role.INCIDENTAL, at_least=0)
    run_dir: str | None = setting(
        None, "The run's folder; a new one under outputs/ by default", Role.PATH | Role.INCIDENTAL
    )
    init_from: str | None = setting(
        None, "A run whose weights and normalizer this one starts on", Role.PATH
    )
    runtime: Literal["processes", "inline", "ray"] = setting(
        "processes", "Where workers run: processes, inline or ray", _HOW_RUN
    )
    ray_address: str | None = setting(
        None, "The Ray cluster to join; a local one by default", Role.TEXT | _HOW_RUN
    )
    device: str = setting("auto", "The learner's: auto, cpu, cuda or cuda:N", _ARITHMETIC)
    threads: int | Literal["auto"] = setting(
        "auto", "The learner's threads, or auto", _ARITHMETIC, at_least=1, at_most=1024
    )
    compile: bool | Literal["auto"] = setting(
        "auto", "Compile the update, or graph it on a GPU: auto, true or false", _ARITHMETIC
    )
    max_restarts: int = setting(20, "Workers that one command may restart", _HOW_RUN, at_least=0)
    callbacks: tuple[Tree, ...] = setting(
        (), "Your own, each as FILE.py:NAME", Role.RECIPES | Role.RESUMABLE
    )
    trackers: tuple[Literal["tensorboard", "csv", "wandb", "mlflow"], ...] = setting(
        ("tensorboard",), "Any of tensorboard, csv, wandb and mlflow", _HOW_RUN
    )
    algo: AlgoConfig = section(AlgoConfig, Role.PLAYING)
    actors: ActorsConfig = section(ActorsConfig)
    replay: ReplayConfig = section(ReplayConfig)
    explore: ExploreConfig = section(ExploreConfig)
    obs: ObsConfig = section(ObsConfig, Role.PLAYING)
    cost: CostConfig = section(CostConfig, _TASK)
    agents: AgentsConfig = section(AgentsConfig, Role.PLAYING)
    self_play: SelfPlayConfig = section(SelfPlayConfig)
    eval: EvalConfig = section(EvalConfig, _HOW_RUN)
    checkpoint: CheckpointConfig = section(CheckpointConfig, _HOW_RUN)
    gif: GifConfig = section(GifConfig, _HOW_RUN)
    log: LogConfig = section(LogConfig, Role.PLAYING | Role.INCIDENTAL)
    vars: Tree = setting({}, "Values of your own, for ${vars.NAME} in other settings", _HOW_RUN)
    offline: bool = setting(
        False, "No actors: learn from replay.load alone; steps count updates", Role.OFF_POLICY
    )

    def retuned(self, values: Tree) -> "Config":
        """Return it with these values of the algorithm's, or itself if it has them already."""
        is_same = all(getattr(self.algo, name) == value for name, value in values.items())
        return self if is_same else replace(self, algo=replace(self.algo, **values))

    @property
    def has_env(self) -> bool:
        return not (self.offline and self.env == NO_ENV)

    @property
    def keeps_loaded_rows(self) -> bool:
        """Whether the loaded rows stay for the whole run, apart from those that actors collect."""
        return self.offline or self.replay.demo_fraction > 0

    @property
    def batch_draws(self) -> int:
        """The number of steps, or else of whole sequences, that are drawn for each batch."""
        return -(-self.algo.batch_size // (self.replay.sequence or 1))

    @property
    def demo_draws(self) -> int:
        """How many of those come from the loaded data set."""
        return round(self.batch_draws * (self.offline or self.replay.demo_fraction))

    @property
    def has_scarce_env(self) -> bool:
        """Whether the environments of another run would get in the way of this run's."""
        return bool(self.env_exclusive or self.env_index_arg)
