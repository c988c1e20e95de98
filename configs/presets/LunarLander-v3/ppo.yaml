steps: 1_000_000
algo:
  batch_size: 256
  epochs: 8
  lr: 1e-3
  gamma: 0.999
  gae_lambda: 0.98
  entropy_bonus: 0.01
actors:
  steps: 256
eval:
  every: 100_000
