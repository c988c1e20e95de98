"""Data sets, made by Minari's own collector."""

import os
import warnings
from pathlib import Path
from unittest import mock

import minari
from helpers import plan_for, tiny

import rlrun
from rlrun.run.setup.start import start_fresh


def collect(env, name="set-v0", episodes=4, act=None, home="sets", **options):
    """The data set's folder. `act` is given each observation, and is random by default."""
    with (
        mock.patch.dict(os.environ, MINARI_DATASETS_PATH=str(Path(home).absolute())),
        warnings.catch_warnings(action="ignore"),
    ):
        env = minari.DataCollector(env, **options)
        env.action_space.seed(0)
        for seed in range(episodes):
            (observation, _), ended = env.reset(seed=seed), [False]
            while not any(ended):
                action = act(observation) if act else env.action_space.sample()
                observation, _, *ended, _ = env.step(action)
        env.create_dataset(name)
    return Path(home, name).absolute()


def offline(data, algo="iql", **changes):
    """Settings as `tiny` has them, with no environment unless one is given."""
    settings = tiny(algo, offline=True, replay__load=str(data), **changes)
    if "env" not in changes:
        del settings["env"]
        settings["eval"]["enabled"] = False
    return settings


def train_offline(data, algo="iql", **changes):
    return rlrun.train(**offline(data, algo, **changes))


def loaded_rows(data, **changes):
    dataset = start_fresh(plan_for(offline(data, **changes)))[1].dataset
    return dataset.read(0, 0, dataset.window.heads[0])
