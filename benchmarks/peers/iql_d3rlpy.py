"""Train d3rlpy's IQL on a Minari data set, and print its updates a second.

Usage: iql_d3rlpy.py DATA UPDATES SEED THREADS [POLICY_FILE]. It has its own environment.
"""

import sys
import time

import d3rlpy
import minari
import torch
from d3rlpy.dataset import Episode, InfiniteBuffer, MultiStepTransitionPicker, ReplayBuffer
from d3rlpy.preprocessing import ReturnBasedRewardScaler, StandardObservationScaler

folder, (updates, seed, threads) = sys.argv[1], map(int, sys.argv[2:5])
torch.set_num_threads(threads)
d3rlpy.seed(seed)
# Its own reader of Minari would pair T + 1 observations with T actions.
episodes = [
    Episode(
        each.observations[:-1].astype("float32"),
        each.actions,
        each.rewards[:, None].astype("float32"),
        bool(each.terminations[-1]),
    )
    for each in minari.MinariDataset(f"{folder}/data")
]
# The paper's settings for locomotion, with rlrun's observations, rates and 3-step returns.
agent = d3rlpy.algos.IQLConfig(
    actor_learning_rate=1e-3,
    critic_learning_rate=1e-3,
    tau=0.02,
    actor_optim_factory=d3rlpy.optimizers.AdamFactory(
        lr_scheduler_factory=d3rlpy.optimizers.CosineAnnealingLRFactory(updates)
    ),
    reward_scaler=ReturnBasedRewardScaler(multiplier=1000.0),
    observation_scaler=StandardObservationScaler(),
).create(device="cpu:0")
times = []
agent.fit(
    ReplayBuffer(InfiniteBuffer(), MultiStepTransitionPicker(3, 0.99), episodes=episodes),
    n_steps=updates,
    n_steps_per_epoch=updates,
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    show_progress=False,
    callback=lambda *_: times.append(time.perf_counter()),
)
for path in sys.argv[5:]:
    agent.save_policy(path)
warm = times[len(times) // 5 :]
print((len(warm) - 1) / (warm[-1] - warm[0]))
