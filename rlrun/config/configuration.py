"""From layers of nested settings to a `Config`: defaults, then presets, then the user's own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlrun import algos
from rlrun.config import yaml_files
from rlrun.config.fields import Tree, merge, nest, parse
from rlrun.config.schema import AlgoConfig, Config, OnPolicyConfig

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def canonical(settings: Mapping[str, Any]) -> Tree:
    """Nest dotted keys, and read `algo: NAME` as `algo.name`."""
    named = (
        ("algo.name" if k == "algo" and isinstance(v, str) else k, v) for k, v in settings.items()
    )
    return merge(*(nest({str(key): value}) for key, value in named))


def algo_name(settings: Tree) -> str:
    algo = settings.get("algo")
    return str(algo.get("name", "auto")) if isinstance(algo, dict) else "auto"


def to_config(settings: Tree) -> Config:
    name = algo_name(settings)
    return parse(Config, settings, algo=AlgoConfig if name == "auto" else algos.find(name).Config)


def algorithm_defaults(name: str) -> Tree:
    """Where an algorithm differs from the plain defaults. On-policy ones share PPO's rounds."""
    if name in algos.BUILT_IN:
        file = CONFIGS / "algo" / f"{name}.yaml"
        return yaml_files.read(file) if file.exists() else {}
    on_policy = issubclass(algos.find(name).Config, OnPolicyConfig)
    return {"actors": algorithm_defaults("ppo")["actors"]} if on_policy else {}


def over_defaults(settings: Tree, algo: str) -> Config:
    defaults, settings = algorithm_defaults(algo), merge(settings, {"algo": {"name": algo}})
    if algo == "ppo" and getattr(to_config(settings).algo, "recurrent", False):
        defaults = merge(defaults, yaml_files.read(CONFIGS / "algo" / "ppo-recurrent.yaml"))
    return to_config(merge(defaults, settings))


def presets(env: str, algo: str) -> dict[str, Tree]:
    """The shipped presets for this environment's family and for itself, in that order."""
    parts = (
        env.rpartition(":")[2].split("/") if ".py:" not in env and algo in algos.BUILT_IN else []
    )
    names = ["/".join([*parts[: depth + 1], algo]) for depth in range(len(parts))]
    files = {name: CONFIGS / "presets" / f"{name}.yaml" for name in names}
    return {name: yaml_files.read(file) for name, file in files.items() if file.is_file()}
