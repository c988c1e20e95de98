"""Print SB3's steps a second on simple_spread, with the networks and updates of rlrun's defaults.

Usage: supersuit_spread.py PROCESSES, where 0 steps the environments in the learner's process.
Its critic sees one agent's observation, and so has a smaller first layer than rlrun's.
"""

import sys
import time

import supersuit
import torch
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO

ENVS, STEPS, ROUNDS = 16, 64, 16

if __name__ == "__main__":
    torch.set_num_threads(1)
    agents = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
    envs = supersuit.concat_vec_envs_v1(agents, ENVS, int(sys.argv[1]), "stable_baselines3")
    networks = {"net_arch": [128, 128], "activation_fn": torch.nn.ReLU}
    model = PPO(
        "MlpPolicy", envs, n_steps=STEPS, batch_size=512, n_epochs=5, policy_kwargs=networks
    )
    model.learn(envs.num_envs * STEPS)
    started = time.perf_counter()
    model.learn(envs.num_envs * STEPS * ROUNDS, reset_num_timesteps=False)
    print(ENVS * STEPS * ROUNDS / (time.perf_counter() - started), flush=True)
    envs.close()
