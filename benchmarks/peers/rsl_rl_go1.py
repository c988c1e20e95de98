"""rsl_rl's PPO on rlrun/Go1Walk-v0. It saves its actor every so often, for walking.py to score."""

import contextlib
import io
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from rlrun.envs.bundled.go1 import Go1Walk

ENVS = 128
# rlrun's preset, and the settings with which legged_gym and Isaac Lab train such robots.
SETTINGS = {
    "preset": (16, {"num_learning_epochs": 3, "gamma": 0.96, "lam": 0.9, "schedule": "fixed"}),
    "usual": (24, {"num_learning_epochs": 5, "gamma": 0.99, "lam": 0.95, "schedule": "adaptive"}),
}
LR = 1.5e-3
REWARD_SCALE = 2.0  # It gives returns a spread of about 1, as rlrun's scaler does.


def as_tensors(observation: dict[str, np.ndarray]) -> TensorDict:
    parts = {key: torch.from_numpy(values).float() for key, values in observation.items()}
    return TensorDict(parts, batch_size=[len(parts["sensors"])])


class Adapter:
    """The task in rsl_rl's terms."""

    num_envs, num_actions, max_episode_length, device, cfg = ENVS, 12, 1000, "cpu", {}

    def __init__(self, seed: int) -> None:
        self.task = Go1Walk(ENVS)
        self._latest = as_tensors(self.task.reset(seed=seed)[0])

    def get_observations(self) -> TensorDict:
        return self._latest

    def step(self, actions: torch.Tensor) -> tuple[Any, ...]:
        observation, reward, fell, is_over, _ = self.task.step(actions.clamp(-1, 1).numpy())
        self._latest, ended = as_tensors(observation), torch.from_numpy(fell | is_over)
        rewards = torch.from_numpy(reward * REWARD_SCALE).float()
        return self._latest, rewards, ended, {"time_outs": torch.from_numpy(is_over)}


def with_mirrored(env: Adapter, obs: TensorDict, actions: torch.Tensor | None) -> tuple[Any, Any]:
    count = len(actions if obs is None else obs)
    given = env.get_observations()[:1].expand(count) if obs is None else obs
    taken = np.zeros((count, 12)) if actions is None else actions.detach().numpy()
    seen, taken = env.task.mirror({key: x.numpy() for key, x in given.items()}, taken)
    return (
        None if obs is None else torch.cat([obs, as_tensors(seen)]),
        None if actions is None else torch.cat([actions, torch.from_numpy(taken).float()]),
    )


def main(folder: str, seed: str, kind: str, threads: str, steps: str, every: str) -> None:
    torch.manual_seed(int(seed))
    torch.set_num_threads(int(threads))
    rollout, own = SETTINGS[kind]
    network = {"class_name": "MLPModel", "hidden_dims": [128, 128], "obs_normalization": True}
    gaussian = {"class_name": "GaussianDistribution", "init_std": math.exp(-1), "std_type": "log"}
    symmetry = {"data_augmentation_func": with_mirrored, "use_data_augmentation": True}
    algorithm = {
        "class_name": "PPO",
        "learning_rate": LR,
        "entropy_coef": 0.0,
        "symmetry_cfg": symmetry,
    }
    settings = {
        "num_steps_per_env": rollout,
        "save_interval": 10**9,
        "check_for_nan": False,
        "obs_groups": {
            "actor": ["sensors", "command"],
            "critic": ["sensors", "command", "privileged"],
        },
        "actor": network | {"distribution_cfg": gaussian},
        "critic": network,
        "algorithm": algorithm | own,
    }
    rounds, between = (int(each) // (ENVS * rollout) for each in (steps, every))

    def after_round(runner: OnPolicyRunner, done: int, *_: Any) -> None:
        if kind == "preset":  # The preset's rate falls linearly, for which rsl_rl has no setting.
            for group in runner.alg.optimizer.param_groups:
                group["lr"] = LR * (1 - (done + 1) / rounds)
        if (done + 1) % between == 0:
            actor = torch.jit.script(runner.alg.actor.as_jit().eval())
            actor.save(Path(folder, f"{(done + 1) * ENVS * rollout}.pt"))

    with contextlib.redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(Adapter(int(seed)), settings)
        runner.iteration_callbacks.append(after_round)
        runner.learn(rounds)


if __name__ == "__main__":
    main(*sys.argv[1:])
