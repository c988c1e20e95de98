"""Bringing what an earlier version stored up to date, in memory, one version at a time."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from rlrun.data.scaling import is_constant, standard_scale
from rlrun.data.spec import Arrays
from rlrun.errors import DamagedFileError, InputError
from rlrun.trees import Tree, flatten, merge

_FIRST_ALGORITHMS = ("sac", "td3", "ddpg", "drq", "dqn", "ppo")
_SCHEDULE_KEYS = {"anneal_lr", "lr_schedule"}
# Any of these sets of keys shows that an algorithm is built in, or derives from one that is.
_KEYS_OF_BUILT_INS = (
    {"activation", "lr_schedule"},
    {"residual", "weight_decay"},
    {"dueling", "head_target"},
    {"normalize_advantages", "value_weight", "memory_size"},
)


class Migration(NamedTuple):
    """The changes that lead from one format version to the next."""

    # Of a run or a policy. A new key gets the value that does what was done without it.
    settings: Callable[[Tree], Tree]
    # Of a checkpoint, given its settings.
    state: Callable[[Arrays, Tree], Arrays]
    # Of these settings, the keys whose default or preset changed.
    # The command that began an old run keeps its values.
    new_defaults: Callable[[Tree], Iterable[str]]
    # Of a policy, a checkpoint or a normalizer: the arrays of their networks.
    weights: Callable[[Arrays], Arrays] = lambda arrays: arrays
    # Upgrades the header of a checkpoint.
    header: Callable[[Tree], Tree] = lambda header: header


def _settings_of_2(settings: Tree) -> Tree:
    is_drq = settings["algo"]["name"] == "drq"  # It took no notice of its target_noise.
    return merge(settings, {"vars": {}}, {"algo": {"target_noise": None}} if is_drq else {})


def _state_of_2(arrays: Arrays, settings: Tree) -> Arrays:
    unused = ("learner/algorithm/target_head.",) if settings["algo"]["name"] == "drq" else ()
    return {name: array for name, array in arrays.items() if not name.startswith(unused)}


def _settings_of_3(settings: Tree) -> Tree:
    actors = {"vectorize": False, "reset_every": 5000}
    env = {"env_package": None, "env_index_arg": None, "env_exclusive": False}
    return merge(settings, env, {"actors": actors, "eval": {"envs": 1, "epsilon": 0.0}})


def _state_of_3(arrays: Arrays, settings: Tree) -> Arrays:
    """Join an actor's actions, which were stored round by round, and give it no surplus."""
    arrays = dict(arrays)
    for name in [name for name in arrays if re.fullmatch(r"actor\d+/actions", name)]:
        if arrays[name].size:
            arrays[name] = np.concatenate(list(arrays[name]))
        arrays[name.replace("actions", "surplus")] = np.array(0)
        arrays[name.replace("actions", "witnesses")] = np.frombuffer(b"[]", "uint8")
    return arrays


def _settings_of_4(settings: Tree) -> Tree:
    added: Tree = {"wrappers": [], "reset_options": {}, "callbacks": [], "log": {"info": {}}}
    added |= {"eval": {"enabled": True, "env": None, "env_args": {}, "variants": {}}}
    added |= {"trackers": ["tensorboard"], "gif": {"episodes": 1, "caption": False}}
    # A user's algorithm has these only if it derives from ours, whose defaults they are.
    if (name := settings["algo"]["name"]) in _FIRST_ALGORITHMS:
        added["algo"] = {"activation": "tanh" if name == "ppo" else "relu", "lr_schedule": None}
    return merge(settings, added)


def _defaults_of_4(settings: Tree) -> list[str]:
    """List the keys of a user's subclass, since it got none of its base's presets before."""
    tuned = ("algo.", "actors.", "replay.", "obs.", "eval.", "steps")
    is_users = not settings["algo"]["name"].isidentifier()
    return [k for k in flatten(settings) if is_users and k.startswith(tuned) and k != "algo.name"]


def _settings_of_5(settings: Tree) -> Tree:
    obs = {"normalize_images": False, "shadows": True, "reflections": True, "multisampling": True}
    # A user's algorithm has these only if it derives from ours, whose defaults they are.
    algo = {}
    if (name := settings["algo"]["name"]) in _FIRST_ALGORITHMS:
        algo = {"grids": False, "small_kernels": False}
        algo |= {} if name == "ppo" else {"scale_rewards": False}
    return merge(settings, {"obs": obs, "algo": algo})


def _defaults_of_5(settings: Tree) -> list[str]:
    """List the keys that changed with SAC's preset for any environment and PPO's for Atari."""
    is_sac = "target_entropy" in settings["algo"]
    has_new_preset = is_sac or re.search("ALE/|NoFrameskip-v", settings["env"])
    tuned = ("algo.", "actors.", "replay.", "obs.") if has_new_preset else ()
    return [
        "algo.grids",
        *(k for k in flatten(settings) if k.startswith(tuned) and k != "algo.name"),
    ]


def _settings_of_6(settings: Tree) -> Tree:
    return merge(settings, {"offline": False, "replay": {"demo_fraction": 0.0}})


def _settings_of_7(settings: Tree) -> Tree:
    added: Tree = {
        "eval": {"task": {}, "sample": False, "metric": "eval/return", "minimize": False}
    }
    added |= {"obs": {"normalize_flags": True, "actor": "all", "critic": "all"}}
    added |= {"replay": {"other_env": False, "sequence": None, "burn_in": None}}
    added |= {"cost": {"limit": None, "key": "cost", "rate": 15.0}, "env_gives_cost": False}
    added |= {"agents": {"policies": {}, "identify": "auto", "critic": "auto"}}
    added |= {"self_play": {"enabled": "auto", "share": 0.25, "every": 50_000, "size": 20}}
    added |= {"explore": {"noise": "white", "bonus": 0.0, "bonus_fraction": 0.75}}
    algo = dict(settings["algo"])
    if {"residual", "weight_decay"} <= algo.keys() and _SCHEDULE_KEYS & algo.keys():
        memory = {"recurrent": False, "memory_size": 64, "memory_lr_share": 0.3, "prev_actions": 0}
        algo = memory | algo
    if {"target_entropy", "learn_temperature", "critic_hidden", "residual"} <= algo.keys():
        algo = {"predict_change": False} | algo  # SAC, or a subclass.
    if algo.get("name") == "ppo":  # A subclass gains these from its Config.
        algo = {"desired_kl": None, "symmetry": False} | algo
    if any(keys <= algo.keys() for keys in _KEYS_OF_BUILT_INS) and _SCHEDULE_KEYS & algo.keys():
        implied = _lr_schedule_of(algo, algo.pop("anneal_lr", False))
        algo["lr_schedule"] = algo.get("lr_schedule") or implied
    return merge(settings | {"algo": algo}, added, {"env_seed_arg": None})


def _lr_schedule_of(algo: Tree, anneal_lr: bool) -> str:
    """Return the schedule that `anneal_lr` stood for, which was a cosine for BC and IQL."""
    is_bc = {"residual", "small_kernels"} <= algo.keys() and "scale_rewards" not in algo
    return "constant" if not anneal_lr else "cosine" if is_bc or "expectile" in algo else "linear"


def upgrade_value(key: str, value: Any, settings: Tree) -> tuple[str, Any]:
    """Return today's form of one value, as a study or a list of changes holds it."""
    if key != "algo.anneal_lr" or "anneal_lr" in settings["algo"]:  # A user's class may have it.
        return key, value
    flags = (text.strip().lower() == "true" for text in str(value).split(","))
    return "algo.lr_schedule", ",".join(_lr_schedule_of(settings["algo"], x) for x in flags)


def _state_of_7(arrays: Arrays, settings: Tree) -> Arrays:
    actors = (name.partition("/")[0] for name in arrays if re.fullmatch(r"actor\d+/heads", name))
    return arrays | {f"{actor}/is_noise_white": np.array(True) for actor in actors}


def _defaults_of_7(settings: Tree) -> list[str]:
    """List those of every run, and all that the presets of SAC, DrQ, DQN and PQN may set."""
    is_changed = {"epsilon_fraction", "target_entropy", "final_noise_std"} & settings["algo"].keys()
    tuned = ("algo.", "actors.", "replay.", "obs.normalize_images") if is_changed else ()
    own = [key for key in flatten(settings) if key.startswith(tuned) and key != "algo.name"]
    explored = ["explore.noise", "explore.bonus", "algo.warmup_steps", "replay.n_step"]
    return ["obs.normalize_flags", "obs.actor", "env_seed_arg", *explored, *own]


def _weights_of_7(arrays: Arrays) -> Arrays:
    """Mend the scale of observations that had never varied, which was 1e8."""
    arrays = dict(arrays)
    for name in arrays:
        if re.fullmatch(r"((.*/)?features[./]normalizer\.)?scale", name):
            mean, variance = (arrays[name.removesuffix("scale") + k] for k in ("mean", "variance"))
            mended = standard_scale(mean, variance)
            arrays[name] = np.where(is_constant(mean, variance), mended, arrays[name])
    return arrays


def _header_of_7(header: Tree) -> Tree:
    """Rename the parts of the callbacks' state, and drop the step of the last GIF."""
    old = header.pop("hooks", {})
    callbacks = {"states": old.get("states", {}), "ended": old.get("ended", {})}
    callbacks |= {"env_calls": old.get("orders", []), "undelivered": old.get("owed", [])}
    header["progress"].pop("filmed_step", None)
    return header | {"callbacks": callbacks}


def _defaults_of_2(settings: Tree) -> list[str]:
    return ["action_repeat", "reward_clip", "obs.atari", "obs.frame_stack", "eval.max_steps"]


def _defaults_of_3(settings: Tree) -> list[str]:
    if "NoFrameskip-v" in settings["env"]:  # It had no preset at all.
        presets = ("algo.", "actors.", "replay.", "obs.", "eval.", "reward_clip")
        return [key for key in flatten(settings) if key.startswith(presets) and key != "algo.name"]
    atari = [
        "actors.envs",
        "actors.steps",
        "actors.vectorize",
        "actors.reset_every",
        "eval.epsilon",
    ]
    return ["eval.envs", *(atari if "ALE/" in settings["env"] else ())]


_MIGRATIONS = [
    Migration(_settings_of_2, _state_of_2, _defaults_of_2),
    Migration(_settings_of_3, _state_of_3, _defaults_of_3),
    Migration(_settings_of_4, lambda arrays, _: arrays, _defaults_of_4),
    Migration(_settings_of_5, lambda arrays, _: arrays, _defaults_of_5),
    Migration(_settings_of_6, lambda arrays, _: arrays, lambda _: ()),
    Migration(_settings_of_7, _state_of_7, _defaults_of_7, _weights_of_7, _header_of_7),
]
FORMAT_VERSION = len(_MIGRATIONS) + 1
VERSION_KEY = "format_version"


def since(version: object, source: object) -> list[Migration]:
    """Return the migrations that it takes to read `source`, which has this version."""
    if not isinstance(version, int) or version < 1:
        raise DamagedFileError(f"{source} was not written by rlrun: it has no format version.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, and this rlrun reads up to "
            f"{FORMAT_VERSION}. Upgrade rlrun to open it."
        )
    return _MIGRATIONS[version - 1 :]


def upgrade_settings(settings: Tree, version: object, source: object) -> Tree:
    try:
        for migration in since(version, source):
            settings = migration.settings(settings)
    except (KeyError, TypeError) as error:
        raise DamagedFileError(f"{source} lacks settings that its version has: {error}.") from None
    return settings


def old_defaults(settings: Tree, version: object, source: object) -> Tree:
    """Return those of the upgraded settings whose default or preset has changed since `version`."""
    stored, later = flatten(settings), since(version, source)
    changed = (key for migration in later for key in migration.new_defaults(settings))
    return {key: stored[key] for key in changed if key in stored}
