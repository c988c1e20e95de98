algo:
  residual: true
  hidden: [128]
  lr: 1e-3
  lr_schedule: linear
  weight_decay: 0.01
  target_every: 100
  epsilon: 0.02
  epsilon_fraction: 0.05
replay:
  n_step: 5
