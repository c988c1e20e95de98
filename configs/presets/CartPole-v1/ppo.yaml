steps: 60_000
algo:
  batch_size: 256
  lr: 1e-3
actors:
  steps: 32
  lag: 0
