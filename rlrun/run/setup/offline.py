"""Settling the settings of a run that learns from loaded rows, with or without an environment."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlrun import algos
from rlrun.config.schema import NO_ENV, Config, OffPolicyConfig
from rlrun.data.columns import Leaf
from rlrun.envs.checks.probe import Probe, check_reward_weights, with_columns
from rlrun.errors import InputError
from rlrun.store.minari_reader import DataSet, is_data_set
from rlrun.store.origins import overrides_for


def check_loading(config: Config) -> None:
    replay, algo = config.replay, config.algo
    if getattr(algos.find(algo.name), "only_imitates", False) and not config.offline:
        raise InputError(
            f"{algo.name} learns only from recordings: set offline=true and replay.load."
        )
    if config.keeps_loaded_rows and not replay.load:
        key = "offline=true" if config.offline else "replay.demo_fraction"
        raise InputError(f"{key} needs experience to learn from. Set replay.load.")
    if config.offline and replay.demo_fraction:
        raise InputError("Offline, each batch is all loaded rows. Remove replay.demo_fraction.")
    if config.offline and config.runtime == "ray":
        raise InputError("runtime=ray places actors, and an offline run has none. Remove it.")
    if replay.demo_fraction and not 0 < config.demo_draws < config.batch_draws:
        unit = "sequences" if replay.sequence else "rows"
        raise InputError(
            f"replay.demo_fraction={replay.demo_fraction} gives demonstrations {config.demo_draws} "
            f"{unit} of a batch of {config.batch_draws}. Change it, or raise algo.batch_size."
        )


def without_actors(config: Config) -> tuple[Config, list[str]]:
    """Give an offline run the schedule of one idle actor, each of whose steps earns one update."""
    assert isinstance(config.algo, OffPolicyConfig)
    algo = replace(config.algo, warmup_steps=0, updates_per_step=1.0)
    config = replace(config, algo=algo, actors=replace(config.actors, count=1, envs=1))
    notices = [
        "Offline, steps count updates, and all the data is kept: actors.count, actors.envs, "
        "algo.warmup_steps, algo.updates_per_step and replay.capacity do not apply."
    ]
    if config.env == NO_ENV:
        config = replace(config, gif=replace(config.gif, enabled=False))
        notices.append("No environment is named, so the spaces are the data set's, with no GIF.")
    return config, notices


def probe_data(config: Config, columns: Sequence[Leaf]) -> Probe:
    """Read from a data set what trying an environment would otherwise tell."""
    source = str(config.replay.load)
    if not is_data_set(source) and not Path(source).exists():
        raise InputError(f"There is no data at {source}. Say where it is with replay.load=PATH.")
    if not is_data_set(source):
        raise InputError(f"Only a Minari data set carries its spaces. For {source}, add env=NAME.")
    data = DataSet(source, config)
    way_on = "Add env=NAME"
    if data.environments:
        way_on = f"Add {overrides_for(data.environments[-1])} for the data set's own"
    if config.eval.enabled:
        raise InputError(f"Evaluations need an environment. {way_on}, or set eval.enabled=false.")
    for key, is_set in {"replay.her": config.replay.her, "obs.pixels": config.obs.pixels}.items():
        if is_set:
            raise InputError(f"{key} needs an environment. {way_on}.")
    check_reward_weights(config, data.spec)
    spec = with_columns(data.spec, columns)
    return Probe(spec, next(data.episodes(spec)).rows[0], data.notices, None, {})
