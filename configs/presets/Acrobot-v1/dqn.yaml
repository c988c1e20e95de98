algo:
  hidden: [64, 64]
  batch_size: 128
  lr: 1e-3
  anneal_lr: true
  target_every: 100
  epsilon_fraction: 0.05
replay:
  n_step: 3
