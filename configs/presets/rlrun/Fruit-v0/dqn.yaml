steps: 50_000
algo:
  batch_size: 64
  lr: 2e-3
  anneal_lr: true
  gamma: 0.8
  updates_per_step: 0.5
  target_every: 100
  epsilon: 0.1
