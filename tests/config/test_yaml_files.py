"""YAML as people save it reads like a clean file, or is refused with its cause."""

import codecs

import pytest
from helpers import (
    config_of,
    write,
)

import rlrun

EXPERIMENT = """\
# @package _global_
env: Pendulum-v1
algo:
  name: td3
  lr: 0.001
steps: 100000
seed: 10
gif:
  enabled: false
"""


def experiment(content, name="experiment/mine"):
    write(f"conf/{name}.yaml", content)
    return "--config-dir", "conf", "+experiment=mine"


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + EXPERIMENT.encode(),
        EXPERIMENT.replace("\n", "\r\n"),
        EXPERIMENT.replace("\n", "\r\n").encode("utf-16"),
        EXPERIMENT.replace(": ", ":\xa0").replace("  ", "\xa0\xa0").encode(),
        EXPERIMENT.replace(": ", ":\t").replace("td3", "td3\t"),
        EXPERIMENT.replace("100000", "1e5")
        .replace("0.001", "1E-3")
        .replace("false", "Off")
        .replace("10\n", "010\n"),
        EXPERIMENT.replace("100000", "'100_000'").replace("false", '"no"'),
        EXPERIMENT.replace("# @package _global_\n", "").replace(
            "algo:\n  name: td3\n  lr", "algo: td3\nalgo.lr"
        ),
    ],
)
def test_yaml_as_people_save_it(content):
    assert config_of(*experiment(content)) == config_of(*experiment(EXPERIMENT))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (EXPERIMENT.replace("  ", "\t"), "line 4: YAML does not allow a tab"),
        (EXPERIMENT + "seed: 3\n", "seed is set twice"),
        (EXPERIMENT.replace("0.001", "0,001"), "algo.lr=0,001"),
        (EXPERIMENT.encode("utf-16-le"), "UTF-8"),
        ("\n", "is empty"),
    ],
)
def test_yaml_that_cannot_be_read_names_the_cause(content, message):
    with pytest.raises(rlrun.InputError, match=message):
        config_of(*experiment(content))


def test_files_named_like_built_in_ones_are_used():
    experiment("env: Pendulum-v1\nseed: 7\n", "config")
    experiment("lr: 0.123\n", "algo/td3")
    config = config_of("--config-dir", "conf", "algo=td3", "algo.gamma=0.5")
    assert (config.seed, config.algo.name, config.algo.lr, config.algo.gamma) == (
        7,
        "td3",
        0.123,
        0.5,
    )
