steps: 50_000
algo:
  hidden: [64, 64]
  batch_size: 128
  lr: 1e-3
  gamma: 0.98
  tau: 0.02
replay:
  her: future
