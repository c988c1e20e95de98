"""The rates of gpu.py: equal networks, batches and updates, for a few seconds on each side."""

import copy
import runpy
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from torch import Tensor, nn

import rlrun

_SECONDS, _WARM_UP = 3, 100
_PIXELS = np.arange(84) * 24 // 84
Spot = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "tasks.py"))["Spot"]


def large_spot(discrete: bool = True) -> gym.Env:
    """At Atari's size."""
    space = gym.spaces.Box(0, 255, (84, 84, 3), np.uint8)
    return gym.wrappers.TransformObservation(
        Spot(discrete), lambda seen: seen[_PIXELS][:, _PIXELS], space
    )


class Nature(nn.Sequential):
    """The convolutions of Mnih et al. (2015), which Stable-Baselines3's CnnPolicy has."""

    def __init__(self, spec: Any) -> None:
        layers = [nn.Conv2d(3, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
        super().__init__(*(part for layer in layers for part in (layer, nn.ReLU())), nn.Flatten())

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        return super().forward(observation["observation"])


class Work(NamedTuple):
    env: str
    algo: dict[str, Any]
    sb3: dict[str, Any] | None = None  # Its settings, if it has the algorithm.
    more: dict[str, Any] | None = None


_SPOT, _LARGE = f"{__file__}:large_spot", {"hidden": [256, 256], "batch_size": 256}
_REPLAYED = _LARGE | {"warmup_steps": _WARM_UP}
_LAYERS = {"policy_kwargs": {"net_arch": [256, 256]}, "batch_size": 256}
_EACH_STEP = {"learning_starts": _WARM_UP, "train_freq": 1, "buffer_size": 5000}
_NATURE = {"encoder": f"{__file__}:Nature", "hidden": [512], "batch_size": 32}
_NATURE |= {"double": False, "dueling": False, "warmup_steps": _WARM_UP}
_ROUNDS = {"actors": {"count": 1, "envs": 8, "steps": 128}}
WORKS = {
    **{
        name: Work("Pendulum-v1", {"name": name} | _REPLAYED, _LAYERS | _EACH_STEP)
        for name in ("sac", "td3", "ddpg")
    },
    "dqn on images": Work(_SPOT, {"name": "dqn"} | _NATURE, {"batch_size": 32} | _EACH_STEP),
    "ppo": Work("CartPole-v1", {"name": "ppo"} | _LARGE, _LAYERS | {"n_steps": 128}, _ROUNDS),
    "pqn": Work("CartPole-v1", {"name": "pqn"} | _LARGE, None, _ROUNDS),
    "drq": Work(
        _SPOT, {"name": "drq", "warmup_steps": _WARM_UP}, None, {"env_args.discrete": False}
    ),
    **{
        name: Work("Pendulum-v1", {"name": name} | _LARGE, None, {"offline": True})
        for name in ("bc", "iql")
    },
}


class Stopwatch(rlrun.Callback):
    """From the second turn with updates, by when all is compiled."""

    def __init__(self) -> None:
        self.marks: list[tuple[float, int]] = []

    def on_episodes(self, run: Any, episodes: Any) -> None:
        if self.is_over(run.step):
            run.stop()

    def is_over(self, step: int) -> bool:
        if step >= 2 * _WARM_UP:
            self.marks[1:] = [(time.perf_counter(), step)]
        return len(self.marks) > 1 and self.marks[1][0] - self.marks[0][0] > _SECONDS

    @property
    def rate(self) -> float:
        (start, first), (end, last) = self.marks
        return (last - first) / (end - start)


def rate_of_rlrun(work: Work, device: str, home: Path) -> float:
    """`home` has the episodes that an offline run learns from."""
    settings = {"env": work.env, "algo": work.algo, "preset": "none"} | (work.more or {})
    settings |= {"replay.load": home / "played"} if settings.get("offline") else {}
    settings |= {"eval.enabled": False, "gif.enabled": False, "trackers": [], "checkpoint.every": 0}
    settings |= {"replay.capacity": 5000, "steps": 10**7, "compile": True, "device": device}
    stopwatch = Stopwatch()
    rlrun.train(**settings, callbacks=[stopwatch], run_dir=tempfile.mkdtemp(dir=home))
    return stopwatch.rate


def rate_of_sb3(work: Work, device: str) -> float:
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env

    has_images, is_ppo = work.env == _SPOT, work.algo["name"] == "ppo"
    envs = make_vec_env(large_spot if has_images else work.env, 8 if is_ppo else 1, seed=0)
    settings = copy.deepcopy(work.sb3 or {})  # Its SAC writes into `policy_kwargs`.
    model = getattr(stable_baselines3, work.algo["name"].upper())(
        "CnnPolicy" if has_images else "MlpPolicy", envs, seed=0, device=device, **settings
    )
    stopwatch, cycle = Stopwatch(), 8 * 128 if is_ppo else 1

    def goes_on(*_: Any) -> bool:  # At the same point of each cycle of collecting and learning.
        step = model.num_timesteps
        return bool(step % cycle or step == cycle or not stopwatch.is_over(step))

    model.learn(10**7, callback=goes_on)
    return stopwatch.rate
