steps: 1_000_000
algo:
  batch_size: 128
  lr: 3e-4
  log_std: -0.7
actors:
  envs: 4
  steps: 256
eval:
  every: 100_000
