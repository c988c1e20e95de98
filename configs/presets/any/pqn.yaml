# For any environment with no preset of its own. With no replay to mix its batches, PQN needs many
# environments once each of them explores in long stretches.
algo:
  lr: 1e-3
actors:
  envs: 32
  steps: 8
explore:
  noise: pink
