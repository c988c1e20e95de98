# With a higher gamma, the hopper learns to stand still.
steps: 1_000_000
algo:
  batch_size: 256
  lr: 6e-4
  gamma: 0.993
  log_std: -0.5
actors:
  envs: 4
  steps: 384
  lag: 0
eval:
  every: 100_000
