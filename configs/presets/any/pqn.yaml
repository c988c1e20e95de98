# For any environment with no preset of its own. With no replay to mix its batches, PQN needs many
# environments once each of them explores in long stretches. With no replay to keep a rare reward,
# it must also explore for longer, and learn more from each round.
algo:
  lr: 2e-3
  epochs: 8
  q_lambda: 0.8
  epsilon: 0.02
  epsilon_fraction: 0.25
actors:
  envs: 32
explore:
  noise: auto
