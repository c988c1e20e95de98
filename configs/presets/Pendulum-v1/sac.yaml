steps: 20_000
algo:
  hidden: [64, 64]
  batch_size: 64
  lr: 3e-3
  gamma: 0.98
  tau: 0.02
  warmup_steps: 400
replay:
  n_step: 2
